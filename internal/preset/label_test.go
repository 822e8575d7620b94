package preset

import (
	"strings"
	"testing"

	"github.com/scrub/scrub/internal/redact"
)

func TestDifferentNamesKeepDifferentLabels(t *testing.T) {
	long, token := strings.Repeat("a", 200), "ghp_"+strings.Repeat("aB3x9Q", 6)
	names := []string{"acme/one", long, long + "a", long + "b", "a?", "a\n", "a\t", "a\xff", "x://a@b", "x://c@b", "x://b", token, redact.Label(token)}
	for _, name := range names {
		if again := label(name); again != name {
			names = append(names, again)
		}
	}
	seen := map[string]string{}
	for _, name := range names {
		recorded := redact.Label(label(name))
		if other, taken := seen[recorded]; taken && other != name {
			t.Errorf("%q and %q are both %q", name, other, recorded)
		}
		seen[recorded] = name
	}
	if got := label("acme/one"); got != "acme/one" {
		t.Errorf("an ordinary name became %q", got)
	}
}

func TestRepositoryNames(t *testing.T) {
	for address, want := range map[string]string{
		"git@host:acme/one.git":            "host/acme/one",
		"https://me:p@ss@host/acme/one/":   "host/acme/one",
		"ssh://git@host:7999/acme/one.git": "host/7999/acme/one",
		"file:///srv/repo":                 "/srv/repo",
		"/srv/a:b":                         "/srv/a:b",
		"":                                 "",
	} {
		if got := repositoryName(address); got != want {
			t.Errorf("%q is %q, not %q", address, got, want)
		}
	}
	for _, address := range []string{"https://other/hidden@host/acme/one", "other:hidden@host/acme/one", "https://me:a/hidden@host/acme/one"} {
		if got := repositoryName(address); got == "host/acme/one" || strings.Contains(got, "hidden") {
			t.Errorf("%q is %q", address, got)
		}
	}
}

func TestOnlyThePublicServerIsNoOrigin(t *testing.T) {
	for address, want := range map[string]string{
		"https://GitLab.com/": "", "": "", "https://gitlab.com:8443": "gitlab.com:8443", "https://me:pass@host/lab/": "host/lab",
	} {
		if got := serverName(address, "gitlab.com"); got != want {
			t.Errorf("%q is %q, not %q", address, got, want)
		}
	}
}

func TestOnlyAMultibranchJobLosesItsLastName(t *testing.T) {
	for _, c := range [][3]string{{"acme/one/fix%2Fit", "fix/it", "acme/one"}, {"acme/one", "main", "acme/one"}, {"acme/one", "", "acme/one"}, {"main", "main", "main"}} {
		if got := jenkinsProject(c[0], c[1]); got != c[2] {
			t.Errorf("%q on %q is %q, not %q", c[0], c[1], got, c[2])
		}
	}
}
