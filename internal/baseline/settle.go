package baseline

import (
	"context"
	"slices"

	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/lifecycle"
	"github.com/scrub/scrub/internal/reset"
	"github.com/scrub/scrub/internal/source"
)

// LeaveOnlyFiles undoes all that differs from the baseline but files, so that an
// Update records no daemon, key or container. It fails if any of that stays.
func LeaveOnlyFiles(ctx context.Context, e *enrolment.Enrolment) error {
	surveyor, err := lifecycle.Of(e).Surveyor()
	if err != nil {
		return err
	}
	engine, err := reset.Arm(surveyor)
	if err != nil {
		return err
	}
	_, survey, err := engine.StopRunning(ctx)
	if err != nil {
		return err
	}
	if i := slices.IndexFunc(survey.Findings, source.Stuck); i >= 0 {
		return fault.New("undo it by hand, or record it too; `scrub --verify` removes the files",
			"%s is no file and could not be undone, so nothing was recorded", survey.Findings[i].Name)
	}
	return nil
}
