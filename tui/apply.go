package tui

import (
	"errors"
	"slices"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/scrub"
)

// applied is what became of a plan.
type applied struct {
	scrubbed       []step
	kept, accepted []step
	skipped        []step        // not done, each with the reason
	report         *audit.Report // of the machine afterwards; nil if it could not be read
	secrets        int           // that were to be scrubbed
	proved         bool          // report is a Verify's, not an Audit's
}

// apply carries out a plan through the calls that the command line makes. It
// returns what was done even with an error.
//
// Scrubbing comes first, so that a secret marked for it is not accepted along
// with the tree that it lies in.
func (s *session) apply(p *plan) (*applied, error) {
	done := &applied{skipped: slices.Clone(p.refused), secrets: p.secrets(toScrub)}
	err := s.alone(func() error {
		before, err := s.auditAs("checking that nothing has changed", false)
		if err != nil {
			return err
		}
		steps := done.unchanged(p, before)
		if err = s.scrub(steps[toScrub], done); err == nil {
			err = errors.Join(s.accept(steps[toAccept], done), s.keep(steps[toKeep], done))
		}
		return errors.Join(err, s.prove(done, err == nil && p.proves() && len(done.skipped) == 0))
	})
	return done, err
}

// unchanged returns the steps whose findings are still as they were shown, and
// skips the others. The machine checks identities again as it acts; this check
// also covers keeping, and saves one changed finding from failing a whole Accept.
func (done *applied) unchanged(p *plan, now *audit.Report) (steps [actions][]step) {
	present := make(map[findingKey]bool, len(now.Findings))
	for i := range now.Findings {
		present[keyOf(&now.Findings[i])] = true
	}
	for a := toScrub; a < actions; a++ {
		for _, st := range p.steps[a] {
			if present[keyOf(st.finding)] {
				steps[a] = append(steps[a], st)
			} else {
				st.note = "it has changed or gone since it was shown"
				done.skipped = append(done.skipped, st)
			}
		}
	}
	return steps
}

func findingsOf(steps []step) []audit.Finding {
	findings := make([]audit.Finding, len(steps))
	for i, st := range steps {
		findings[i] = *st.finding
	}
	return findings
}

func (s *session) scrub(steps []step, done *applied) error {
	if len(steps) == 0 {
		return nil
	}
	s.begin("scrubbing " + count(len(steps), "finding"))
	report, err := s.machine.Apply(s.ctx, findingsOf(steps))
	if report != nil {
		done.record(report.Findings)
	}
	return err
}

func (done *applied) record(outcomes []audit.Finding) {
	for i := range outcomes {
		if f := &outcomes[i]; f.Remains() {
			done.skipped = append(done.skipped, step{finding: f, note: join("it is still there", f.Error)})
		} else {
			done.scrubbed = append(done.scrubbed, step{finding: f})
		}
	}
}

func (s *session) accept(steps []step, done *applied) error {
	if len(steps) == 0 {
		return nil
	}
	s.begin("recording the baseline")
	if err := s.machine.Accept(s.ctx, findingsOf(steps)); err != nil {
		return err
	}
	done.accepted = steps
	return nil
}

func (s *session) keep(steps []step, done *applied) error {
	for _, st := range steps {
		if err := s.ctx.Err(); err != nil {
			return err
		}
		if err := s.machine.Keep(st.keep); err != nil {
			return err
		}
		done.kept = append(done.kept, st)
	}
	return nil
}

// prove reads the machine again. Verify wipes whatever it finds, so it runs only
// when the review said that it would and the audit has just found nothing.
func (s *session) prove(done *applied, mayVerify bool) error {
	report, err := s.auditAs("auditing again", false)
	if err != nil {
		return err
	}
	if done.report = report; !mayVerify || len(report.Findings) > 0 {
		return nil
	}
	s.begin("proving")
	if report, err = s.machine.Verify(s.ctx, scrub.VerifyOptions{}); err != nil {
		return err
	}
	done.report, done.proved = report, true
	return nil
}
