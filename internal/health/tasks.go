package health

import (
	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/ledger"
	"github.com/scrub/scrub/internal/state"
)

// openTasks lists them, oldest first. The list is never nil.
func openTasks(e *enrolment.Enrolment) ([]audit.OpenTask, error) {
	all := []audit.OpenTask{}
	record, err := ledger.ReadAt(e.StateDir())
	if err != nil {
		return all, err
	}
	for _, t := range record.Tasks {
		open := audit.OpenTask{
			Run: t.Run, Job: t.Job, Labels: t.Labels, Holder: t.Holder.PID, Alive: t.MayBeAlive(),
			Fresh: t.Isolated(), Confined: t.Confined, Running: t.InUse(e.Store),
		}
		if receipt, err := state.ReadReceipt(e.StateDir(), t.Run); err == nil { // the scrub says if it is lost
			hasOneCommand := receipt.Command == audit.RunCommand || receipt.Command == audit.ServeCommand
			open.Started, open.Running = receipt.Started, open.Running || hasOneCommand && t.Held()
			open.Confined = open.Confined || receipt.Confined
		}
		all = append(all, open)
	}
	return all, nil
}
