package task

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/handover"
	"github.com/scrub/scrub/internal/layer"
	"github.com/scrub/scrub/internal/lifecycle"
	"github.com/scrub/scrub/internal/redact"
	"github.com/scrub/scrub/internal/scope"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/spawn"
	"github.com/scrub/scrub/internal/verdict"
	"github.com/scrub/scrub/rules"
	"github.com/scrub/scrub/watch"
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

	Fresh        bool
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
	Gate        *audit.Report  // may name another team's files
	Report      *audit.Report  // of the scrub after the task; nil if the gate stayed shut
	Receipt     *audit.Receipt // nil likewise
	Patch       []byte         // if Diff was asked for
}

// run is one task in progress.
type run struct {
	RunOptions
	e           *enrolment.Enrolment
	ledger      lifecycle.Ledger
	scope       *scope.Scope
	store       handover.Store
	receipt     *audit.Receipt
	env         []string
	tokens      map[string]string // by variable; in memory only
	carries     []handover.Carry
	output      string // as the task names it
	implicitDir bool
	limits      rules.Confine
	hidden      []string

	plan          *layer.Plan                 // nil unless it is fresh
	release       func()                      // gives up the claim on the view
	joined        bool                        // it is one command of a task that begin has opened
	othersJournal bool                        // whose watcher keeps the journal
	comeBack      func(context.Context) error // takes the lock again, if it was given up
	recorder      atomic.Pointer[func(watch.Event)]

	ending               spawn.Ending
	seen                 sighting
	captured, captureCut string // the folder of its streams, and why they are not whole
}

func newRun(e *enrolment.Enrolment, o RunOptions) (*run, error) {
	now, err := e.Scope()
	if err != nil {
		return nil, err
	}
	o.Holder = os.Getpid()
	r := &run{RunOptions: o, e: e, ledger: lifecycle.Of(e), scope: now, store: e.Handover()}
	r.release, r.comeBack = func() {}, func(context.Context) error { return nil }
	return r, r.readOptions()
}

func (r *run) duties() lifecycle.Duties {
	lasting := func(name string) bool { return slices.Contains(r.e.Policy.Task.LastingSecrets, name) }
	return lifecycle.Duties{Output: r.outputFolder(), Watched: !r.NoWatch, Secrets: slices.DeleteFunc(slices.Clone(r.Secrets), lasting), Confined: r.Fresh && r.Confine}
}

// forewarn says, before the task starts, what will not be as its caller may expect.
func (r *run) forewarn() []string {
	warnings := r.unusedTable()
	if r.Fresh {
		warnings = append(warnings, viewWarnings(r.e, r.Confine)...)
	}
	if r.e.RecordsLeak() && len(r.e.Policy.Ship) == 0 && (r.e.Policy.WholeSystem || r.Capture || len(r.Collect) > 0) {
		warnings = append(warnings, "this task's outputs will be dropped, since "+r.e.Distrust()+"; a [[ship]] entry would save them")
	}
	return warnings
}

func (r *run) interrupted() bool {
	return r.ending.Signal == syscall.SIGINT && r.ending.Cancelled == syscall.SIGINT
}

// Run gates, runs a command as the task user, ends all that it started,
// revokes its tokens, collects what it hands on, scrubs and proves. Once the
// task is open, only SIGKILL keeps the steps after it from happening. The
// result's Code is valid even with an error.
func Run(ctx context.Context, e *enrolment.Enrolment, o RunOptions) (Result, error) {
	result := Result{Code: ExitNotClean}
	o.Fresh = o.Fresh || e.Policy.Task.Fresh
	r, err := newRun(e, o)
	if err != nil {
		return result, err
	}
	var passed bool
	if result.Gate, passed, err = r.ledger.Gate(ctx, r.Ticket, lifecycle.GateOptions{Fresh: r.Fresh, Confined: r.Confine, Object: r.inputGuard()}); err != nil || !passed {
		return result, err
	}
	defer func() { r.release() }()
	if verdict.WarnAnyone(result.Gate, r.forewarn()...); o.Admitted != nil {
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
	if err := r.ledger.Open(r.Ticket, r.receipt, r.duties()); err != nil {
		return result, err
	}
	code, failure := r.execute(ctx, signals)
	return r.finish(ctx, result, code, failure)
}

// finish takes an open task from its end to the proof.
func (r *run) finish(ctx context.Context, result Result, code int, failure error) (_ Result, err error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), afterTime)
	defer cancel()
	r.receipt.Exit = new(code)
	stillLive := r.revoke(ctx)
	if err := r.comeBack(ctx); err != nil {
		return result, errors.Join(failure, err)
	}
	if result.Patch, err = r.handOver(ctx, stillLive); err != nil {
		failure, code = errors.Join(failure, err), ExitNotClean
	}
	r.release()
	if result.Report, err = r.ledger.Scrub(ctx, lifecycle.ScrubOptions{Occasion: lifecycle.EndOfTask}); err != nil {
		return result, errors.Join(failure, err)
	}
	result.Report.Command = r.receipt.Command
	r.pointOutHome(result.Report)
	if result.Receipt, err = state.ReadReceipt(r.e.StateDir(), r.receipt.Run); err != nil {
		return result, errors.Join(failure, err)
	}
	if result.Report.Verdict() == audit.Clean || r.e.Observing() {
		result.Code = code
		result.Interrupted = r.interrupted()
	}
	return result, failure
}

// pointOutHome tells someone who runs tasks under their own account what went from their home.
func (r *run) pointOutHome(report *audit.Report) {
	if !r.store.User.IsCaller() || r.Fresh || r.e.User.UID == 0 {
		return
	}
	var gone []string
	for _, f := range report.Findings {
		if f.Surface == audit.File && !f.Remains() && f.Kind == rules.Home && f.Within == "" {
			gone = append(gone, f.Name)
		}
	}
	if len(gone) > 0 {
		verdict.Warn(report, fmt.Sprintf("%d changes in your home were undone, such as %s, whether or not the task made them; `scrub init --only FOLDER` enrols one folder", len(gone), gone[0]))
	}
}

// handOver does what is owed between a task and the scrub, and returns the patch. Each
// step is recorded as it ends.
func (r *run) handOver(ctx context.Context, stillLive map[string]string) ([]byte, error) {
	patch, failure := r.takeEvidence(ctx, errors.Join(r.ledger.Revoked(r.receipt.Run, stillLive), r.noteIsolation(), r.ledger.Note(r.receipt)))
	return patch, r.collectOutputs(ctx, failure)
}

func (r *run) collectOutputs(ctx context.Context, failure error) error {
	warnings, err := r.store.Collect(ctx, r.outputFolder(), r.receipt)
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
	if r.plan == nil {
		_ = handover.Discard(ctx, r.output) // what is left of it is residue, and the scrub says so
	}
	return failure
}

func (r *run) note(texts ...string) {
	for _, text := range texts {
		if text = redact.Name(text); !slices.Contains(r.receipt.Notes, text) {
			r.receipt.Notes = append(r.receipt.Notes, text)
		}
	}
}
