package redact

import (
	"crypto/rand"
	"fmt"
	"strings"
	"testing"
	"unicode/utf8"
)

func syntheticToken() string { return "ghp_" + (rand.Text() + strings.ToLower(rand.Text()))[:36] }

func TestNamesLoseTheirTokensAndNothingElse(t *testing.T) {
	token := syntheticToken()
	forms := []string{"%s", "/work/%s/file", "/work/%s.txt", "cannot remove %s: busy"}
	var texts []*string
	for i := range 600 { // more than one batch
		texts = append(texts, new(fmt.Sprintf("/work/a-rather-long-file-name-%d", i)))
	}
	plain := len(texts)
	for _, form := range forms {
		texts = append(texts, new(fmt.Sprintf(form, token)))
	}
	Names(texts...)
	for i, text := range texts[:plain] {
		if *text != fmt.Sprintf("/work/a-rather-long-file-name-%d", i) {
			t.Errorf("name %d became %q", i, *text)
		}
	}
	for i, text := range texts[plain:] {
		before, after, _ := strings.Cut(forms[i], "%s")
		if strings.Contains(*text, token[8:]) || !strings.HasPrefix(*text, before) || !strings.HasSuffix(*text, after) {
			t.Errorf("%s became %q", forms[i], *text)
		}
	}
}

func TestAGivenValueIsHiddenUnlessItCouldBeMetByChance(t *testing.T) {
	long, short := rand.Text()[:4]+"z9", "Summer"
	Conceal(long)
	Conceal(short)
	if got := Name("/" + long + "/" + short + "/x" + long); got != "/"+redacted+"/"+short+"/x"+redacted {
		t.Error(got)
	}
}

func TestALineHoldsNoTokenAndNoControl(t *testing.T) {
	token := syntheticToken()
	if got := Line("one\n\x1b[2J " + token); strings.ContainsAny(got, "\n\x1b") || strings.Contains(got, token[8:]) || !strings.HasPrefix(got, "one") {
		t.Errorf("%q", got)
	}
}

func TestLabelsStayApartWithoutTheirSecrets(t *testing.T) {
	first, second := syntheticToken(), syntheticToken()
	seen := map[string]bool{}
	for _, text := range []string{"acme/shop", "acme/Shop", "a\xff", "a\xfe", first, second, "https://example.test/shop"} {
		label := Label(text)
		if seen[label] || !utf8.ValidString(label) || strings.Contains(label, first[8:]) || Label(label) != label {
			t.Errorf("%q became %q, and then %q", text, label, Label(label))
		}
		seen[label] = true
	}
	if got := Label("https://ci:" + first + "@example.test/shop"); got != "https://example.test/shop" {
		t.Errorf("a login is part of %q", got)
	}
}
