package rules

import (
	"strings"
	"testing"
)

func TestEditsChangeOneThingAndKeepTheComments(t *testing.T) {
	const top = "# mine\nrestore = [\"/w\"]\n"
	const other, sudo = "[[keep]]\npath = \"/w/logs\"\nwhy = \"logs\"\n", "[[keep]]\n  gap = 'sudo'\n  why = 'old'\n"
	for name, c := range map[string]struct{ before, after string }{
		"last":               {top + other + sudo, top + other + "\n[task]\nfresh = true\n"},
		"with a comment":     {top + sudo + "# next\n" + other + "[task] # t\nwatch = true\n", top + "# next\n" + other + "[task] # t\nfresh = true\nwatch = true\n"},
		"turned off":         {top + sudo + "[task]\nfresh  = false\n", top + "[task]\nfresh  = true\n"},
		"on already":         {top + sudo + "[task]\nfresh = true\n", top + "[task]\nfresh = true\n"},
		"no last line's end": {top + sudo + "[task]", top + "[task]\nfresh = true\n"},
	} {
		for _, saved := range []*strings.Replacer{strings.NewReplacer(), strings.NewReplacer("\n", "\r\n", "# mine", "\ufeff# mine")} {
			text, err := RemoveKeep([]byte(saved.Replace(c.before)), Keep{Gap: "sudo", Why: "old"})
			if err == nil {
				text, err = SetFresh(text)
			}
			if err != nil || string(text) != saved.Replace(c.after) {
				t.Errorf("%s: %q, %v", name, text, err)
			}
		}
	}
	if _, err := RemoveKeep([]byte(top+`keep = [{gap = "sudo", why = "old"}]`), Keep{Gap: "sudo", Why: "old"}); err == nil {
		t.Error("a list on one line was edited")
	}
}
