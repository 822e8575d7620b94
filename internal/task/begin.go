// Package task runs and watches tasks, between the gate and the scrub of package
// lifecycle.
package task

import (
	"context"
	"errors"
	"os"
	"slices"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/errand"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/handover"
	"github.com/scrub/scrub/internal/lifecycle"
	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/internal/verdict"
)

// BeginOptions say what kind of task to open.
type BeginOptions struct {
	Watch   bool
	Fresh   bool // its commands get a view, in which Exec runs them
	Confine bool // with Fresh: each of them is confined, so that it may have company
}

// Begin passes the gate, and durably opens a task if it may begin. For the job that
// is open already it touches nothing.
func Begin(ctx context.Context, e *enrolment.Enrolment, ticket lifecycle.Ticket, o BeginOptions) (*audit.Report, error) {
	if o.Confine && !o.Fresh {
		return nil, fault.New("add --fresh, or confine single commands with `scrub exec --confine`", "only a fresh task can be confined as a whole")
	}
	o.Confine = o.Fresh && (o.Confine || e.Policy.Confine.Required)
	ledger := lifecycle.Of(e)
	if r, err := ledger.Resume(ticket); r != nil || err != nil {
		return r, err
	}
	r, passed, err := ledger.Gate(ctx, ticket, lifecycle.GateOptions{Fresh: o.Fresh, Confined: o.Confine})
	if err != nil || !passed {
		return r, err
	}
	receipt := ledger.NewReceipt(audit.BeginCommand)
	if o.Fresh {
		return r, beginFresh(e, ticket, receipt, o.Confine, r)
	}
	if err := ledger.Open(ticket, receipt, lifecycle.Duties{}); err != nil {
		return nil, err
	}
	if r.Run = receipt.Run; e.Policy.Task.Fresh {
		verdict.WarnAnyone(r, "the policy asks for fresh tasks, but a hook cannot give a job a view, so this one is wiped in place; `scrub serve` can")
	}
	if e.Policy.Confine.Required {
		verdict.WarnAnyone(r, "the policy requires confinement, which binds only what `scrub exec` or `scrub run` starts")
	}
	if o.Watch || e.Policy.Task.Watch {
		if err := startWatcher(e, receipt.Run); err != nil {
			verdict.WarnAnyone(r, "this task has no journal: "+err.Error())
		}
	}
	if err := startWitness(e, receipt.Run); err != nil {
		verdict.Warn(r, noWitness+err.Error())
	}
	return r, nil
}

func beginFresh(e *enrolment.Enrolment, ticket lifecycle.Ticket, receipt *audit.Receipt, confined bool, gate *audit.Report) error {
	plan, err := e.MakeView(nil)
	if err != nil {
		return err
	}
	if err := errand.TryView(e, plan); err != nil {
		return errors.Join(err, handover.Discard(context.Background(), plan.Folder))
	}
	receipt.Fresh, receipt.Confined = true, confined
	err = lifecycle.Of(e).In(plan.Name()).Open(ticket, receipt, lifecycle.Duties{Output: plan.OutputFolder(), Confined: confined})
	gate.Run = receipt.Run
	verdict.WarnAnyone(gate, "run "+receipt.Run+" is fresh: only `scrub exec` enters its view, and `scrub end` drops it")
	verdict.WarnAnyone(gate, viewWarnings(e, confined)...)
	return err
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
