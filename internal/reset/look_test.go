package reset

import (
	"slices"
	"testing"

	"github.com/scrub/scrub/audit"
)

func TestMatchTakesAFindingOnlyForWhatWasShown(t *testing.T) {
	file := func(name, identity string) audit.Finding {
		return audit.Finding{Surface: audit.File, Name: name, Identity: identity}
	}
	secret := func(name, within string) audit.Finding {
		return audit.Finding{Surface: audit.File, Name: name, Within: within, Fingerprint: "print"}
	}
	survey := &Survey{Findings: []audit.Finding{file("/w/file", "now"), file("/w/folder", "now"), {Surface: audit.Process, Name: "daemon", Identity: "now"}}}
	for name, c := range map[string]struct {
		shown []audit.Finding
		at    []int
		same  []bool
	}{
		"as they were":                  {[]audit.Finding{file("/w/folder", "now"), file("/w/file", "now")}, []int{1, 0}, []bool{true, true}},
		"changed since":                 {[]audit.Finding{file("/w/file", "then")}, []int{0}, []bool{false}},
		"gone":                          {[]audit.Finding{file("/w/other", "now")}, []int{Gone}, []bool{false}},
		"a name of another surface":     {[]audit.Finding{file("daemon", "now")}, []int{Gone}, []bool{false}},
		"a secret with its file":        {[]audit.Finding{secret("/w/file", ""), file("/w/file", "now")}, []int{0, 0}, []bool{true, true}},
		"a secret with its folder":      {[]audit.Finding{secret("/w/folder/key", "/w/folder"), file("/w/folder", "now")}, []int{1, 1}, []bool{true, true}},
		"a secret without its folder":   {[]audit.Finding{secret("/w/folder/key", "/w/folder")}, []int{1}, []bool{false}},
		"a secret whose folder changed": {[]audit.Finding{secret("/w/folder/key", "/w/folder"), file("/w/folder", "then")}, []int{1, 1}, []bool{false, false}},
		"a secret in what is kept":      {[]audit.Finding{secret("/w/kept/key", "")}, []int{Gone}, []bool{false}},
	} {
		if at, same := survey.Match(c.shown); !slices.Equal(at, c.at) || !slices.Equal(same, c.same) {
			t.Errorf("%s: at %v, the same %v", name, at, same)
		}
	}
}
