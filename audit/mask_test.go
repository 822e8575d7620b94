package audit

import (
	"crypto/rand"
	"encoding/json"
	"strings"
	"testing"
)

func TestMaskedHidesATokenWhereverANameIsQuoted(t *testing.T) {
	token := "ghp_" + (rand.Text() + strings.ToLower(rand.Text()))[:36]
	name := "/workspace/" + token + "/f"
	quoted := "could not undo " + name + ": it is busy"
	r := &Report{
		Findings:  []Finding{{Surface: Mount, Name: name, Within: name, By: name, Identity: name, Detail: quoted, Error: quoted}},
		Survivors: []Survivor{{name, quoted}}, Gaps: []Gap{{Name: name, Why: quoted}},
		Checks:   []Check{{Detail: quoted, Rows: []Row{{Name: name, Detail: quoted}}}},
		Warnings: []string{quoted}, Retired: quoted, Next: quoted,
	}
	masked, errMasked := json.Marshal(r.Masked())
	plain, errPlain := json.Marshal(r)
	if errMasked != nil || errPlain != nil {
		t.Fatal(errMasked, errPlain)
	}
	if want := strings.ReplaceAll(string(plain), token, "[redacted]"); string(masked) != want {
		t.Errorf("got\n%s\nwant\n%s", masked, want)
	}
	if got := strings.Count(string(plain), token); got != 16 {
		t.Errorf("the report itself has the token %d times, so it was altered", got)
	}
}
