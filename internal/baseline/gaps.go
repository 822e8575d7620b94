package baseline

import (
	"context"
	"os"
	"slices"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/strategy/overlay"
	"github.com/scrub/scrub/rules"
)

// findGaps adds each place in the roots that the task can write and scrub, without root, cannot read.
func (p *Proposal) findGaps(ctx context.Context, beyond []audit.Gap) error {
	p.Gaps = beyond
	if !p.NewPolicy || os.Geteuid() == 0 {
		return nil
	}
	diff, err := p.compare(ctx)
	if err != nil {
		return err
	}
	for _, blind := range diff.Blind {
		p.Gaps = append(p.Gaps, audit.Gap{Name: blind.Path, Why: "tasks can write here, but only root could look"})
	}
	return nil
}

// Acknowledge writes the Gaps that these globs name into the new policy, on a person's word.
func (p *Proposal) Acknowledge(globs ...string) (err error) {
	for i, gap := range p.Gaps {
		named := func(glob string) bool { return glob == gap.Name || pattern.Text(p.User.Expand(glob), gap.Name) }
		if !gap.Acknowledged && slices.ContainsFunc(globs, named) {
			p.Gaps[i].Acknowledged = true
			p.Policy.Own().Keep = append(p.Policy.Own().Keep, rules.Keep{Gap: pattern.Quote(gap.Name), Why: "acknowledged at init: " + gap.Why})
		}
	}
	if !p.NewPolicy || len(globs) == 0 {
		return nil
	}
	p.Setup, err = asWritten(p.Setup)
	if err != nil {
		return err
	}
	now, err := p.scope()
	if err == nil {
		p.recordPolicy(now)
	}
	return err
}

// CoverRoot edits the policy's file so that it no longer rests on the gaps that Unconfirmed lists.
// Tasks get views if a new policy would give them any, unless inPlace is set. It returns the
// enrolment with that policy, which is yet to be recorded.
func CoverRoot(e *enrolment.Enrolment, inPlace bool) (*enrolment.Enrolment, error) {
	gaps := e.Unconfirmed()
	if len(gaps) == 0 {
		return nil, fault.New("see `scrub survivors` for the gaps that it has", "%s has no gap for sudo or root that `init` wrote%s", e.PolicyFile, enrolment.NothingDone)
	}
	views := !inPlace && !e.Observing() && !e.Policy.WholeSystem && overlay.WhyNoSystemView(e.Setup) == ""
	return editPolicy(e, func(text []byte) (_ []byte, err error) {
		for _, gap := range gaps {
			text, err = rules.RemoveKeep(text, gap)
			if err != nil {
				return nil, err
			}
		}
		if views {
			return rules.SetFresh(text)
		}
		return text, nil
	})
}
