package task

import (
	"context"
	"errors"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/handover"
	"github.com/scrub/scrub/internal/secrets"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/internal/sys/spawn"
	"github.com/scrub/scrub/scrub"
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
	BeginOptions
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
	Receipt     *state.Receipt // nil likewise
}

// run is one task in progress.
type run struct {
	RunOptions
	m       *scrub.Machine
	store   handover.Store
	receipt *state.Receipt
	env     []string
	tokens  map[string]string // by variable; in memory only
	carries []carry
	output  string
	ending  spawn.Ending
}

// Run gates, runs a command as the task user, ends all that it started,
// revokes its tokens, collects what it hands on, scrubs and proves. Once the
// task is open, only SIGKILL keeps the steps after it from happening. The
// result's Code is valid even with an error.
func Run(ctx context.Context, m *scrub.Machine, o RunOptions) (Result, error) {
	result := Result{Code: ExitNotClean}
	user, err := account.Lookup(m.User())
	if err != nil {
		return result, err
	}
	o.Holder = os.Getpid()
	r := &run{RunOptions: o, m: m, store: handover.Store{Dir: m.StateDir(), User: user, Policy: m.Policy()}}
	if err := r.readOptions(); err != nil {
		return result, err
	}
	var passed bool
	if result.Gate, passed, err = gate(ctx, m, o.BeginOptions, r.inputGuard()); err != nil || !passed {
		return result, err
	}
	if o.Admitted != nil {
		o.Admitted(result.Gate)
	}
	r.receipt = newReceipt(m, "run")
	if err := r.gather(ctx); err != nil {
		return result, err
	}
	signals, release := spawn.CatchSignals()
	defer release()
	if err := ctx.Err(); err != nil {
		return result, err
	}
	if err := open(m, o.BeginOptions, r.receipt, r.register); err != nil {
		return result, err
	}
	code, failure := r.execute(ctx, signals)

	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), afterTime)
	defer cancel()
	if err := r.settle(ctx, code); err != nil {
		failure, code = errors.Join(failure, err), ExitNotClean
	}
	if result.Report, err = End(ctx, m); err != nil {
		return result, errors.Join(failure, err)
	}
	result.Report.Command = "run"
	if result.Receipt, err = state.ReadReceipt(m.StateDir(), r.receipt.Run); err != nil {
		return result, errors.Join(failure, err)
	}
	if result.Report.Verdict() == audit.Clean || observing(m) {
		result.Code = code
		result.Interrupted = r.ending.Signal == syscall.SIGINT && r.ending.Cancelled == syscall.SIGINT
	}
	return result, failure
}

// register adds to the open task what the next scrub needs if this one dies.
func (r *run) register(t *state.Task) {
	t.Open.Output = r.output
	if !r.NoWatch {
		t.Open.Watcher = t.Open.Holder
	}
	for _, name := range r.Secrets {
		t.Tokens = append(t.Tokens, state.Token{Name: name, Run: r.receipt.Run})
	}
}

// settle does what is owed between a task and the scrub. Tokens come first,
// and each step is recorded as it ends.
func (r *run) settle(ctx context.Context, code int) error {
	dir := r.m.StateDir()
	r.receipt.Exit = &code
	failure := errors.Join(r.revoke(ctx), state.WriteReceipt(dir, r.receipt))
	r.saveBundles(ctx)
	warnings, err := r.store.Collect(ctx, r.output, r.receipt)
	r.note(warnings...)
	if err := errors.Join(err, state.WriteReceipt(dir, r.receipt)); err != nil {
		return errors.Join(failure, err) // the scrub tries again, and wipes nothing until it works
	}
	if err := state.UpdateTask(dir, func(t *state.Task) {
		if t.Open != nil {
			t.Open.Output, t.Open.Watcher = "", state.Holder{}
		}
	}); err != nil {
		return errors.Join(failure, err)
	}
	_ = handover.Discard(ctx, r.output) // what is left of it is residue, and the scrub says so
	return failure
}

func (r *run) note(texts ...string) {
	for _, text := range texts {
		if text = secrets.MaskName(text); !slices.Contains(r.receipt.Notes, text) {
			r.receipt.Notes = append(r.receipt.Notes, text)
		}
	}
}
