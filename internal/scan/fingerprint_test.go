package scan_test

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/scan"
	"github.com/scrub/scrub/rules"
)

func run(t *testing.T, o scan.Options, accept ...string) scan.Result {
	t.Helper()
	for _, fingerprint := range accept {
		o.Policy.Accept = append(o.Policy.Accept, rules.Accept{Fingerprint: fingerprint})
	}
	r, err := scan.Run(t.Context(), o)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func file(t *testing.T, name, text string) []string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	err := os.WriteFile(path, []byte(text), 0o600)
	if err != nil {
		t.Fatal(err)
	}
	return []string{path}
}

// Policies hold these.
func TestAShortSecretsFingerprintsNeverChange(t *testing.T) {
	texts := map[string][]byte{"env": []byte("DB=mysql://ci:hunter@db\x00")}
	for want, o := range map[string]scan.Options{"2d42c851f8f28cdd": {Portable: true}, "e801c45696c330ff": {Key: []byte("a")}, "d51d73db46c2a2a7": {Key: []byte("b")}} {
		o.Texts = texts
		if got := run(t, o).Findings; len(got) != 1 || got[0].Fingerprint != want {
			t.Errorf("got %+v, want %s", got, want)
		}
		if got := run(t, o, want).Findings; len(got) != 0 {
			t.Errorf("%s was accepted, but got %+v", want, got)
		}
	}
	keyless := scan.Options{Texts: texts}
	if got := run(t, keyless, run(t, keyless).Findings[0].Fingerprint).Findings; len(got) != 1 {
		t.Error("a variable, which may have another value next time, was accepted by its place")
	}
}

func TestAPlacesFingerprintAcceptsOneOfALinesSecrets(t *testing.T) {
	o := scan.Options{Paths: file(t, "a", "ftp://a:hunter@h ftp://b:gatherer@h\n")}
	both := run(t, o).Findings
	if len(both) != 2 {
		t.Fatalf("got %+v", both)
	}
	o.Key = []byte("made since")
	if got := run(t, o, both[0].Fingerprint).Findings; len(got) != 1 {
		t.Errorf("got %+v", got)
	}
}

func TestAMalformedLoginsFingerprintConfirmsNoGuess(t *testing.T) {
	shown := func(o scan.Options) string {
		rows := run(t, o).Check.Rows
		return regexp.MustCompile(`[0-9a-f]{16,}`).FindString(rows[len(rows)-1].Detail)
	}
	o := scan.Options{Paths: file(t, ".dockercfg", `{"password": hunter`), Key: []byte("a")}
	if ours := shown(o); ours == shown(scan.Options{Paths: o.Paths, Key: []byte("b")}) || run(t, o, ours).Check.Result != audit.CheckPassed {
		t.Errorf("%q does not depend on the key, or accepts nothing", ours)
	}
}
