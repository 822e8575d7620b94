package task

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/ledger"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/system"
)

// Exec runs a command inside a task that Begin has opened, and leaves the task open. The
// result has no report, and its receipt is the task's with only this command's evidence.
func Exec(ctx context.Context, e *enrolment.Enrolment, run string, o RunOptions) (Result, error) {
	undone := Result{Code: ExitNotClean}
	if len(o.Inputs)+len(o.Carry) > 0 {
		return undone, fault.New("use `scrub run`", "a command inside an open task takes no inputs or bundles")
	}
	if o.From+o.Save != "" {
		return undone, fault.New("give them to `scrub begin` and `scrub end`", "a snapshot is of a whole task, not of one command")
	}
	t, err := join(e, run)
	if err != nil {
		return undone, err
	}
	if t.entry.Phase != ledger.Active && t.entry.Isolated() {
		return undone, fault.New("end it again with `scrub end`, if no other scrub is at that", "run %s is being ended", t.entry.Run)
	}
	if o.As != "" && !t.entry.Confined && !o.isTaskUser(e.User) {
		return undone, fault.New("open it with `scrub begin --fresh --confine`", "a command can be %s only in a task that is fresh, and confined as a whole", o.As)
	}
	o.Confine = o.Confine || t.entry.Confined
	cmd, err := newCommand(e, o, t.entry.Isolated())
	if err != nil {
		return undone, err
	}
	if stored, err := state.ReadReceipt(e.StateDir(), t.entry.Run); err == nil { // the scrub says if it is lost
		cmd.receipt = stored
	}
	cmd.receipt.Program, cmd.receipt.Confined, cmd.joined = cmd.Command[0], cmd.Confine, true
	cmd.receipt.As = cmd.As
	if err := cmd.checkTraceable(); err != nil {
		return undone, err
	}
	if err := cmp.Or(ctx.Err(), cmd.attach(t), system.SpareOutput(ctx, e)); err != nil {
		return undone, err
	}
	if err := cmd.claim(); err != nil {
		return undone, err
	}
	defer cmd.unclaim()
	signals, stopCatching := cmd.catchSignals()
	defer stopCatching()
	code, failure := cmd.execute(ctx, signals)
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), afterTime)
	defer cancel()
	if err := cmd.conclude(ctx, code); err != nil {
		return undone, errors.Join(failure, err)
	}
	if record, err := t.Ledger.Read(); err != nil || record.Task(t.entry.Run) == nil {
		err = errors.Join(err, t.Ledger.Finished(t.entry.Run, ledger.Outcome{Number: cmd.number, StillLive: cmd.stillLive}))
		return undone, errors.Join(failure, err, fault.New("end a task only once its commands have", "the task was scrubbed while this command ran"))
	}
	patch, err := cmd.handOver(ctx)
	cmd.unclaim()
	if mishandled := cmd.mishandled(); mishandled != nil && code == 0 && !e.Observing() {
		code, err = ExitNotClean, errors.Join(err, mishandled)
	} else if mishandled != nil {
		cmd.note(strings.Split(mishandled.Error(), "\n")...)
	}
	cmd.receipt.Incomplete = t.Log.Lacks(&t.entry)
	result := Result{Code: code, Interrupted: cmd.interrupted(), Receipt: cmd.receipt, Patch: patch}
	result.Started, result.TimedOut = cmd.started(), cmd.timedOut()
	return result, errors.Join(failure, err)
}

// EndOptions say what evidence to take of a task as it ends.
type EndOptions struct {
	Dir     string // chooses the workspace, and is where relative globs start
	Diff    bool   // from the baseline
	Collect []string
	Exit    *int   // the task's own code; without it, it has succeeded if it had commands and they all have
	Save    string // a name for a snapshot of its view, which only an Exit other than 0 withholds
}

// End takes the evidence of a task that Begin has opened, and closes it.
func End(ctx context.Context, e *enrolment.Enrolment, run string, o EndOptions) (Result, error) {
	undone := Result{Code: ExitNotClean}
	t, err := join(e, run)
	if err != nil {
		return undone, err
	}
	wanted, err := newEvidence(e, RunOptions{Dir: o.Dir, Diff: o.Diff, Collect: o.Collect})
	if err := cmp.Or(err, t.checkSave(o.Save)); err != nil {
		return undone, err
	}
	entry, err := t.EndCommands(ctx, &t.entry)
	if err != nil {
		return undone, err
	}
	t.entry = *entry
	var patch []byte
	var failure error
	if o.Diff || len(o.Collect) > 0 {
		patch, failure = wanted.takeAtEnd(ctx, t)
	}
	if code := cmp.Or(o.Exit, firstFailure(t.Log.Receipt(&t.entry))); code != nil {
		t.noteResult(*code, false)
	}
	t.saveAs(o.Save, o.Exit != nil && *o.Exit != 0)
	result, err := t.close(ctx, 0)
	result.Patch = patch
	if result.Report != nil {
		result.Report.Run = t.entry.Run
	}
	return result, errors.Join(failure, err)
}

// firstFailure returns the code of the first command that failed, or else of the last, or nil for none.
func firstFailure(r *audit.Receipt) *int {
	for _, c := range r.Commands {
		if c.Exit != 0 {
			return &c.Exit
		}
	}
	return r.Exit
}
