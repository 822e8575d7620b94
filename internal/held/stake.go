package held

import (
	"slices"

	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/state"
)

// Stake is a batch that may be someone else's, with its items.
type Stake struct {
	Batch
	Folder string
	Items  []Item // none if they cannot be read
}

// AtStake returns what would be lost with a state folder and may not be a task's, newest first.
// It needs no policy and no baseline, though without that it cannot list what is sealed.
func AtStake(site enrolment.Site) (stakes []Stake) {
	baseline, err := site.Store.Load(state.Baseline)
	if err != nil {
		baseline = &state.Manifest{}
	}
	s := Of(&enrolment.Enrolment{Setup: enrolment.Setup{Site: site}, Baseline: baseline})
	for _, b := range slices.Backward(s.Batches()) {
		if b.Whose == Task {
			continue
		}
		index, err := s.Index(b)
		if err != nil || len(index.Items) > 0 {
			stakes = append(stakes, Stake{b, s.path(b), index.Items})
		}
	}
	return stakes
}
