package proof_test

import (
	"context"
	"crypto/rand"
	"slices"
	"strings"
	"testing"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/baseline"
	"github.com/scrub/scrub/internal/box/boxtest"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/lifecycle"
	"github.com/scrub/scrub/internal/proof"
	"github.com/scrub/scrub/internal/reset"
	"github.com/scrub/scrub/internal/source"
	"github.com/scrub/scrub/rules"
)

func enrol(t *testing.T, keep rules.Keep) *enrolment.Enrolment {
	t.Helper()
	site, err := enrolment.Locate(enrolment.Options{User: "runner"})
	if err != nil {
		t.Fatal(err)
	}
	proposal, err := baseline.Propose(t.Context(), site, baseline.Options{
		Workspaces: []string{"/workspace"},
		Adjust:     func(p *rules.Policy) error { p.Keep = append(p.Keep, keep); return nil },
	})
	if err != nil {
		t.Fatal(err)
	}
	e, err := proposal.Enrol(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(e.Close)
	return e
}

// sabotaged is a source whose Undo passes over some findings, and says nothing.
type sabotaged struct {
	source.Source
	skips func(audit.Finding) bool
}

func (s sabotaged) Look(ctx context.Context, how source.How) (*source.Observation, error) {
	seen, err := s.Source.Look(ctx, how)
	if err == nil {
		seen.Residue = sabotagedResidue{seen.Residue, func(i int) bool { return s.skips(seen.Findings[i]) }}
	}
	return seen, err
}

type sabotagedResidue struct {
	source.Residue
	skips func(i int) bool
}

func (r sabotagedResidue) Undo(ctx context.Context, chosen []int) (source.Undone, error) {
	return r.Residue.Undo(ctx, slices.DeleteFunc(slices.Clone(chosen), r.skips))
}

// Each sabotaged wipe reports success, so only the proof can tell.
func TestEachCheckFailsWhenTheWipeIsSabotaged(t *testing.T) {
	token := "ghp_" + (rand.Text() + strings.ToLower(rand.Text()))[:36]
	skipping := func(text string) func(*boxtest.Machine, audit.Finding) bool {
		return func(_ *boxtest.Machine, f audit.Finding) bool { return strings.Contains(f.Name, text) }
	}
	for _, c := range []struct {
		name   string
		skips  func(*boxtest.Machine, audit.Finding) bool
		failed []string
	}{
		{"no sabotage", skipping("nothing at all"), nil},
		{"it skips the task's file", skipping("customers"), []string{audit.BaselineCheck}},
		{"it skips history", skipping("history"), []string{audit.BackToBackCheck}},
		{"it moves a secret to a kept folder", func(m *boxtest.Machine, _ audit.Finding) bool {
			m.Task("test ! -e customers || cp customers ~/logs/trash")
			return false
		}, []string{audit.GitleaksCheck}},
	} {
		t.Run(c.name, func(t *testing.T) {
			boxtest.Run(t, boxtest.Needs{}, func(box *boxtest.Machine) {
				box.Task("mkdir ~/logs")
				e := enrol(t, rules.Keep{Path: "~/logs/**", Why: "logs"})
				surveyor, err := lifecycle.Of(e).Surveyor()
				if err != nil {
					t.Fatal(err)
				}
				surveyor.Sources.Files = sabotaged{surveyor.Sources.Files, func(f audit.Finding) bool { return c.skips(box, f) }}
				engine, err := reset.Arm(surveyor)
				if err != nil {
					t.Fatal(err)
				}
				box.Task("echo " + token + " > customers")
				report := &audit.Report{}
				if err := proof.WipeAndProve(t.Context(), engine, report, proof.VerifyOptions{BeforeWipe: func() ([]audit.Finding, error) { return nil, nil }}); err != nil {
					t.Fatal(err)
				}
				var failed []string
				for _, check := range report.Checks {
					if check.Result != audit.CheckPassed {
						failed = append(failed, check.Name)
					}
				}
				if !slices.Equal(failed, c.failed) || (report.Verdict() == audit.Clean) != (c.failed == nil) {
					t.Errorf("%s, and %v did not pass; want %v\n%+v", report.Verdict(), failed, c.failed, report)
				}
			})
		})
	}
}
