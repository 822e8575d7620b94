package warm

import (
	"context"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/scan"
	"github.com/scrub/scrub/internal/secrets/credfile"
	"github.com/scrub/scrub/internal/strata"
	"github.com/scrub/scrub/rules"
)

// A cache is mostly other people's code and what was compiled from it. Keys in those are
// public, and a package with a file missing would break the builds that use it. So only login
// files are scanned there, and elsewhere the text that a job may have written.

const longestText = 1 << 20

var (
	// packaged matches a path through a version number, a content hash, or a folder of packages.
	packaged = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`\d\.\d|@v?\d|[0-9a-f]{16}|/(node_modules|site-packages|vendor|third_party|deps|archive-v\d+)/`)
	})
	samples = strings.Fields("test tests testdata testing __tests__ fixture fixtures __fixtures__ spec example examples")
	logins  = strings.Fields(`.netrc _netrc .git-credentials .npmrc npmrc .yarnrc .yarnrc.yml .pypirc pip.conf .dockercfg
		.env settings.xml config credentials credentials.toml`)
)

// belowTop returns a name in a layer without that of its warm folder.
func belowTop(name string) string {
	_, rest, _ := strings.Cut(name[1:], "/")
	return "/" + rest
}

// inDependency goes by the folders above a file, and by a hash in its own name.
func inDependency(name string) bool {
	folder, file := path.Split(belowTop(name))
	return isHashed(file) || packaged().MatchString(folder)
}

func isHashed(file string) bool {
	const shortest = 16
	run := 0
	for i := 0; i < len(file) && run < shortest; i++ {
		run++
		if c := file[i]; (c < '0' || c > '9') && (c < 'a' || c > 'f') {
			run = 0
		}
	}
	return run >= shortest
}

func isSample(name string) bool {
	return slices.ContainsFunc(strings.Split(path.Dir(belowTop(name)), "/"), func(part string) bool { return slices.Contains(samples, part) })
}

func worthScanning(name string, size int64, text bool) bool {
	if inDependency(name) {
		return slices.Contains(logins, path.Base(name)) && !isSample(name)
	}
	return text && size <= longestText && !isSample(name) || credfile.ByName(name) != nil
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
		if rule != nil && rule.Kind == rules.Credential && !rules.SometimesCredential(rule.ID) && !inDependency(name) {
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
