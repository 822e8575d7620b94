package task

import (
	"context"
	"errors"
	"time"

	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/ledger"
	"github.com/scrub/scrub/internal/lifecycle"
	"github.com/scrub/scrub/internal/runlog"
)

var errAbandoned = errors.New("its holder has died")

// awaitAbandonment returns true once a task in a view has lost its holder. It returns false for one
// that is left to the next gate: a wipe in place is never made unasked, and a task whose opener
// was only a subshell goes on if a command joins it soon.
func (t *task) awaitAbandonment() bool {
	const soon = 5 * time.Second
	if !t.entry.Isolated() || t.entry.Holder.PID == 0 {
		return false
	}
	t.entry.Holder.Await()
	if t.hasHadCommands() {
		return true
	}
	time.Sleep(soon)
	return !t.entry.Tentative && !t.hasHadCommands()
}

func (t *task) hasHadCommands() bool {
	record, err := ledger.ReadAt(t.StateDir())
	return err == nil && record.Task(t.entry.Run) != nil && record.Task(t.entry.Run).Commands > 0
}

// endAbandoned gives way if another scrub is closing the task, which then stops this process.
func (t *task) endAbandoned(ctx context.Context, where enrolment.Options) error {
	release, err := t.Store.Runs().Hold()
	if err != nil {
		return err
	}
	defer release()
	where.Outline = true
	return WithOpen(ctx, where, enrolment.Wait{Patient: enrolment.Always}, func(e *enrolment.Enrolment) error {
		c := lifecycle.Of(e)
		record, err := c.Ledger.Read()
		if err != nil || record.Task(t.entry.Run) == nil {
			return err
		}
		c.Log.Add(t.entry.Run, runlog.Event{Notes: []string{"its holder died, so it was ended"}})
		if _, err := c.EndCommands(ctx, record.Task(t.entry.Run)); err != nil {
			return err
		}
		t.stopFollowing()
		if err := c.Ledger.Unsupervised(t.entry.Run); err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), afterTime)
		defer cancel()
		_, err = c.Close(ctx, t.entry.Run, lifecycle.ScrubOptions{})
		return err
	})
}
