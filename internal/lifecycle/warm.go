package lifecycle

import (
	"cmp"
	"context"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/images"
	"github.com/scrub/scrub/internal/ledger"
	"github.com/scrub/scrub/internal/runlog"
	"github.com/scrub/scrub/internal/verdict"
	"github.com/scrub/scrub/internal/warm"
)

// saveWarm comes after the proof, so that nothing of the task's can still be writing.
func (c *Controller) saveWarm(ctx context.Context, t *ledger.Task, r *audit.Report) {
	own := warm.Resume(c.Enrolment, t.Name())
	if own == nil {
		return
	}
	why := c.WhyNotSave(t)
	if r.Verdict() != audit.Clean {
		why = cmp.Or(why, "the machine was not proved clean")
	}
	r.Warm = own.Describe()
	r.Warm.NotSaved = why
	if why == "" {
		r.Warm = own.Save(ctx)
	}
	c.Log.Add(t.Run, runlog.Event{Warm: r.Warm})
	if stock := images.Resume(c.Enrolment, t.Run); stock != nil {
		verdict.Warn(r, stock.Close(why == "")...)
	}
	if err := own.End(); err != nil {
		verdict.Warn(r, "the task's copy of the warm folders could not be removed: "+err.Error())
	}
}

// tidySaved waits for the work only where a process of scrub's would pass for one of the task's.
func (c *Controller) tidySaved(ctx context.Context) {
	record, err := c.Ledger.Read()
	if err != nil {
		return
	}
	_ = c.Saved().Sweep(func(run string) bool { return record.Task(run) != nil }) // the next gate tries again
	_ = warm.Tidy(ctx, c.Saved(), !c.User.IsCaller())                             // likewise
}
