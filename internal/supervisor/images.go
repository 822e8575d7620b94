package supervisor

import (
	"context"
	"slices"

	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/images"
	"github.com/scrub/scrub/internal/ledger"
	"github.com/scrub/scrub/internal/source"
	"github.com/scrub/scrub/internal/surface/container"
)

// stockOf returns the saved images of the task in a space, or for "" of the one in place. There
// are none until it is admitted.
func stockOf(e *enrolment.Enrolment, space string) *images.Stock {
	record, err := ledger.ReadAt(e.StateDir())
	if err != nil {
		return nil
	}
	i := slices.IndexFunc(record.Tasks, func(t *ledger.Task) bool { return t.Space == space })
	if i < 0 {
		return nil
	}
	return images.Resume(e, record.Tasks[i].Run)
}

// SavesImages reports whether the task in place may save what it pulls.
func SavesImages(e *enrolment.Enrolment) bool {
	stock := stockOf(e, "")
	return stock != nil && stock.MaySave
}

// followImages keeps what the daemon says of images, for the close of a task in place.
func (s *Supervisor) followImages(ctx context.Context) {
	if !images.Wanted(s.e) {
		return
	}
	sources, err := source.All(s.e, source.Tasks{})
	if err != nil { // the close reports that
		return
	}
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	heard := make(chan []container.Deed, 1)
	go func() { heard <- sources.Daemon().FollowDeeds(ctx) }()
	s.onStop("images that the task has pulled may not stay warm: ", func() error {
		cancel()
		deeds, stock := <-heard, stockOf(s.e, "")
		if len(deeds) == 0 || stock == nil {
			return nil
		}
		return stock.Heard(deeds)
	})
}
