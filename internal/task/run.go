package task

import (
	"context"
	"errors"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/handover"
	"github.com/scrub/scrub/internal/lifecycle"
	"github.com/scrub/scrub/internal/redact"
	"github.com/scrub/scrub/internal/scope"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/spawn"
)

// The exit codes that are not the task's own. They are those of timeout(1).
const (
	ExitTimeout  = 124
	ExitNotClean = 125
	exitNoExec   = 126
	exitNotFound = 127
)

// afterTime bounds everything that follows a task, which no signal cancels.
const afterTime = time.Hour

// RunOptions describes a task. Its Holder is this process, and its streams too.
type RunOptions struct {
	lifecycle.Ticket
	Command []string
	Dir     string   // where it starts; by default here, if the task user may be
	Inputs  []string // folders to hash into the receipt
	Env     []string // NAME to pass on this process's value, or NAME=VALUE
	Secrets []string // names of variables to pass on, and to revoke afterwards
	Carry   []string // NAME=PATH or NAME@VERSION=PATH
	Timeout time.Duration
	Confine bool
	NoWatch bool
	// Admitted, if set, hears of a gate that opened, before the task starts.
	Admitted func(gate *audit.Report)
}

// Result is how a run ended.
type Result struct {
	Code        int            // to exit with
	Interrupted bool           // Ctrl-C, or the like, killed the task
	Gate        *audit.Report  // may name another team's files
	Report      *audit.Report  // of the scrub after the task; nil if the gate stayed shut
	Receipt     *audit.Receipt // nil likewise
}

// run is one task in progress.
type run struct {
	RunOptions
	e       *enrolment.Enrolment
	ledger  lifecycle.Ledger
	scope   *scope.Scope
	store   handover.Store
	receipt *audit.Receipt
	env     []string
	tokens  map[string]string // by variable; in memory only
	carries []carry
	output  string
	ending  spawn.Ending
}

func newRun(e *enrolment.Enrolment, o RunOptions) (*run, error) {
	now, err := e.Scope()
	if err != nil {
		return nil, err
	}
	o.Holder = os.Getpid()
	r := &run{RunOptions: o, e: e, ledger: lifecycle.Of(e), scope: now, store: e.Handover()}
	return r, r.readOptions()
}

// Run gates, runs a command as the task user, ends all that it started,
// revokes its tokens, collects what it hands on, scrubs and proves. Once the
// task is open, only SIGKILL keeps the steps after it from happening. The
// result's Code is valid even with an error.
func Run(ctx context.Context, e *enrolment.Enrolment, o RunOptions) (Result, error) {
	result := Result{Code: ExitNotClean}
	r, err := newRun(e, o)
	if err != nil {
		return result, err
	}
	var passed bool
	if result.Gate, passed, err = r.ledger.Gate(ctx, r.Ticket, r.inputGuard()); err != nil || !passed {
		return result, err
	}
	if o.Admitted != nil {
		o.Admitted(result.Gate)
	}
	r.receipt = r.ledger.NewReceipt(audit.RunCommand)
	if err := r.gather(ctx); err != nil {
		return result, err
	}
	signals, release := spawn.CatchSignals()
	defer release()
	if err := ctx.Err(); err != nil {
		return result, err
	}
	if err := r.ledger.Open(r.Ticket, r.receipt, lifecycle.Duties{Output: r.output, Watched: !r.NoWatch, Secrets: r.Secrets}); err != nil {
		return result, err
	}
	code, failure := r.execute(ctx, signals)
	return r.finish(ctx, result, code, failure)
}

// finish takes an open task from its end to the proof.
func (r *run) finish(ctx context.Context, result Result, code int, failure error) (_ Result, err error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), afterTime)
	defer cancel()
	if err := r.handOver(ctx, code); err != nil {
		failure, code = errors.Join(failure, err), ExitNotClean
	}
	if result.Report, err = r.ledger.Scrub(ctx, lifecycle.ScrubOptions{Occasion: lifecycle.EndOfTask}); err != nil {
		return result, errors.Join(failure, err)
	}
	result.Report.Command = r.receipt.Command
	if result.Receipt, err = state.ReadReceipt(r.e.StateDir(), r.receipt.Run); err != nil {
		return result, errors.Join(failure, err)
	}
	if result.Report.Verdict() == audit.Clean || r.e.Observing() {
		result.Code = code
		result.Interrupted = r.ending.Signal == syscall.SIGINT && r.ending.Cancelled == syscall.SIGINT
	}
	return result, failure
}

// handOver does what is owed between a task and the scrub. Tokens come first,
// and each step is recorded as it ends.
func (r *run) handOver(ctx context.Context, code int) error {
	r.receipt.Exit = &code
	failure := errors.Join(r.revoke(ctx), r.ledger.Note(r.receipt))
	r.saveBundles(ctx)
	warnings, err := r.store.Collect(ctx, r.output, r.receipt)
	r.note(warnings...)
	if state.IsFull(err) {
		return errors.Join(failure, r.ledger.Note(r.receipt), r.ledger.LeaveOutputs(r.store))
	}
	if err := errors.Join(err, r.ledger.Note(r.receipt)); err != nil {
		return errors.Join(failure, err) // the scrub tries again, and leaves them until it works
	}
	if err := r.ledger.Collected(); err != nil {
		return errors.Join(failure, err)
	}
	_ = handover.Discard(ctx, r.output) // what is left of it is residue, and the scrub says so
	return failure
}

func (r *run) note(texts ...string) {
	for _, text := range texts {
		if text = redact.Name(text); !slices.Contains(r.receipt.Notes, text) {
			r.receipt.Notes = append(r.receipt.Notes, text)
		}
	}
}
