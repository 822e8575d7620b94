package task

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/filework"
	"github.com/scrub/scrub/internal/handover"
	"github.com/scrub/scrub/internal/ledger"
	"github.com/scrub/scrub/internal/redact"
	"github.com/scrub/scrub/internal/runlog"
	"github.com/scrub/scrub/internal/sandbox"
	"github.com/scrub/scrub/internal/scope"
	"github.com/scrub/scrub/internal/strategy"
	"github.com/scrub/scrub/internal/sys/spawn"
	"github.com/scrub/scrub/internal/warm"
	"github.com/scrub/scrub/rules"
)

const notStarted = "it did not start"

// command is one program that a task runs, from its options to its place in the record.
type command struct {
	RunOptions
	e        *enrolment.Enrolment
	scope    *scope.Scope
	store    handover.Store
	isolated bool // its task is
	joined   bool // it is one of any number, in a task that Begin has opened
	// announces says that it is a CI runner, whose exit code is not its job's.
	announces bool

	// What the options come to.
	env         []string
	tokens      map[string]string // by variable
	dummies     map[string]string // that the command gets in place of some
	carries     []handover.Carry
	implicitDir bool
	limits      rules.Confine
	hidden      []string

	task   *task
	output strategy.Output
	letGo  func()                 // of its claim, while it has one
	number int                    // in the task, once it is on the record
	run    atomic.Pointer[string] // likewise, for the goroutines that see what it does

	receipt              *audit.Receipt // of this command alone
	ending               spawn.Ending
	cutOff               string // why it was killed, where its ending cannot say
	failure              error  // of scrub's, while it ran
	seen                 sighting
	stillLive            []ledger.Token // that could not be revoked
	masked               []string       // the variables whose values were kept out of its captured streams
	captured, captureCut string         // the folder of its streams, and why they are not whole
}

// newEvidence returns a command that is only fit to take the evidence that the options ask for.
func newEvidence(e *enrolment.Enrolment, o RunOptions) (*command, error) {
	now, err := e.Scope()
	if err != nil {
		return nil, err
	}
	o.Holder = os.Getpid()
	r := &command{RunOptions: o, e: e, scope: now, store: e.Handover(), receipt: &audit.Receipt{}}
	if err := r.readDir(); err != nil {
		return nil, err
	}
	return r, r.readEvidence()
}

// newCommand refuses whatever can be refused before the gate changes anything.
func newCommand(e *enrolment.Enrolment, o RunOptions, isolated bool) (*command, error) {
	r, err := newEvidence(e, o)
	if err != nil {
		return nil, err
	}
	r.isolated = isolated
	return r, r.readOptions()
}

// attach makes this a command of a task.
func (r *command) attach(t *task) (err error) {
	r.task = t
	if r.implicitDir && !t.space.Shows(r.Dir) {
		r.Dir = r.workspace()
	}
	r.output, err = t.space.Output()
	return err
}

// claim says that the command is running in its task, until unclaim.
func (r *command) claim() (err error) {
	r.letGo, err = r.task.entry.Claim(r.e.Store)
	return err
}

func (r *command) unclaim() {
	if r.letGo != nil {
		r.letGo()
		r.letGo = nil
	}
}

// execute puts the command on its task's record, and runs it. It returns the exit code, and
// an error if the command did not start.
func (r *command) execute(ctx context.Context, signals <-chan os.Signal) (code int, err error) {
	if err := r.enlist(); err != nil {
		return r.neverRan(err)
	}
	if err := r.startInit(); err != nil {
		return r.neverRan(err)
	}
	cmd, bounds, err := r.prepare(ctx)
	if err != nil {
		return r.neverRan(err)
	}
	endStreams, err := r.connect(ctx, cmd)
	if err != nil {
		return r.neverRan(err)
	}
	defer func() { code, err = endStreams(code, err) }()
	endCapture, err := r.capture(cmd)
	if err != nil {
		return r.neverRan(fault.New("make room in "+r.e.StateDir(), "cannot capture the task's output: %w", err))
	}
	defer endCapture()
	if !r.joined { // Begin has seen to that
		err = r.task.attend(ctx)
	}
	if err != nil {
		return r.neverRan(err)
	}
	r.keepJournal(ctx)
	if r.joined || r.task.entry.Confined { // other commands may take the lock meanwhile
		r.e.Store.Unlock()
	}
	if err := ctx.Err(); err != nil {
		return r.neverRan(err)
	}
	if err := r.supervise(cmd, bounds, r.supervision(ctx, signals)); err != nil {
		return r.neverRan(err)
	}
	if r.ending.Withdrawn {
		r.cutOff, r.failure = "its caller cancelled it", context.Cause(ctx)
	}
	code = r.noteEnding()
	if r.failure != nil {
		return ExitNotClean, r.failure
	}
	return code, nil
}

