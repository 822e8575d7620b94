package task

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/layer"
	"github.com/scrub/scrub/internal/lifecycle"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/spawn"
)

const mostCommands = 1000 // in one receipt

// join returns a run for a task that begin has opened: the named one, or else the caller's.
func join(e *enrolment.Enrolment, name string, o RunOptions) (*run, lifecycle.Task, error) {
	ledger, open, err := lifecycle.Of(e).Find(name)
	if err != nil {
		return nil, open, err
	}
	o.Fresh, o.Confine = ledger.ViewFolder() != "", o.Confine || open.Confined
	r, err := newRun(e, o)
	if err != nil {
		return nil, open, err
	}
	r.ledger, r.joined, r.output = ledger, true, open.Output
	if r.receipt, err = r.taskReceipt(open.Run); err != nil || !r.Fresh {
		return r, open, err
	}
	plan, err := layer.Load(ledger.ViewFolder())
	if err != nil {
		return nil, open, fault.New("end the task with `scrub --verify`", "the task's view is gone: %w", err)
	}
	return r, open, r.useView(plan)
}

func (r *run) taskReceipt(run string) (*audit.Receipt, error) {
	receipt, err := state.ReadReceipt(r.e.StateDir(), run)
	if err == nil && receipt.Command != audit.BeginCommand {
		err = fault.New("open one with `scrub begin`", "run %s is a task of `scrub %s`, which ends it itself", run, receipt.Command)
	}
	return receipt, err
}

// Exec runs a command inside a task that Begin has opened, and leaves the task open. The
// result has no report, and its receipt is the task's with only this command's evidence.
func Exec(ctx context.Context, e *enrolment.Enrolment, name string, o RunOptions) (Result, error) {
	result := Result{Code: ExitNotClean}
	if len(o.Inputs)+len(o.Carry) > 0 {
		return result, fault.New("use `scrub run`", "a command inside an open task takes no inputs or bundles")
	}
	r, open, err := join(e, name, o)
	if err != nil {
		return result, err
	}
	defer func() { r.release() }()
	r.receipt.Evidence, r.receipt.Notes, r.receipt.Orphans, r.receipt.CutOff, r.receipt.Ceiling = audit.Evidence{}, nil, nil, "", ""
	r.receipt.Program, r.receipt.Confined, r.receipt.Commands, r.receipt.Secrets, r.othersJournal = r.Command[0], r.Confine, nil, nil, open.Watched
	if r.output == "" {
		if err := r.chooseOutput(); err != nil {
			return result, err
		}
	}
	signals, release := spawn.CatchSignals()
	defer release()
	if err := errors.Join(ctx.Err(), r.ledger.Starting(r.duties())); err != nil {
		return result, err
	}
	code, failure := r.execute(ctx, signals)
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), afterTime)
	defer cancel()
	r.receipt.Exit = &code
	stillLive := r.revoke(ctx)
	if err := r.comeBack(ctx); err != nil {
		return result, errors.Join(failure, err)
	}
	if now, err := r.ledger.Task(); err != nil || now.Run != open.Run {
		return result, errors.Join(failure, err, fault.New("end a task only once its commands have", "the task was scrubbed while this command ran"))
	}
	err = errors.Join(r.ledger.Revoked(open.Run, stillLive), r.noteIsolation())
	result.Patch, failure = r.takeEvidence(ctx, failure)
	if err := errors.Join(err, r.addToTask()); err != nil {
		return result, errors.Join(failure, err)
	}
	result.Code, result.Receipt, result.Interrupted = code, r.receipt, r.interrupted()
	return result, failure
}

// addToTask puts this command into the task's stored receipt, which others may have added to meanwhile.
func (r *run) addToTask() error {
	own := r.receipt
	task, err := r.taskReceipt(own.Run)
	if err != nil {
		return err
	}
	task.Add(own.Evidence)
	if len(task.Commands) < mostCommands {
		task.Commands = append(task.Commands, audit.Command{Program: own.Program, Confined: own.Confined, Exit: *own.Exit, CutOff: own.CutOff})
		task.Orphans, task.Secrets = append(task.Orphans, own.Orphans...), append(task.Secrets, own.Secrets...)
		task.Notes = slices.Compact(slices.Sorted(slices.Values(append(task.Notes, own.Notes...))))
	}
	task.Exit, task.CutOff, task.Ceiling = own.Exit, own.CutOff, cmp.Or(own.Ceiling, task.Ceiling)
	return r.ledger.Note(task)
}

// End takes the evidence of a task that Begin has opened, and scrubs after it. Of the
// options, only Diff, Collect and Dir count.
func End(ctx context.Context, e *enrolment.Enrolment, name string, o RunOptions) (Result, error) {
	result := Result{Code: ExitNotClean}
	r, open, err := join(e, name, RunOptions{Command: []string{"end"}, Dir: o.Dir, Diff: o.Diff, Collect: o.Collect})
	if err != nil {
		return result, err
	}
	var failure error
	r.joined = false // the diff is of the whole task
	if result.Patch, failure = r.takeEvidence(ctx, nil); r.Diff || len(r.Collect) > 0 {
		failure = errors.Join(failure, r.ledger.Note(r.receipt))
	}
	r.release()
	if result.Report, err = r.ledger.Scrub(ctx, lifecycle.ScrubOptions{Occasion: lifecycle.EndOfTask}); result.Report == nil {
		return result, errors.Join(failure, err)
	}
	result.Report.Run = open.Run
	receipt, unread := state.ReadReceipt(e.StateDir(), open.Run)
	if result.Receipt = receipt; result.Report.Verdict() == audit.Clean || e.Observing() {
		result.Code = 0
	}
	return result, errors.Join(failure, err, unread)
}
