package scrub

import (
	"context"
	"slices"
	"strings"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/rules"
)

// Acknowledge adds an entry to the policy's file for each named gap, as Keep does. It adds none
// unless Survivors lists them all, since a mistyped name would close nothing. Call it only on a person's word.
func (m *Machine) Acknowledge(ctx context.Context, why string, names ...string) error {
	r, err := m.Survivors(ctx)
	if err != nil {
		return err
	}
	for _, name := range names {
		spellings := []string{name, m.e.User.Expand(name), pattern.Quote(name)}
		if !slices.ContainsFunc(r.Gaps, func(gap audit.Gap) bool { return slices.Contains(spellings, gap.Name) }) {
			return fault.New(cureForNoGap(r), "there is no gap named %q%s", name, enrolment.NothingDone)
		}
	}
	for _, name := range names {
		err := m.Keep(rules.Keep{Gap: pattern.Quote(name), Why: why})
		if err != nil {
			return err
		}
	}
	return nil
}

func cureForNoGap(r *audit.Report) string {
	const ahead = "for one that is yet to come, write a [[keep]] gap entry and run `scrub baseline update`"
	var open []string
	for _, gap := range r.Masked().Gaps {
		if !gap.Acknowledged {
			open = append(open, gap.Name)
		}
	}
	if len(open) == 0 {
		return "no gap is open now; " + ahead
	}
	return "name it as `scrub survivors` does (" + strings.Join(open[:min(len(open), 5)], ", ") + "); " + ahead
}
