package redact

import (
	"crypto/rand"
	"slices"
	"strings"
	"testing"

	"github.com/scrub/scrub/rules"
)

func masker(t *testing.T, values bool) Masker {
	t.Helper()
	k, err := New(rules.Scan{}, values)
	if err != nil {
		t.Fatal(err)
	}
	return k
}

// In each form, VALUE stands for a password, which has no shape to be known by.
func TestAValueIsMaskedByWhereItStands(t *testing.T) {
	value := strings.ToLower(rand.Text()[:7])
	named, all := masker(t, false), masker(t, true)
	for form, isNamed := range map[string]bool{
		"password=VALUE\n": true, "DB_PASS = VALUE\n": true, "api_key: VALUE\n": true, "export MY_TOKEN=VALUE\n": true,
		"colour = VALUE\n": false, "bypass: VALUE\n": false, "[section]\nuser = VALUE\n": false, "VALUE\n": false,
	} {
		text, masked := strings.Replace(form, "VALUE", value, 1), strings.Replace(form, "VALUE", redacted, 1)
		want := text
		if isNamed {
			want = masked
		}
		if got := string(named.Text([]byte(text))); got != want {
			t.Errorf("%q became %q", form, got)
		}
		if got := string(all.Text([]byte(text))); got != masked {
			t.Errorf("with keys alone, %q became %q", form, got)
		}
	}
}

func TestArguments(t *testing.T) {
	value := strings.ToLower(rand.Text()[:7])
	for _, c := range []struct{ given, masked, names string }{
		{"--password VALUE file", "--password HIDDEN file", "--password … …"},
		{"--token=VALUE -v", "--token=HIDDEN -v", "--token… -v"},
		{"--output VALUE", "--output VALUE", "--output …"},
		{"https://ci:VALUE@example.test/", "https://ci:HIDDEN@example.test/", "…"},
		{"-xVALUE --Odd", "-xVALUE --Odd", "-x… --…"},
	} {
		words := func(text string) []string {
			return strings.Fields(strings.NewReplacer("VALUE", value, "HIDDEN", redacted).Replace(text))
		}
		if got := masker(t, false).Arguments(words(c.given)); !slices.Equal(got, words(c.masked)) {
			t.Errorf("%s is masked as %q", c.given, got)
		}
		if got := OptionNames(words(c.given)); !slices.Equal(got, words(c.names)) {
			t.Errorf("%s has the names %q", c.given, got)
		}
	}
}
