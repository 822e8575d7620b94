package warm

import (
	"bytes"
	"context"
	"path"
	"slices"
	"strings"

	"github.com/scrub/scrub/internal/bom"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/scan"
	"github.com/scrub/scrub/internal/secrets"
	"github.com/scrub/scrub/internal/secrets/credfile"
	"github.com/scrub/scrub/internal/strata"
	"github.com/scrub/scrub/rules"
)

// A cache is mostly other people's code and what was compiled from it. Keys in those are
// public, and a package with a file missing would break the builds that use it. So only login
// files are scanned there, and elsewhere all the text that a job may have written.

var (
	samples = strings.Fields("test tests testdata testing __tests__ fixture fixtures __fixtures__ spec example examples")
	logins  = strings.Fields(`.netrc _netrc .git-credentials .npmrc npmrc .yarnrc .yarnrc.yml .pypirc pip.conf .dockercfg
		.env settings.xml config credentials credentials.toml`)
)

// belowTop returns a name in a layer without that of its warm folder.
func belowTop(name string) string {
	_, rest, _ := strings.Cut(name[1:], "/")
	return "/" + rest
}

// worthScanning is given a file's path as the task had it, and the start of its content.
func worthScanning(file string, head []byte) bool {
	if secrets.InDependency(file) {
		return isLogin(file, head) && !amongSamples(file)
	}
	return bytes.IndexByte(bom.Decode(head), 0) < 0 || credfile.ByName(file) != nil
}

// isLogin leaves out the credential files whose names or formats packages use for their own
// ends, such as a translation's auth.json or a Kubernetes manifest.
func isLogin(file string, head []byte) bool {
	name, folder := path.Base(file), path.Base(path.Dir(file))
	hidden := strings.HasPrefix(name, ".") || strings.HasPrefix(folder, ".")
	return slices.Contains(logins, name) || hidden && credfile.ByName(file) != nil || credfile.IsLogin(head)
}

// amongSamples reports whether a file lies in the tests or examples that a dependency has brought along.
func amongSamples(file string) bool {
	for folder := path.Dir(file); folder != "/"; folder = path.Dir(folder) {
		if slices.Contains(samples, path.Base(folder)) && secrets.InDependency(folder) {
			return true
		}
	}
	return false
}

// dropCredentials takes out of the new layer the files that the catalogue names as credentials,
// were they in a home, and those in which a scan finds a secret.
func dropCredentials(ctx context.Context, e *enrolment.Enrolment, b *strata.Builder) error {
	suspects := b.Sieve.Suspects()
	if len(suspects) == 0 {
		return nil
	}
	var holders []string
	catalogue := e.Catalogue(nil)
	o := scan.Options{
		Policy:  e.ScanPolicy(),
		Key:     e.Store.FingerprintKey(),
		KnownAs: func(at string) string { return b.Sieve.Shown(at[len(b.Top):]) },
		Holder:  func(at string) { holders = append(holders, at[len(b.Top):]) },
	}
	for _, name := range suspects {
		rule := catalogue.File(e.User.Home + belowTop(name))
		if rule != nil && rule.Kind == rules.Credential && !rules.SometimesCredential(rule.ID) && !secrets.InDependency(b.Sieve.Shown(name)) {
			holders = append(holders, name)
		} else {
			o.Paths = append(o.Paths, b.Top+name)
		}
	}
	_, err := scan.Run(ctx, o)
	slices.Sort(holders)
	for _, name := range slices.Compact(holders) {
		if err == nil {
			err = b.Retract(name, "it holds a credential")
		}
	}
	return err
}
