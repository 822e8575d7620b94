package lifecycle

import (
	"context"
	"slices"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/ledger"
	"github.com/scrub/scrub/internal/redact"
	"github.com/scrub/scrub/internal/runlog"
	"github.com/scrub/scrub/internal/sandbox"
	"github.com/scrub/scrub/internal/strategy"
)

// LostInit is what a receipt says of a task whose init has ended before it.
const LostInit = "what was left running between its commands: the task's init was killed, and those processes with it"

// endProcesses ends all that runs in the namespaces that a task's commands share, and records what that was.
func (c *Controller) endProcesses(t *ledger.Task, space strategy.Space) error {
	if t == nil {
		return nil
	}
	left, whole, err := t.Init(c.Store).Stop()
	if err != nil {
		return err
	}
	a := sandbox.AftermathOf(left)
	event := runlog.Event{Orphans: a.Orphans, Notes: a.Notes}
	for _, ceiling := range a.Ceilings {
		event.Notes = append(event.Notes, "what a command had left running was killed at its "+ceiling+" ceiling")
	}
	for _, trip := range a.Trips {
		if trip.Wire == "" {
			event.Unobserved = append(event.Unobserved, "some openings of tripwires: the kernel's queue overflowed")
		} else {
			event.Tripwires = append(event.Tripwires, redact.Name(trip.Wire))
		}
	}
	if !whole {
		event.Unobserved = append(event.Unobserved, LostInit)
	}
	if len(event.Orphans)+len(event.Notes)+len(event.Tripwires)+len(event.Unobserved) > 0 {
		c.Log.Add(t.Run, event)
	}
	c.Duties.Outputs.StillWriting = c.Duties.Outputs.StillWriting || a.Writing
	rows := space.Isolation(a.Testimony, true)
	failed := slices.DeleteFunc(rows, func(row audit.Row) bool { return row.Result != audit.CheckFailed })
	if len(failed)+len(a.Objects) == 0 {
		return nil
	}
	return c.Ledger.Finished(t.Run, ledger.Outcome{Isolation: failed, Objects: a.Objects})
}

// EndCommands lets no more commands join a task, kills those that run in its namespaces, and gives
// their scrubs the lock for as long as they need to record that. It returns the task as it then is.
func (c *Controller) EndCommands(ctx context.Context, t *ledger.Task) (*ledger.Task, error) {
	const recordingTime = time.Minute // revoking a token can take half of that
	space, err := c.Reopen(t)
	if err != nil {
		return nil, err
	}
	if err := c.endProcesses(t, space); err != nil {
		return nil, err
	}
	if t.Isolated() && t.InUse(c.Store) {
		if err := c.Ledger.Advance(t.Run, ledger.Closing); err != nil {
			return nil, err
		}
		c.Store.Unlock()
		deadline := time.Now().Add(recordingTime)
		recorded := func() bool { return !t.InUse(c.Store) || time.Now().After(deadline) }
		if err := c.Lock(ctx, enrolment.Wait{Ready: recorded, Patient: enrolment.Always}); err != nil {
			return nil, err
		}
	}
	record, err := c.Ledger.Read()
	if err != nil {
		return nil, err
	}
	if record.Task(t.Run) == nil {
		return nil, ledger.ErrNoTask
	}
	return record.Task(t.Run), nil
}
