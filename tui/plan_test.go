package tui

import (
	"errors"
	"strings"
	"testing"

	"github.com/charmbracelet/x/ansi"

	"github.com/scrub/scrub/audit"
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
		decisions   []decision
		scrub, left int
		says        []string
	}{
		"all marked": {
			[]decision{{&tree, toScrub, ""}, {&other, toKeep, "ours"}}, 1, 0,
			[]string{"full proof of scrub --verify runs", `path = "/h/xy"`, `why = "ours"`, "remove   /h/x "},
		},
		"something unmarked": {
			[]decision{{&tree, toScrub, ""}, {&other, undecided, ""}}, 1, 1,
			[]string{"The full proof is not run"},
		},
		"a part goes with its tree": {
			[]decision{{&tree, toScrub, ""}, {&part, undecided, ""}}, 1, 0,
			[]string{"1 finding inside", "with it  /h/x/y/token"},
		},
		"a credential is accepted with its tree": {
			[]decision{{&tree, toAccept, ""}, {&part, undecided, ""}}, 0, 0,
			[]string{"1 finding of high or critical severity"},
		},
		"a kept part spares its tree, but not a neighbour": {
			[]decision{{&tree, toScrub, ""}, {&part, toKeep, "ours"}, {&other, toScrub, ""}}, 1, 1,
			[]string{"it holds /h/x/y/token, which is marked keep", "remove   /h/xy"},
		},
		"two marks on one file": {
			[]decision{{&secret, toScrub, ""}, {&part, toAccept, ""}}, 0, 1,
			[]string{"the same file is marked accept"},
		},
		"a secret goes with its file, and that with its tree": {
			[]decision{{&secret, undecided, ""}, {&part, undecided, ""}, {&tree, toScrub, ""}}, 1, 0,
			[]string{"2 findings inside", "1 secret to rotate"},
		},
		"a secret alone": {
			[]decision{{&secret, toScrub, ""}, {&part, undecided, ""}}, 0, 2,
			[]string{"a secret goes with what holds it; mark /h/x/y/token", "nothing to apply"},
		},
		"a kept secret": {
			[]decision{{&secret, toKeep, "ours"}, {&part, toKeep, "ours"}}, 0, 0,
			[]string{"the proof will fail on 1 secret"},
		},
		"a tree is not accepted with a part to scrub": {
			[]decision{{&tree, toAccept, ""}, {&part, toScrub, ""}}, 1, 1,
			[]string{"accept it once /h/x/y/token is scrubbed"},
		},
		"observing": {
			[]decision{{&tree, toScrub, ""}, {&other, toKeep, "ours"}}, 0, 1,
			[]string{"the policy only observes"},
		},
		"what cannot be kept": {
			[]decision{{&key, toKeep, "ours"}}, 0, 1,
			[]string{"no such entry", "nothing to apply"},
		},
	} {
		p, s := newPlan(test.decisions, name == "observing", keepFor), &sheet{theme: newTheme(true), width: 200}
		p.summarise(s, "policy.toml")
		p.list(s)
		text := ansi.Strip(strings.Join(s.window(0, s.length), "\n"))
		if len(p.steps[toScrub]) != test.scrub || p.left() != test.left {
			t.Errorf("%s: scrubs %d and leaves %d:\n%s", name, len(p.steps[toScrub]), p.left(), text)
		}
		for _, want := range test.says {
			if !strings.Contains(text, want) {
				t.Errorf("%s: no %q in\n%s", name, want, text)
			}
		}
	}
}
