package leakcheck

import (
	"os"
	"strings"
	"testing"
)

func TestALedgerThatCannotBeTrustedIsRefused(t *testing.T) {
	for text, want := range map[string]string{
		`{"version":2,"id":"00"}`:      "newer",
		`{"version":1,"id":"../../x"}`: "damaged",
		`{"version":1,"id":"00","edits":[{"path":"/home/runner/thesis","text":"chapter one"}]}`: "damaged",
		`nonsense`:                     "damaged",
		strings.Repeat("x", maxLedger): "too large",
	} {
		if _, err := parseLedger([]byte(text + "\n")); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40s: got %v, want %q", text, err, want)
		}
	}
}

func FuzzLedger(f *testing.F) {
	fixture, err := os.ReadFile("../testdata/formats/ledger-v1.jsonl")
	if err != nil {
		f.Fatal(err)
	}
	f.Add(fixture)
	f.Fuzz(func(t *testing.T, data []byte) {
		o, _ := parseLedger(data)
		if strings.ContainsAny(o.name(), "/.") {
			t.Errorf("the id %q can leave a folder", o.ID)
		}
		for _, e := range o.Edits {
			if !strings.Contains(e.Text, secretPrefix) {
				t.Errorf("%q is not a marker", e.Text)
			}
		}
	})
}
