package secrets

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/zricethezav/gitleaks/v8/config"

	"github.com/scrub/scrub/internal/fault"
)

func drawn(alphabet string, seed uint64, n int) string {
	random, text := rand.New(rand.NewPCG(seed, 0)), make([]byte, n)
	for i := range text {
		text[i] = alphabet[random.IntN(len(alphabet))]
	}
	return string(text)
}

func letters(seed uint64, n int) string {
	return drawn("BCDFGHJKLMNPQRSTVWXZbcdfghjklmnpqrstvwxz0123456789", seed, n)
}
func hexless(seed uint64, n int) string { return drawn("ghjklmnpqrstvwxz", seed, n) }
func token(seed uint64) string          { return "ghp" + "_" + letters(seed, 36) }
func b64(text string) string            { return base64.StdEncoding.EncodeToString([]byte(text)) }

func scanner(t testing.TB, c Config) *Scanner {
	t.Helper()
	s, err := New(c)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func write(t testing.TB, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// found lists hits as "rule:line", or "rule:line:inside".
func found(t testing.TB, s *Scanner, name, text string) string {
	t.Helper()
	hits, err := s.Text(name, []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return listed(hits)
}

func listed(hits []Hit) string {
	var list []string
	for _, h := range hits {
		list = append(list, strings.TrimSuffix(fmt.Sprintf("%s:%d:%s", h.Rule, h.Line, h.Inside), ":"))
	}
	return strings.Join(list, " ")
}

func wide(text, before, after string) string {
	var out strings.Builder
	for _, b := range []byte(text) {
		out.WriteString(before + string(b) + after)
	}
	return out.String()
}

func wrapped(text string, width int) string {
	return string(bytes.Join(slices.Collect(slices.Chunk([]byte(text), width)), []byte("\n"))) + "\n"
}

func TestWhatHidesFromPlainGitleaksIsFound(t *testing.T) {
	pat, password, npm := token(1), letters(2, 9), "npm"+"_"+letters(3, 36)
	basic := b64("me:" + password)
	for _, c := range []struct{ why, name, text, want string }{
		{"allow comment", "a", "\n" + pat + " # gitleaks:allow", "github-pat:2"},
		{"contains false", "a", pat[:10] + "false" + pat[15:], "github-pat:1"},
		{"git's config", ".git/config", pat, "github-pat:1"},
		{"node_modules", "node_modules/a/b.js", pat, "github-pat:1"},
		{"venv", "venv/lib/python3.12/a.py", pat, "github-pat:1"},
		{"picture's name", "a.png", pat, "github-pat:1"},
		{"binary's name", "a.bin", pat, "github-pat:1"},
		{"gitleaks' own name", ".gitleaks.toml", pat, "github-pat:1"},
		{"brotli's name", "my.branch.txt", pat, "github-pat:1"},
		{"ELF", "a", "\x7fELF\x02\x01\x01\x00" + npm + "\x00\x01", "npm-access-token:1"},
		{"SQLite", "a", "SQLite format 3\x00\x10" + pat + "\x00", "github-pat:1"},
		{"PDF", "a", "%PDF-1.7\n" + pat, "github-pat:2"},
		{"zlib's magic", "a", "x^2\n" + pat, "github-pat:2"},
		{"UTF-16LE", "a", "\xff\xfe" + wide("a\r\n"+npm+"\r\n", "", "\x00"), "npm-access-token:2"},
		{"UTF-16BE", "a", "\xfe\xff" + wide("a\n"+npm, "\x00", ""), "npm-access-token:2"},
		{"UTF-16 without a mark, at an odd offset", "a", "\x01" + wide(npm, "", "\x00") + "-N", "npm-access-token:1"},
		{"UTF-32LE", "a", wide(pat, "", "\x00\x00\x00"), "github-pat:1"},
		{"UTF-32BE", "a", wide(pat, "\x00\x00\x00", ""), "github-pat:1"},
		{"across byte 125,000", "a", strings.Repeat(".", 124_980) + pat, "github-pat:1"},
		{"wrapped base64", "a", "\n" + wrapped(b64("export SOME_LONG_VARIABLE_NAME="+pat+"\n"), 76), "github-pat:2"},
		{"wrapped base64 before a word", "a", "v: " + wrapped(b64(strings.Repeat(" ", 40)+pat+strings.Repeat(" ", 34)), 76) + "next: 1", "github-pat:1"},
		{"base64 twice", "a", "\n\n" + b64("x "+b64(pat)), "github-pat:3"},
		{"URL", "a", "https://me:" + password + "@example.com/a.git", "url-password:1"},
		{"URL without a user", "a", "redis://:" + password + "@db:6379", "url-password:1"},
		{"URL with an address for a user", "a", "smtp://me@example.com:" + password + "@mail", "url-password:1"},
		{"netrc on a line", "a", "machine example.com login me password " + password, "netrc-password:1"},
		{"netrc on three", "/h/.netrc", "machine example.com\n login me\n password " + password + "\n", "netrc-password:3"},
		{"netrc without a login", "/h/.netrc", "machine example.com password " + password, "netrc-file-password:1"},
		{"docker", "config.json", `{"auths": {"r": {"auth": "` + b64("a:b1") + `"}}}`, "docker-auth:1"},
		{"npm's _auth", ".npmrc", "//r.example.com/:_auth=" + basic, "npm-auth:1"},
		{"npm's token", ".npmrc", "//r.example.com/:_authToken=" + password, "npm-registry-token:1"},
		{"extraheader", "config", "[http]\n\textraheader = AUTHORIZATION: basic " + basic, "git-extraheader:2"},
		{"extraheader with a bearer", "config", "extraHeader = \"Authorization: Bearer " + password + "\"", "git-extraheader:1"},
		{"installation token", "a", "ghs" + "_12345_eyJ" + letters(4, 33) + "." + letters(5, 200) + "." + letters(6, 80), "github-installation-token:1"},
		{"by name", "id.p12", "", "pkcs12-file:0"},
	} {
		if got := found(t, scanner(t, Config{}), c.name, c.text); got != c.want {
			t.Errorf("%s: found %q, want %q", c.why, got, c.want)
		}
	}
}

func TestNearMissesAreSpared(t *testing.T) {
	for _, text := range []string{
		"https://example.com:8080/a@b", "https://me:${TOKEN}@example.com", "https://me:$TOKEN@example.com", "https://%s:%s@%s", "ssh://git@example.com:22/a",
		"https://user:password@example.com", "https://me:****@example.com", "machine learning password reset", `{"auth": "required"}`, "use_auth = true",
		"//r/:_authToken=${NPM_TOKEN}", "//r/:_authToken=MYTOKEN1", "self._password = password1", "Authorization: Basic realm", "ghp" + "_" + strings.Repeat("x", 36), "api_key = false", "",
	} {
		if got := found(t, scanner(t, Config{}), "a", text); got != "" {
			t.Errorf("%q: found %s", text, got)
		}
	}
}

func TestNoCutBetweenWindowsHidesOrRepeatsASecret(t *testing.T) {
	s := scanner(t, Config{})
	for _, cut := range []int{windowSize - 2*margin, windowSize - margin, windowSize, 2*windowSize - 3*margin} {
		for _, back := range []int{0, 1, 20, 39, 40} {
			text := strings.Repeat("\n", cut-back) + token(1) + strings.Repeat("\n", 3*margin)
			if got, want := found(t, s, "a", text), fmt.Sprint("github-pat:", cut-back+1); got != want {
				t.Errorf("%d before %d: found %q, want %q", back, cut, got, want)
			}
		}
	}
	for shift := range 4 {
		text := strings.Repeat(" ", shift) + b64(strings.Repeat("one 1 ", windowSize/7)+token(1)+"\n")
		if got := found(t, s, "a", text); got != "github-pat:1" {
			t.Errorf("in long base64 at %d: found %q", shift, got)
		}
	}
}

func TestAKeywordIsFoundAtEveryOffset(t *testing.T) {
	k := builtin().keywords
	longest := slices.MaxFunc(k.words, func(a, b keyword) int { return len(a.text) - len(b.text) })
	var found sightings
	for size := range 8 * k.longest {
		for before := range size + 1 {
			text := slices.Concat(make([]byte, before), bytes.ToUpper(longest.text), make([]byte, size-before))
			k.find(&found, text)
			if got := slices.Compact(slices.Collect(found.each(k.literal(longest.text)))); !slices.Equal(got, []int{before}) {
				t.Fatalf("at %d of %d: got %v", before, size, got)
			}
		}
	}
}

func TestHolesAreNotRead(t *testing.T) {
	f, err := os.OpenFile(write(t, token(1)), os.O_RDWR, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	if _, err := f.WriteAt([]byte("\n"+token(2)), 10<<30); errors.Join(err, f.Truncate(20<<30)) != nil {
		t.Fatal("cannot make a sparse file")
	}
	if file, err := survey(f); err != nil || file.data > 8<<20 {
		t.Fatalf("would read %+v, %v", file, err)
	}
	hits, err := scanner(t, Config{}).File(t.Context(), "a", f)
	if got := listed(hits); err != nil || got != "github-pat:1 github-pat:2" {
		t.Errorf("found %q, %v", got, err)
	}
	before, errBefore := Digest(t.Context(), f)
	_ = f.Truncate(21 << 30) // a failure shows below
	if after, err := Digest(t.Context(), f); errors.Join(errBefore, err) != nil || after == before {
		t.Errorf("a longer hole left the digest alone: %v", err)
	}
}

func TestCancellationIsNeverClean(t *testing.T) {
	f, err := os.Open(write(t, "nothing"))
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := scanner(t, Config{}).File(ctx, "a", f); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestOverlappingTriesFallBackToOneSearch(t *testing.T) {
	text := []byte(strings.Repeat("curl ", 20_000))
	i := slices.IndexFunc(builtin().rules, func(r *rule) bool { return r.ID == "curl-auth-user" })
	var found sightings
	builtin().keywords.find(&found, text)
	if got := builtin().rules[i].gate().parts(text, &found); !slices.Equal(got, []span{{0, len(text)}}) {
		t.Errorf("got %v", got)
	}
}

func TestFingerprintsNeverChange(t *testing.T) {
	s := scanner(t, Config{})
	for secret, want := range map[string]string{token(1): "67954d1a01bf0337", letters(1, 8): "558aa71d071535f7"} {
		if got := s.fingerprint(secret); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	login := "a.person.with.a.long.name@example.com:" + letters(1, 8)
	if !guessable(login) || !guessable(b64(login)) || guessable(token(1)) {
		t.Error("only the password's own length should count")
	}
}

func TestAcceptingAFingerprintSparesOnlyThatSecret(t *testing.T) {
	text := token(1) + "\n" + token(2) + "\n" + b64(token(1))
	plain := scanner(t, Config{})
	s := scanner(t, Config{Accept: []string{plain.fingerprint(token(1))}})
	if got := found(t, s, "a", text); got != "github-pat:2" || s.Version() == plain.Version() {
		t.Errorf("found %q with version %s", got, s.Version())
	}
}

func TestMask(t *testing.T) {
	s := scanner(t, Config{})
	for text, want := range map[string]string{
		"nothing":                                  "nothing",
		"a " + token(1) + " b " + token(2):         "a [redacted] b [redacted]",
		"é " + b64("is "+token(1)) + " b":          "é [redacted] b",
		"a%20b " + token(1) + " c%20d":             "a%20b [redacted] c%20d",
		"https://me:" + letters(1, 9) + "@host/a":  "https://me:[redacted]@host/a",
		"\u212A\u212A\n" + token(1) + "\n\u212A\n": "\u212A\u212A\n[redacted]\n\u212A\n",
	} {
		if got := string(s.Mask([]byte(text))); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	if got := s.MaskPath("/a/npm" + "_" + letters(1, 36) + "/b"); got != "/a/[redacted]/b" {
		t.Errorf("got %q", got)
	}
}

func TestControlFailsWhenTheRulesDo(t *testing.T) {
	if err := scanner(t, Config{}).Control(); err != nil {
		t.Error(err)
	}
	if (&Scanner{rules: func() *ruleSet { return newRuleSet(nil) }}).Control() == nil {
		t.Error("a scanner without rules passed")
	}
}

func TestExtraRulesOnlyAdd(t *testing.T) {
	s := scanner(t, Config{RulesFile: write(t, "\uFEFF"+strings.ReplaceAll(`
[extend]
useDefault = true
[[rules]]
id = "acme"
regex = 'acme-(\d{6})'
keywords = ["ACME"]
[[rules.allowlists]]
regexTarget = "line"
regexes = ["example"]
[[rules]]
id = "pin"
regex = '^\d{4}$'
[[rules]]
id = "pair"
regex = 'left\d+'
[[rules.required]]
id = "right"
withinLines = 1
[[rules]]
id = "right"
regex = 'right\d+'
skipReport = true
[allowlist]
paths = ["vendor"]
regexes = ["ghp"]
`, "\n", "\r\n"))})
	for _, c := range [][3]string{
		{"a", "acme-123456\nan example: acme-654321\n" + token(1), "acme:1 github-pat:3"},
		{"vendor/a", "acme-123456\n" + token(1), "github-pat:2"},
		{"a", "1234", "pin:1"},
		{"a", "left1\nright2\n\n\nleft3\n", "pair:1"},
	} {
		if got := found(t, s, c[0], c[1]); got != c[2] {
			t.Errorf("%q: found %q, want %q", c[1], got, c[2])
		}
	}
	if s.Class("vendor/a") == s.Class("a") || s.Class("a") != s.Class("b") {
		t.Error("a class must follow the path patterns")
	}
}

func TestBadRulesAreExplained(t *testing.T) {
	const rule = "[[rules]]\nid = 'a'\n"
	for text, want := range map[string]string{
		"\n[[rules":                           ":2:",
		rule + "regexp = 'a'":                 "needs a regex",
		rule + "regex = ['a']":                "rules[0].regex has the wrong kind of value",
		"[[rules]]\nregex = 'a'":              "has no id",
		rule + "regex = '('":                  "missing closing )",
		rule + "regex = 'a'\nsecretGroup = 1": "no group 1",
		rule:                                  "needs a regex",
		rule + "regex = 'a'\n[[rules.required]]\nid = 'b'": "no rule",
		strings.Repeat("#", maxRulesFile+1):                "at most 1 MiB",
	} {
		if _, err := New(Config{RulesFile: write(t, text)}); err == nil || !strings.Contains(err.Error(), want) || fault.Cure(err) == "" {
			t.Errorf("%.60q: got %v, want %q", text, err, want)
		}
	}
}

func BenchmarkStart(b *testing.B) {
	for b.Loop() {
		stock := parseBuiltin(config.DefaultConfig)
		set := newRuleSet(stock.Rules)
		if err := (&Scanner{rules: func() *ruleSet { return set }}).Control(); err != nil {
			b.Fatal(err)
		}
	}
}
