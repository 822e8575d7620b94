package audit

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	_ "github.com/scrub/scrub/internal/redact" // as in every program that can make a report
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
		AtRisk: []Finding{{Name: name}}, LeftOut: []Finding{{Name: name}}, Unnamed: []Finding{{Name: name}},
		Keeps: []Match{{Paths: []string{name}}}, ForAnyone: []string{quoted},
	}
	masked, plain := fmt.Sprint(r.Masked()), fmt.Sprint(r)
	if marshalled, err := json.Marshal(r); err != nil || strings.Contains(string(marshalled), token) {
		t.Errorf("it was marshalled as %s, %v", marshalled, err)
	}
	if want := strings.ReplaceAll(plain, token, "[redacted]"); masked != want {
		t.Errorf("got\n%s\nwant\n%s", masked, want)
	}
	if got := strings.Count(fmt.Sprint(r), token); got != 21 {
		t.Errorf("the report itself has the token %d times, so it was altered", got)
	}
}
