package inplace

import (
	"context"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/images"
	"github.com/scrub/scrub/internal/source"
	"github.com/scrub/scrub/internal/verdict"
)

// takeImages copies what a task that is to save has pulled, before the wipe removes that.
func (m *machine) takeImages(ctx context.Context, run string, sources *source.Set, r *audit.Report) {
	stock := images.Resume(m.Enrolment, run)
	if stock == nil || !m.Saves(run) {
		return
	}
	err := stock.TakeInPlace(ctx, sources.Daemon())
	if err != nil {
		verdict.Warn(r, images.NotSaved(err))
	}
}
