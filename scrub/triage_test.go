package scrub

import (
	"crypto/rand"
	"slices"
	"strings"
	"testing"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/box/boxtest"
	"github.com/scrub/scrub/rules"
)

func enrolledInBox(t *testing.T, keep ...rules.Keep) *Machine {
	t.Helper()
	proposal, err := Propose(t.Context(), Options{User: "runner"}, EnrolOptions{
		Workspaces: []string{"/workspace"},
		Adjust:     func(p *rules.Policy) error { p.Keep = append(p.Keep, keep...); return nil },
	})
	if err != nil {
		t.Fatal(err)
	}
	m, err := proposal.Enrol(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(m.Close)
	return m
}

func TestTriageActsOnlyOnWhatWasShown(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{}, func(box *boxtest.Machine) {
		box.Task("echo old > edited")
		m := enrolledInBox(t)
		box.Task("mkdir -p go tree/sub wanted; touch go/f tree/CLAUDE.md stays; echo tool > wanted/f; echo new > edited; mkdir grows")
		seen, err := m.Audit(t.Context(), AuditOptions{})
		if err != nil {
			t.Fatal(err)
		}
		pick := func(names ...string) []audit.Finding {
			return slices.DeleteFunc(slices.Clone(seen.Findings), func(f audit.Finding) bool {
				return !slices.Contains(names, strings.TrimPrefix(f.Name, "/workspace/"))
			})
		}
		box.Task("sleep .05; touch grows/precious")
		applied, err := m.Apply(t.Context(), pick("go", "tree/CLAUDE.md", "grows"))
		if err != nil {
			t.Fatal(err)
		}
		for _, f := range applied.Findings {
			if f.Remains() != (f.Name == "/workspace/grows") {
				t.Errorf("%+v", f)
			}
		}
		box.Task("test ! -e go -a ! -e tree/CLAUDE.md -a -e tree/sub -a -e stays -a -e grows/precious")
		if m.Accept(t.Context(), pick("grows", "wanted")) == nil {
			t.Error("a changed finding was accepted")
		}
		if err := m.Accept(t.Context(), pick("wanted", "edited")); err != nil {
			t.Fatal(err)
		}
		box.Task("rm -r wanted edited")
		if report, err := m.Verify(t.Context(), VerifyOptions{}); err != nil || report.Verdict() != audit.Clean {
			t.Fatalf("%v: %+v", err, report)
		}
		if got := box.Task("ls | xargs; cat edited wanted/f"); got != "edited wanted\nnew\ntool\n" {
			t.Errorf("the workspace holds %q", got)
		}
	})
}

func TestTriageDoesNotTakeWhatItCannotSeeForGone(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{}, func(box *boxtest.Machine) {
		box.Task("mkdir ~/logs")
		m := enrolledInBox(t, rules.Keep{Path: "~/logs/**", Why: "logs"})
		box.Task("echo ghp_" + (rand.Text() + strings.ToLower(rand.Text()))[:36] + " > ~/logs/run")
		seen, err := m.Verify(t.Context(), VerifyOptions{})
		if err != nil || len(seen.Findings) != 1 {
			t.Fatalf("%v: %+v", err, seen)
		}
		applied, err := m.Apply(t.Context(), seen.Findings)
		if err != nil || applied.Findings[0].Outcome != audit.Failed {
			t.Errorf("%v: %+v", err, applied)
		}
		box.Task("test -s ~/logs/run")
	})
}

func TestAcceptingAFolderAboveAKeptPathRecordsNothingInIt(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{Tools: []string{"setfattr"}}, func(box *boxtest.Machine) {
		m := enrolledInBox(t, rules.Keep{Path: "/workspace/agent/logs", Why: "logs"})
		box.Task("mkdir -p agent/logs; touch agent/memory; setfattr -n user.note -v x agent")
		before, err := m.Audit(t.Context(), AuditOptions{})
		if err != nil || len(before.Findings) != 2 || before.Findings[0].Name != "/workspace/agent" {
			t.Fatal(before, err)
		}
		if err := m.Accept(t.Context(), before.Findings[:1]); err != nil {
			t.Fatal(err)
		}
		after, err := m.Audit(t.Context(), AuditOptions{})
		if err != nil || len(after.Findings) != 1 || after.Findings[0].Name != "/workspace/agent/memory" {
			t.Error(after, err)
		}
	})
}
