package triage

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/verdict"
	"github.com/scrub/scrub/scrub"
	"github.com/scrub/scrub/watch"
)

// Applied is what became of a plan.
type Applied struct {
	Scrubbed       []Step
	Kept, Accepted []Step
	Skipped        []Step        // not done, each with the reason
	Warnings       []string      // of the scrubbing, such as what it has set aside and how that comes back
	Report         *audit.Report // of the machine afterwards; nil if it could not be read
	Secrets        int           // that were to be scrubbed
	Proved         bool          // Report is a Verify's, not an Audit's
}

// applier is one plan being carried out.
type applier struct {
	ctx     context.Context
	machine *scrub.Machine
	begin   func(doing string)
}

// Apply carries out the plan through the calls that the command line makes, and
// tells begin of each stage. It returns what was done even with an error.
//
// Scrubbing comes first, so that a secret marked for it is not accepted along
// with the tree that it lies in.
func (p *Plan) Apply(ctx context.Context, m *scrub.Machine, begin func(doing string)) (*Applied, error) {
	s, done := applier{ctx, m, begin}, &Applied{Skipped: slices.Clone(p.Refused), Secrets: p.Secrets(Scrub)}
	begin("checking that nothing has changed")
	before, err := Audit(ctx, m, nil)
	if err != nil {
		return done, err
	}
	steps := done.unchanged(p, before)
	if err = s.scrub(steps[Scrub], done); err == nil {
		err = errors.Join(s.accept(steps[Accept], done), s.keep(steps[Keep], done))
	}
	return done, errors.Join(err, s.prove(done, err == nil && p.Proves() && len(done.Skipped) == 0))
}

// Audit is the machine's, with what the open task's journal says of each finding.
func Audit(ctx context.Context, m *scrub.Machine, found func(audit.Finding)) (*audit.Report, error) {
	report, err := m.Audit(ctx, scrub.AuditOptions{Found: found})
	if err != nil {
		return nil, err
	}
	if err := OpenJournal(m, func(journal io.Reader) error {
		_, _, err := watch.Explain(journal, report.Findings)
		return err
	}); err != nil {
		verdict.Warn(report, "the journal cannot say what made the findings: "+err.Error())
	}
	return report, nil
}

// OpenJournal reads the open task's journal, if there is one.
func OpenJournal(m *scrub.Machine, read func(io.Reader) error) error {
	if run, _ := m.OpenRun(); run != "" { // an audit reports a damaged task record
		return m.Journal(run, read)
	}
	return nil
}

// unchanged returns the steps whose findings are still as they were shown, and
// skips the others. The machine checks identities again as it acts; this check
// also covers keeping, and saves one changed finding from failing a whole Accept.
func (done *Applied) unchanged(p *Plan, now *audit.Report) (steps [Actions][]Step) {
	present := make(map[Key]bool, len(now.Findings))
	for i := range now.Findings {
		present[KeyOf(&now.Findings[i])] = true
	}
	for a := Scrub; a < Actions; a++ {
		for _, st := range p.Steps[a] {
			if present[KeyOf(st.Finding)] {
				steps[a] = append(steps[a], st)
			} else {
				st.Note = "it has changed or gone since it was shown"
				done.Skipped = append(done.Skipped, st)
			}
		}
	}
	return steps
}

func findingsOf(steps []Step) []audit.Finding {
	findings := make([]audit.Finding, len(steps))
	for i, st := range steps {
		findings[i] = *st.Finding
	}
	return findings
}

func (s applier) scrub(steps []Step, done *Applied) error {
	if len(steps) == 0 {
		return nil
	}
	s.begin("scrubbing")
	report, err := s.machine.Apply(s.ctx, findingsOf(steps))
	if report != nil {
		done.record(report.Findings)
		done.Warnings = report.Warnings
	}
	return err
}

func (done *Applied) record(outcomes []audit.Finding) {
	for i := range outcomes {
		if f := &outcomes[i]; f.Remains() {
			done.Skipped = append(done.Skipped, Step{Finding: f, Note: strings.TrimSuffix("it is still there · "+f.Error, " · ")})
		} else {
			done.Scrubbed = append(done.Scrubbed, Step{Finding: f})
		}
	}
}

func (s applier) accept(steps []Step, done *Applied) error {
	if len(steps) == 0 {
		return nil
	}
	s.begin("recording the baseline")
	if err := s.machine.Accept(s.ctx, findingsOf(steps)); err != nil {
		return err
	}
	done.Accepted = steps
	return nil
}

func (s applier) keep(steps []Step, done *Applied) error {
	for _, st := range steps {
		if err := s.ctx.Err(); err != nil {
			return err
		}
		if err := s.machine.Keep(st.Keep); err != nil {
			return err
		}
		done.Kept = append(done.Kept, st)
	}
	return nil
}

// prove reads the machine again. Verify wipes whatever it finds, so it runs only
// when the review said that it would and the audit has just found nothing.
func (s applier) prove(done *Applied, mayVerify bool) error {
	s.begin("auditing again")
	report, err := Audit(s.ctx, s.machine, nil)
	if err != nil {
		return err
	}
	done.Report = report
	if !mayVerify || len(report.Findings) > 0 {
		return nil
	}
	s.begin("proving")
	report, err = s.machine.Verify(s.ctx, scrub.VerifyOptions{})
	if err != nil {
		return err
	}
	done.Report, done.Proved = report, true
	return nil
}
