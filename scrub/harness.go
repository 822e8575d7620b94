package scrub

import (
	"context"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/task"
)

// These open the enrolment for as long as they need it, so that any number of goroutines and
// processes can call them at once. Begin and Run wait for maintenance and, for a task that is
// fresh and confined, for room beside the others.

// Begin is Machine.Begin.
func Begin(ctx context.Context, o Options, b BeginOptions) (r *audit.Report, err error) {
	err = task.Queue(ctx, o.sparingIdle(), b.Fresh || b.Disk > 0 || b.From != "", b.Confine, o.Waiting, func(e *enrolment.Enrolment) (err error) {
		r, err = (&Machine{e}).Begin(ctx, b)
		return err
	})
	return r, err
}

// Run is Machine.Run.
func Run(ctx context.Context, o Options, r RunOptions) (RunResult, error) {
	result := RunResult{Code: ExitNotClean}
	err := task.Queue(ctx, o.sparingIdle(), r.internal().WantsView(), r.internal().Confined(), o.Waiting, func(e *enrolment.Enrolment) (err error) {
		result, err = (&Machine{e}).Run(ctx, r)
		return err
	})
	return result, err
}

// Exec runs a command inside a task that Begin has opened, and leaves the task open. run
// names it; "" is the only one that this process or an ancestor holds. Task, Inputs, Carry
// and Fresh play no part. The result has no Report, and its Receipt has only this
// command's evidence. If ctx ends, so does the command, as for Run.
func Exec(ctx context.Context, o Options, run string, r RunOptions) (RunResult, error) {
	return inOpenTask(ctx, o, func(e *enrolment.Enrolment) (task.Result, error) { return task.Exec(ctx, e, run, r.internal()) })
}

// EndOptions say what evidence to take of a task as it ends.
type EndOptions struct {
	Dir     string // chooses the workspace, and is where relative globs start
	Diff    bool   // from the baseline
	Collect []string
	Exit    *int   // the task's own code, for SaveWarm; without it, it has succeeded if it had commands and they all have
	Save    string // a name for a snapshot of its view, which only an Exit other than 0 withholds
}

// End scrubs after a task that Begin has opened, fresh or not. run is as for Exec. The
// result's Code is 0 if the machine is clean.
func End(ctx context.Context, o Options, run string, end EndOptions) (RunResult, error) {
	return inOpenTask(ctx, o, func(e *enrolment.Enrolment) (task.Result, error) {
		return task.End(ctx, e, run, task.EndOptions(end))
	})
}

func inOpenTask(ctx context.Context, o Options, work func(*enrolment.Enrolment) (task.Result, error)) (RunResult, error) {
	options, result := o.sparingIdle(), task.Result{Code: ExitNotClean}
	options.Outline = true
	err := task.WithOpen(ctx, options, enrolment.Wait{Patient: enrolment.Always}, func(e *enrolment.Enrolment) (err error) {
		result, err = work(e)
		return err
	})
	return RunResult(result), err
}
