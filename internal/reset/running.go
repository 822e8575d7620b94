package reset

import (
	"context"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/source"
)

// StopRunning is the part of a wipe that leaves files alone. It returns what it has
// undone, and a new look at that.
func (e *Engine) StopRunning(ctx context.Context) (undone []audit.Finding, left *Survey, err error) {
	undone, err = e.stopRunning(ctx, nil)
	if err != nil {
		return nil, nil, err
	}
	left = &Survey{}
	return undone, left, left.add(ctx, source.How{}, running, e.surveyor.Sources.Running...)
}
