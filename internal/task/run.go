package task

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/lifecycle"
	"github.com/scrub/scrub/internal/snapshot"
	"github.com/scrub/scrub/internal/strategy"
	"github.com/scrub/scrub/internal/verdict"
	"github.com/scrub/scrub/rules"
)

// The exit codes that are not the task's own. They are those of timeout(1).
const (
	ExitTimeout  = 124
	ExitNotClean = 125
	ExitNoExec   = 126
	ExitNotFound = 127
)

// RunOptions describes a task. Its Holder is this process.
type RunOptions struct {
	lifecycle.Ticket
	Command []string
	Dir     string   // where it starts; by default here, if the task user may be
	Inputs  []string // folders to hash into the receipt
	Env     []string // NAME to pass on this process's value, or NAME=VALUE
	Secrets []string // names of variables to pass on, and to revoke afterwards
	Carry   []string // NAME=PATH or NAME@VERSION=PATH
	Timeout time.Duration
	As      string // an account of its view; it implies Confine, and for Run also Fresh
	Confine bool
	NoWatch bool

	Streams
	PassSignals bool // even though it has Streams

	Fresh        bool
	Disk         rules.Size    // that it may write, which implies Fresh
	From, Save   string        // snapshots, which imply it too
	Bounds       rules.Confine // hosts, hidden paths and ceilings, each of which implies Confine
	ObserveHosts bool
	Tripwires    []string
	Diff         bool
	Collect      []string
	Capture      bool
	// Admitted, if set, hears of a gate that opened, before the task starts.
	Admitted func(gate *audit.Report)
}

// Result is how a run ended.
type Result struct {
	Code        int            // to exit with
	Interrupted bool           // Ctrl-C, or the like, killed the task
	Started     bool           // the command ran, so the receipt's Exit is not one of scrub's
	TimedOut    bool           // its Timeout, or its ceiling on time, ended it
	Gate        *audit.Report  // may name another team's files
	Report      *audit.Report  // of the scrub after the task; nil if the gate stayed shut
	Receipt     *audit.Receipt // nil likewise
	Patch       []byte         // if Diff was asked for
}

// Run gates, runs a command as the task user, ends all that it started,
// revokes its tokens, collects what it hands on, scrubs and proves. Once the
// task is open, only SIGKILL keeps the steps after it from happening. The
// result's Code is valid even with an error.
func Run(ctx context.Context, e *enrolment.Enrolment, o RunOptions) (Result, error) {
	shut := Result{Code: ExitNotClean}
	c := lifecycle.Of(e)
	s := c.Choose(o.WantsView())
	cmd, err := newCommand(e, o, s.Isolates())
	if err := cmp.Or(err, checkSnapshots(e, o.Ticket, o.From, o.Save)); err != nil {
		return shut, err
	}
	gate, passed, err := c.Gate(ctx, lifecycle.GateOptions{Strategy: s, Confined: cmd.Confine, Ticket: &cmd.Ticket, Object: cmd.inputGuard()})
	shut.Gate = gate
	if err != nil || !passed {
		return shut, err
	}
	verdict.WarnAnyone(gate, cmd.forewarn(s)...)
	if err := cmd.gather(ctx); err != nil {
		return shut, err
	}
	from, err := snapshot.Find(e, o.From, o.Labels())
	if err != nil {
		return shut, err
	}
	t, err := open(ctx, c, s, strategy.Spec{ReadOnly: cmd.Inputs, Accounts: cmd.As != "", Disk: int64(o.Disk), From: from, MaySave: o.Save != ""}, cmd.Confine)
	if err != nil {
		return shut, err
	}
	signals, release := cmd.catchSignals()
	defer release()
	cmd.Step = strings.Join(cmd.Command, "\x00")
	err = cmp.Or(ctx.Err(), cmd.attach(t))
	if err == nil && t.entry.Isolated() { // or a gate of this process would take it for one that is over
		err = cmd.claim()
		defer cmd.unclaim()
	}
	if err == nil {
		err = t.admit(ctx, cmd.Ticket, cmd.soleReceipt(audit.RunCommand))
	}
	if err != nil {
		cmd.unclaim()
		return shut, errors.Join(err, t.space.Abandon(context.WithoutCancel(ctx)))
	}
	gate.Warm = t.warm
	t.warnIfStale(gate)
	if o.Admitted != nil {
		o.Admitted(gate)
	}
	code, failure := cmd.execute(ctx, signals)
	result, err := cmd.closeTask(ctx, audit.RunCommand, code)
	result.Gate = gate
	return result, errors.Join(failure, err)
}

// soleReceipt starts the receipt of a task that has this command and no other.
func (r *command) soleReceipt(opener string) *audit.Receipt {
	receipt := r.task.Log.NewReceipt(opener)
	receipt.Program, receipt.Confined, receipt.Inputs = r.Command[0], r.Confine, r.receipt.Inputs
	receipt.Carried, receipt.As = r.receipt.Carried, r.As
	return receipt
}

// closeTask takes a task from the end of its only command to the proof.
func (r *command) closeTask(ctx context.Context, opener string, code int) (Result, error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), afterTime)
	defer cancel()
	if err := r.conclude(ctx, code); err != nil {
		return Result{Code: ExitNotClean}, err
	}
	r.unclaim()
	patch, failure := r.handOver(ctx)
	failure = errors.Join(failure, r.task.Ledger.WatchedBy(r.receipt.Run, 0), r.task.collect(ctx, r.store))
	if failure != nil {
		code = ExitNotClean
	}
	if !r.announces {
		r.task.noteResult(code, r.receipt.CutOff != "")
	}
	r.task.saveAs(r.Save, code != 0 || r.receipt.CutOff != "")
	result, err := r.task.close(ctx, code)
	result.Patch, result.Started, result.TimedOut = patch, r.started(), r.timedOut()
	if err != nil {
		return result, errors.Join(failure, err)
	}
	result.Report.Command = opener
	result.Interrupted = result.Code == code && r.interrupted()
	r.pointOutHome(result.Report)
	return result, failure
}

// forewarn says, before the task starts, what will not be as its caller may expect.
func (r *command) forewarn(s strategy.Strategy) []string {
	return append(r.unusedTable(), s.Shortfalls()...)
}

// pointOutHome tells someone who runs tasks under their own account what went from their home.
func (r *command) pointOutHome(report *audit.Report) {
	if !r.store.User.IsCaller() || r.isolated || r.e.User.UID == 0 {
		return
	}
	var gone []string
	for _, f := range report.Findings {
		inHome := f.Surface == audit.File && f.Kind == rules.Home
		if inHome && !f.Remains() && f.Within == "" {
			gone = append(gone, f.Name)
		}
	}
	if len(gone) > 0 {
		verdict.Warn(report, fmt.Sprintf("%d changes in your home were undone, such as %s, whether or not the task made them; `scrub init --only FOLDER` enrols one folder", len(gone), gone[0]))
	}
}
