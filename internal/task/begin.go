// Package task runs and watches tasks, between the gate and the scrub of package
// lifecycle.
package task

import (
	"context"
	"os"
	"slices"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/lifecycle"
	"github.com/scrub/scrub/internal/sys/proc"
)

// Begin passes the gate, and durably opens a task if it may begin. For the job that
// is open already it touches nothing.
func Begin(ctx context.Context, e *enrolment.Enrolment, ticket lifecycle.Ticket, watch bool) (*audit.Report, error) {
	ledger := lifecycle.Of(e)
	if r, err := ledger.Resume(ticket); r != nil || err != nil {
		return r, err
	}
	r, passed, err := ledger.Gate(ctx, ticket, nil)
	if err != nil || !passed {
		return r, err
	}
	receipt := ledger.NewReceipt(audit.BeginCommand)
	if err := ledger.Open(ticket, receipt, lifecycle.Duties{}); err != nil {
		return nil, err
	}
	if watch || e.Policy.Task.Watch {
		if err := startWatcher(e, receipt.Run); err != nil {
			r.Warn(audit.Anyone, "this task has no journal: "+err.Error())
		}
	}
	if err := startWitness(e, receipt.Run); err != nil {
		r.Warn(audit.Operator, noWitness+err.Error())
	}
	return r, nil
}

// Caller returns the process that asked for this one, looking past wrappers
// such as sudo, which end when it does. It returns 0 if there is none to hold a
// task: the caller is outside the container, or is init, which never ends.
func Caller() int {
	wrappers := []string{"sudo", "doas", "su", "runuser", "timeout", "flock", "time"}
	for _, p := range proc.Lineage(os.Getppid()) {
		if p.PID != 1 && !slices.Contains(wrappers, p.Name) {
			return p.PID
		}
	}
	return 0
}