// neverRan gives the code with which a shell would fail.
func (r *command) neverRan(why error) (int, error) {
	r.receipt.CutOff = notStarted
	switch {
	case errors.Is(why, sandbox.ErrNotFound):
		return ExitNotFound, why
	case errors.Is(why, sandbox.ErrNoExec):
		return ExitNoExec, why
	}
	return ExitNotClean, why
}

// enlist records that the command is starting, and what the next scrub owes it if this one dies.
func (r *command) enlist() (err error) {
	t := r.task
	r.receipt.Run, r.receipt.Labels = t.entry.Run, t.entry.Labels
	start := runlog.Event{Number: t.entry.Commands + 1, Start: &runlog.Start{Program: r.Command[0], Confined: r.Confine, As: r.As}}
	start.Unobserved = r.unobserved()
	r.receipt.Unobserved = start.Unobserved
	r.store.Needles, err = t.Log.AddNeedles(t.entry.Run, r.tokens)
	if err == nil {
		err = t.Log.Starting(t.entry.Run, start)
	}
	if err != nil {
		return fault.New("make room in "+r.e.StateDir(), "cannot record the command, so it was not run: %w", err)
	}
	r.run.Store(&t.entry.Run)
	warm.Resume(r.e, t.entry.Run).Shun(r.tokens)
	t.space.Shun(r.tokens)
	for _, short := range r.untraceable() {
		r.note(short + ", so outputs, kept paths, shipped logs and held files may have it unnoticed")
	}
	owed := ledger.Command{Output: r.output.Outside, Tokens: r.owedTokens(), Confined: r.Confine}
	r.number, err = t.Ledger.Starting(t.entry.Run, owed)
	return err
}

// record adds an event to the task's, once the command is on them. Any goroutine may call it.
func (r *command) record(e runlog.Event) {
	if run := r.run.Load(); run != nil {
		e.Number = r.number
		r.task.Log.Add(*run, e)
	}
}

// prepare hands the command its files, and readies it to run in its task's space.
func (r *command) prepare(ctx context.Context) (*exec.Cmd, sandbox.Bounds, error) {
	bounds := sandbox.Bounds{User: r.e.User, OutputDir: r.output.Inside, ReadOnly: r.Inputs, Limits: r.limits, MustHide: r.hidden, Unconfined: !r.Confine, As: r.As}
	if _, err := r.work(ctx, filework.Order{Restore: r.carries, Snapshot: r.Diff && r.joined}); err != nil {
		return nil, bounds, err
	}
	env := append(slices.Clip(r.env), "PWD="+r.Dir, "SCRUB_OUTPUT="+r.output.Inside)
	if r.receipt.Run != "" {
		env = append(env, "SCRUB_RUN="+r.receipt.Run)
	}
	if len(r.Inputs) > 0 {
		env = append(env, "SCRUB_INPUT="+strings.Join(r.Inputs, ":"))
	}
	cmd := &exec.Cmd{
		Path: r.Command[0], Args: r.Command, Env: env, Dir: r.Dir, Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr,
		SysProcAttr: &syscall.SysProcAttr{Credential: spawn.Credential(r.e.User)},
	}
	err := r.task.space.Enter(cmd, &bounds)
	return cmd, bounds, err
}

