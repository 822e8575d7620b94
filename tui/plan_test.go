package tui

import (
	"errors"
	"strings"
	"testing"

	"github.com/charmbracelet/x/ansi"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/triage"
	"github.com/scrub/scrub/rules"
)

func TestReviewSaysWhatWillHappen(t *testing.T) {
	tree, part, other := file("/h/x", rules.Home, rules.Low, 1), file("/h/x/y/token", rules.Credential, rules.Critical, 1), file("/h/xy", rules.Home, rules.Low, 1)
	part.Within = tree.Name
	secret := part
	secret.Within, secret.Fingerprint = part.Name, "abc"
	key := audit.Finding{Surface: audit.Keyring, Name: "@u/deploy"}
	keepFor := func(f audit.Finding, why string) (rules.Keep, error) {
		if f.Surface != audit.File {
			return rules.Keep{}, errors.New("no such entry")
		}
		return rules.Keep{Path: f.Name, Why: why}, nil
	}
	for name, test := range map[string]struct {
		decisions   []triage.Decision
		scrub, left int
		says        []string
	}{
		"all marked": {
			[]triage.Decision{mark(&tree, triage.Scrub, ""), mark(&other, triage.Keep, "ours")}, 1, 0,
			[]string{"full proof of scrub --verify runs", `path = "/h/xy"`, `why = "ours"`, "remove   /h/x "},
		},
		"something unmarked": {
			[]triage.Decision{mark(&tree, triage.Scrub, ""), mark(&other, triage.Undecided, "")}, 1, 1,
			[]string{"The full proof is not run"},
		},
		"a part goes with its tree": {
			[]triage.Decision{mark(&tree, triage.Scrub, ""), mark(&part, triage.Undecided, "")}, 1, 0,
			[]string{"1 finding inside", "with it  /h/x/y/token"},
		},
		"a credential is accepted with its tree": {
			[]triage.Decision{mark(&tree, triage.Accept, ""), mark(&part, triage.Undecided, "")}, 0, 0,
			[]string{"1 finding of high or critical severity"},
		},
		"a kept part spares its tree, but not a neighbour": {
			[]triage.Decision{mark(&tree, triage.Scrub, ""), mark(&part, triage.Keep, "ours"), mark(&other, triage.Scrub, "")}, 1, 1,
			[]string{"it holds /h/x/y/token, which is marked keep", "remove   /h/xy"},
		},
		"two marks on one file": {
			[]triage.Decision{mark(&secret, triage.Scrub, ""), mark(&part, triage.Accept, "")}, 0, 1,
			[]string{"the same file is marked accept"},
		},
		"a secret goes with its file, and that with its tree": {
			[]triage.Decision{mark(&secret, triage.Undecided, ""), mark(&part, triage.Undecided, ""), mark(&tree, triage.Scrub, "")}, 1, 0,
			[]string{"2 findings inside", "1 secret to rotate"},
		},
		"a secret alone": {
			[]triage.Decision{mark(&secret, triage.Scrub, ""), mark(&part, triage.Undecided, "")}, 0, 2,
			[]string{"a secret goes with what holds it; mark /h/x/y/token", "nothing to apply"},
		},
		"a kept secret": {
			[]triage.Decision{mark(&secret, triage.Keep, "ours"), mark(&part, triage.Keep, "ours")}, 0, 0,
			[]string{"the proof will fail on 1 secret"},
		},
		"a tree is not accepted with a part to scrub": {
			[]triage.Decision{mark(&tree, triage.Accept, ""), mark(&part, triage.Scrub, "")}, 1, 1,
			[]string{"accept it once /h/x/y/token is scrubbed"},
		},
		"observing": {
			[]triage.Decision{mark(&tree, triage.Scrub, ""), mark(&other, triage.Keep, "ours")}, 0, 1,
			[]string{"the policy only observes"},
		},
		"what cannot be kept": {
			[]triage.Decision{mark(&key, triage.Keep, "ours")}, 0, 1,
			[]string{"no such entry", "nothing to apply"},
		},
	} {
		p, s := triage.NewPlan(test.decisions, name == "observing", keepFor), &sheet{theme: newTheme(true), width: 200}
		s.summarise(p, "policy.toml")
		s.listPlan(p)
		text := ansi.Strip(strings.Join(s.window(0, s.length), "\n"))
		if len(p.Steps[triage.Scrub]) != test.scrub || p.Left() != test.left {
			t.Errorf("%s: scrubs %d and leaves %d:\n%s", name, len(p.Steps[triage.Scrub]), p.Left(), text)
		}
		for _, want := range test.says {
			if !strings.Contains(text, want) {
				t.Errorf("%s: no %q in\n%s", name, want, text)
			}
		}
	}
}

func mark(f *audit.Finding, a triage.Action, why string) triage.Decision {
	return triage.Decision{Finding: f, Action: a, Why: why}
}
