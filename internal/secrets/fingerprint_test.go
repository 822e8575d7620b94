package secrets

import (
	"math/rand/v2"
	"regexp/syntax"
	"strings"
	"testing"
)

// A rule whose secret is its prefix, or some short group, gives many keys one fingerprint.
func TestEveryRulesSecretTellsKeysApart(t *testing.T) {
	const shortest = 8
	for i, r := range builtin().rules {
		if r.Regex == "" || r.generic() || r.Path != "" {
			continue
		}
		tree, random := must(syntax.Parse(r.Regex, syntax.Perl)), rand.New(rand.NewPCG(4, uint64(i)))
		seen := map[string]bool{}
		for range 12 {
			var text strings.Builder
			example(&text, tree, random)
			for _, m := range r.confirm(t.Context(), "a", []byte(text.String()), span{0, text.Len()}) {
				if seen[m.secret] || len(m.secret) < shortest {
					t.Errorf("%s takes %q for the secret", r.ID, m.secret)
				}
				seen[m.secret] = true
			}
		}
	}
}

func TestAcceptingOneKeyAcceptsNoOther(t *testing.T) {
	const uuid = "{h8}-{h4}-{h4}-{h4}-{h12}"
	extra := write(t, "[[rules]]\nid = 'acme'\nregex = 'acme-live-'\n[[rules]]\nid = 'acme-2'\nregex = 'acme_v2'")
	for _, c := range []struct {
		name string
		key  func(seed uint64) string
	}{
		{"a", func(n uint64) string {
			return "bedrock-api-key-" + b64("bedrock.amazonaws.com/?Signature="+letters(n, 200))
		}},
		{"a", func(n uint64) string { return "ZXlK" + "aGJHY2lPaU" + letters(n, 90) }},
		{"a", func(n uint64) string {
			return shaped(1, "https://a.webhook.office.com/webhookb2/"+uuid+"@"+uuid+"/IncomingWebhook/") + shaped(n, "{h32}/"+uuid)
		}},
		{"a", func(n uint64) string { return "xoxa" + "-2-" + letters(1, 12) + "-" + letters(n, 40) }},
		{"a", func(n uint64) string { return "acme_v2" + letters(n, 30) }},
		{"a", func(n uint64) string { return "acme-live-" + letters(n, 30) }},
		{"a", func(n uint64) string { return "password = \"" + letters(1, 20) + ";" + letters(n, 8) + "\"" }},
		{"id.p12", func(n uint64) string { return letters(n, 2000) }},
	} {
		hits := must(scanner(t, Config{RulesFile: extra}).Text(c.name, []byte(c.key(1))))
		if len(hits) != 1 {
			t.Errorf("%.40s: got %+v", c.key(1), hits)
			continue
		}
		s := scanner(t, Config{RulesFile: extra, Accept: []string{hits[0].Fingerprint}})
		if same, other := found(t, s, c.name, c.key(1)), found(t, s, c.name, c.key(2)); same != "" || other == "" {
			t.Errorf("%s: found %q of the accepted key, and %q of another", hits[0].Rule, same, other)
		}
	}
}

func TestWhatAnEarlierReleaseNamedStaysAccepted(t *testing.T) {
	start, doppler := letters(1, 20), shaped(1, "dp.st.{a43}")
	for _, c := range []struct{ name, text, former string }{
		{"a", "password = \"" + start + ";x7#Kq\"", start},
		{".env", "PASSWORD=" + start + ";x7#Kq\n", start},
		{".pypirc", "[a]\npassword = " + start + "#&x\n", start + "#&x"},
		{".pypirc", "[a]\npassword = x " + doppler + "\n", "x " + doppler},
		{"a", "token=" + doppler + "\n", doppler},
		{"id.p12", "content", "a file that a rule finds by its name; id.p12 is no secret in itself"},
	} {
		plain := scanner(t, Config{})
		s := scanner(t, Config{Accept: []string{plain.fingerprint(c.former)}})
		if before, after := found(t, plain, c.name, c.text), found(t, s, c.name, c.text); before == "" || after != "" {
			t.Errorf("%s, %q: found %q, and %q once accepted", c.name, c.text, before, after)
		}
	}
}
