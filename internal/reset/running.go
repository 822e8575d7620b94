package reset

import (
	"context"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/source"
)

// StopRunning is the part of a wipe that leaves files alone. It returns what a new
// look still finds of that.
func (e *Engine) StopRunning(ctx context.Context) (left []audit.Finding, err error) {
	if _, err := e.stopRunning(ctx); err != nil {
		return nil, err
	}
	view := &View{}
	err = view.add(ctx, source.How{}, running, e.viewer.Sources.Running...)
	return view.Findings, err
}
