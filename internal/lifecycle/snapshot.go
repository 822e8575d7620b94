package lifecycle

import (
	"context"
	"errors"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/ledger"
	"github.com/scrub/scrub/internal/runlog"
	"github.com/scrub/scrub/internal/snapshot"
)

// commitSnapshot comes after the proof, which says that the task's view held all that it did.
func (c *Controller) commitSnapshot(ctx context.Context, t *ledger.Task, draft *snapshot.Draft, r *audit.Report) {
	if draft == nil {
		c.noteEarlierSnapshot(t)
		snapshot.Release(ctx, c.Enrolment, t.Name())
		return
	}
	if r.Verdict() != audit.Clean {
		draft.Refuse(errors.New("the machine was not proved clean"))
	}
	c.Log.Add(t.Run, runlog.Event{Saved: draft.Commit()})
}

// noteEarlierSnapshot names in the receipt what a scrub has saved that was then stopped.
func (c *Controller) noteEarlierSnapshot(t *ledger.Task) {
	if t == nil || t.Phase == ledger.Active || !t.Isolated() {
		return
	}
	meant := c.Log.Receipt(t).Saved
	if meant == nil || meant.Digest != "" {
		return
	}
	if made := snapshot.SavedBy(c.Enrolment, meant.Name, t.Run, t.Labels); made != nil {
		c.Log.Add(t.Run, runlog.Event{Saved: made})
	}
}
