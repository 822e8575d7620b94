package task

import (
	"errors"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/lifecycle"
	"github.com/scrub/scrub/internal/runlog"
	"github.com/scrub/scrub/internal/snapshot"
	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/internal/verdict"
)

// WantsView reports whether the options ask for one, or for what only a view can give.
func (o RunOptions) WantsView() bool {
	return o.Fresh || o.Disk > 0 || o.From != "" || o.Save != "" || o.As != ""
}

// checkSnapshots refuses a name before the gate changes anything. The gate may yet drop what has expired.
func checkSnapshots(e *enrolment.Enrolment, ticket lifecycle.Ticket, from, save string) error {
	_, err := snapshot.Find(e, from, ticket.Labels())
	if err != nil || save == "" {
		return err
	}
	return snapshot.CheckName(save)
}

// checkSave refuses, while the task is still open, a snapshot that could not be saved at its end.
func (t *task) checkSave(name string) error {
	if name == "" {
		return nil
	}
	if err := snapshot.CheckName(name); err != nil {
		return err
	}
	const cure = "end it without --save, and begin the next with --fresh"
	switch {
	case !t.entry.Isolated() || t.entry.Tentative && t.entry.Commands == 0:
		return fault.New(cure, "run %s has not worked in a view, so there is nothing to make a snapshot of; it is still open", t.entry.Run)
	case t.entry.Boot != proc.Boot():
		return fault.New(cure, "the machine was restarted since run %s began, so its view may not be whole; it is still open", t.entry.Run)
	}
	return nil
}

// saveAs has the close make a snapshot, unless the task has failed. Until that has worked, the receipt says that it has not.
func (t *task) saveAs(name string, failed bool) {
	t.draft = snapshot.NewDraft(t.Enrolment, name, t.entry.Run, t.entry.Labels)
	if t.draft == nil {
		return
	}
	t.Log.Add(t.entry.Run, runlog.Event{Saved: &audit.Snapshot{Name: name, NotSaved: "scrub was stopped, or failed, before it had saved it"}})
	if failed {
		t.draft.Refuse(errors.New("the task did not succeed"))
	}
}

// warnIfStale tells the caller of a task that starts from a snapshot what has changed below that.
func (t *task) warnIfStale(gate *audit.Report) {
	if from := t.from.Describe(); from != nil && from.Stale != "" {
		verdict.WarnAnyone(gate, "snapshot "+from.Name+" may be out of date: "+from.Stale+"; save it again to be sure")
	}
}
