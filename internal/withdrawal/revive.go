package withdrawal

import (
	"slices"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
)

// Reviving parts the findings whose undoing would bring back what Record takes for withdrawn
// from the others. It is for a wipe that may not change the baseline.
func Reviving(e *enrolment.Enrolment, findings []audit.Finding, since Since) (reviving, others []audit.Finding) {
	finder := finderOf(e, since)
	for i, f := range findings {
		if slices.ContainsFunc(finder.among(findings[i:i+1]), since.believes) {
			reviving = append(reviving, f)
		} else {
			others = append(others, f)
		}
	}
	return reviving, others
}