// keepJournal makes a failure a note. A task's only command tells `scrub watch` to follow it.
func (r *command) keepJournal(ctx context.Context) {
	if r.NoWatch {
		return
	}
	err := r.task.journal(ctx, r.Confine)
	if err != nil {
		r.note("this task has no journal: " + err.Error())
	} else if !r.joined {
		_ = r.task.Ledger.WatchedBy(r.receipt.Run, os.Getpid()) // `scrub watch` then finds the lock taken
	}
}

// noteEnding puts how the task ended into its receipt, and returns its exit code.
func (r *command) noteEnding() (code int) {
	end := r.ending
	r.store.StillWriting = end.Writing
	r.receipt.Orphans, r.receipt.Ceiling, code = end.Orphans, end.Ceiling, end.Code
	switch {
	case r.cutOff != "":
		r.receipt.CutOff = r.cutOff
	case end.TimedOut:
		r.receipt.CutOff, code = fmt.Sprintf("it ran out of time after %s", r.Timeout), ExitTimeout
	case end.Ceiling == sandbox.CeilingTime:
		r.receipt.CutOff, code = "it reached the time ceiling", ExitTimeout
	case end.Ceiling != "":
		r.receipt.CutOff = "it reached the " + end.Ceiling + " ceiling"
	case end.Signal != 0:
		r.receipt.CutOff = "it was killed by " + unix.SignalName(end.Signal)
	case end.Cancelled != 0:
		r.receipt.CutOff = "it was told to stop by " + unix.SignalName(end.Cancelled)
	case end.Unstoppable:
		r.receipt.CutOff = "some of its processes could not be ended"
	}
	return code
}

func (r *command) started() bool { return r.receipt.CutOff != notStarted }

func (r *command) timedOut() bool {
	return r.ending.TimedOut || r.ending.Ceiling == sandbox.CeilingTime
}

func (r *command) interrupted() bool {
	return r.ending.Signal == syscall.SIGINT && r.ending.Cancelled == syscall.SIGINT
}

// conclude records how the command ended, revokes its tokens, and takes the lock again if
// it was given up. The first two wait for nobody.
func (r *command) conclude(ctx context.Context, code int) error {
	r.receipt.Exit = &code
	r.note(r.task.supervisor.Stop()...)
	r.noteSighting()
	own := r.receipt
	end := runlog.Event{End: &runlog.End{Exit: code, CutOff: own.CutOff, Ceiling: own.Ceiling, Totals: len(own.Connections) > 0}, Orphans: own.Orphans}
	end.Tripwires, end.Unobserved = own.Tripwires, own.Unobserved
	r.record(end)
	if end.End.Totals {
		r.record(runlog.Event{Evidence: audit.Evidence{Connections: own.Connections}})
	}
	if len(own.Brokered) > 0 {
		r.record(runlog.Event{Evidence: audit.Evidence{Brokered: own.Brokered}})
	}
	r.stillLive = r.revoke(ctx)
	if len(own.Secrets) > 0 {
		r.record(runlog.Event{Secrets: own.Secrets})
	}
	if r.e.Store.Locked() {
		return nil
	}
	return r.e.Lock(ctx, enrolment.Wait{Patient: enrolment.Always})
}

// handOver settles the command's part of the task record, takes its evidence, and returns
// the patch, if one was asked for.
func (r *command) handOver(ctx context.Context) ([]byte, error) {
	started := r.started()
	outcome := ledger.Outcome{Number: r.number, Confined: r.Confine, StillLive: r.stillLive, Objects: r.seen.Objects}
	if started || len(r.seen.Tables) > 0 {
		outcome.Isolation = r.task.space.Isolation(r.seen.Testimony, r.Confine || !started)
	}
	var failure error
	if r.number > 0 {
		failure = r.task.Ledger.Finished(r.receipt.Run, outcome)
	}
	if r.isolated && !started {
		r.record(runlog.Event{Notes: r.receipt.Notes})
		return nil, failure
	}
	patch, err := r.takeEvidence(ctx)
	return patch, errors.Join(failure, err)
}

func (r *command) note(texts ...string) {
	for _, text := range texts {
		text = redact.Name(text)
		if !slices.Contains(r.receipt.Notes, text) {
			r.receipt.Notes = append(r.receipt.Notes, text)
		}
	}
}
