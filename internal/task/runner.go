package task

import (
	"cmp"
	"context"
	"errors"
	"os"
	"syscall"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/lifecycle"
	"github.com/scrub/scrub/internal/runlog"
	"github.com/scrub/scrub/internal/scope"
	"github.com/scrub/scrub/internal/strategy"
	"github.com/scrub/scrub/internal/sys/spawn"
)

// RunnerOptions describe a runner that takes at most one job, and then ends.
type RunnerOptions struct {
	RunOptions
	// Announces says that its job will ask to be admitted. Otherwise the process is the job.
	Announces      bool
	Stdout, Stderr *os.File                     // in place of this process's, if set
	Patience       func(code int) time.Duration // see spawn.Supervision
}

// RunnerProcess is Run for a command that starts before its task is known: the task is opened
// for the runner, and comes onto the record with the runner's job. One goroutine may use it,
// and until Ended the caller must start no other process.
type RunnerProcess struct {
	cmd      *command
	warnings []string
	signals  chan os.Signal
	ended    chan struct{}
	failure  error
	waited   bool // for its job, in place, so that the machine may have changed since the gate
}

// CheckRunner refuses whatever StartRunner could refuse on any machine.
func CheckRunner(e *enrolment.Enrolment, o RunOptions) error {
	s := lifecycle.Of(e).Choose(o.Fresh)
	_, err := newCommand(e, o, s.Isolates())
	return cmp.Or(err, s.Check())
}

// StartRunner starts a runner as the task user, in a session of its own, on a machine that
// has just passed the gate.
func StartRunner(ctx context.Context, c *lifecycle.Controller, s strategy.Strategy, o RunnerOptions) (*RunnerProcess, error) {
	cmd, err := newCommand(c.Enrolment, o.RunOptions, s.Isolates())
	if err != nil {
		return nil, err
	}
	t, err := open(ctx, c, s, strategy.Spec{}, false)
	if err != nil {
		return nil, err
	}
	p := &RunnerProcess{cmd: cmd, warnings: cmd.forewarn(s), signals: make(chan os.Signal, 16), ended: make(chan struct{})}
	if err := p.start(ctx, t, o); err != nil {
		cmd.unclaim()
		t.supervisor.Stop()
		if p.Admitted() { // the next gate closes it
			return nil, err
		}
		return nil, errors.Join(err, t.space.Abandon(ctx))
	}
	return p, nil
}

func (p *RunnerProcess) start(ctx context.Context, t *task, o RunnerOptions) error {
	if err := p.cmd.attach(t); err != nil {
		return err
	}
	if t.entry.Isolated() { // or its space, which has no task yet, would pass for a stray
		if err := p.cmd.claim(); err != nil {
			return err
		}
	}
	program, bounds, err := p.cmd.prepare(ctx)
	if err != nil {
		return err
	}
	p.waited, p.cmd.announces = o.Announces && !t.entry.Isolated(), o.Announces
	if !o.Announces {
		if _, err := p.Admit(ctx, o.Ticket, scope.Job{}); err != nil { // the gate has seen these labels
			return err
		}
		program.Env = append(program.Env, "SCRUB_RUN="+t.entry.Run)
	}
	if err := t.attend(ctx); err != nil {
		return err
	}
	program.SysProcAttr.Setsid = true
	program.Stdout, program.Stderr = cmp.Or(o.Stdout, os.Stdout), cmp.Or(o.Stderr, os.Stderr)
	go func() {
		defer close(p.ended)
		p.failure = p.cmd.supervise(program, bounds, spawn.Supervision{Signals: p.signals, Patience: o.Patience})
	}()
	return nil
}

// Warnings says how the runner's space falls short of the usual.
func (p *RunnerProcess) Warnings() []string { return p.warnings }

// Admit puts the task on the record for the runner's job, or says why the machine has retired instead.
// needs are those of the runner as it is now.
func (p *RunnerProcess) Admit(ctx context.Context, ticket lifecycle.Ticket, needs scope.Job) (refusal string, err error) {
	t := p.cmd.task
	refusal, notes, err := t.Admit(ticket)
	if refusal != "" || err != nil {
		return refusal, err
	}
	if p.waited {
		warnings, err := t.CatchUp(ctx, needs)
		if err != nil {
			return "", err
		}
		notes = append(notes, warnings...)
	}
	ticket.Holder = os.Getpid()
	p.cmd.note(notes...)
	if err := t.admit(ctx, ticket, p.cmd.soleReceipt(audit.ServeCommand)); err != nil {
		return "", err
	}
	if err := p.cmd.enlist(); err != nil {
		return "", err
	}
	p.cmd.keepJournal(ctx)
	return "", nil
}

// Warm says which warm folders its job began with. It is nil if the policy has none.
func (p *RunnerProcess) Warm() *audit.Warm { return p.cmd.task.warm }

// NoteResult records how its job has ended, by the runner's account. Call it before Finish.
func (p *RunnerProcess) NoteResult(result audit.JobResult) {
	p.cmd.record(runlog.Event{Result: result})
}

// Admitted reports whether the runner has had its job.
func (p *RunnerProcess) Admitted() bool { return p.cmd.task.entry.Run != "" }

// Outdated reports whether a job would find the system as it no longer is.
func (p *RunnerProcess) Outdated() bool { return p.cmd.task.space.Outdated() }

// Signal signals the runner's first process. When that ends, all the others are killed.
func (p *RunnerProcess) Signal(sig syscall.Signal) {
	select {
	case p.signals <- sig:
	case <-p.ended:
	}
}

// Ended is closed once the runner, and all that it started, have ended.
func (p *RunnerProcess) Ended() <-chan struct{} { return p.ended }

// Ending waits for the end, and says how that came. The error means that it never started.
func (p *RunnerProcess) Ending() (spawn.Ending, error) {
	<-p.ended
	return p.cmd.ending, p.failure
}

// Finish does all that Run does after a command. For a runner that had no job it leaves the
// scrub to the next gate, and the result is empty. cutOff says why the job was stopped, if it was.
func (p *RunnerProcess) Finish(ctx context.Context, cutOff string) (Result, error) {
	r := p.cmd
	<-p.ended
	r.unclaim()
	if !p.Admitted() {
		r.task.supervisor.Stop()
		return Result{}, r.task.space.Abandon(context.WithoutCancel(ctx))
	}
	if p.failure != nil {
		code, _ := r.neverRan(p.failure) // Ending has told the caller
		return r.closeTask(ctx, audit.ServeCommand, code)
	}
	r.ending.Cancelled = 0 // a runner that was asked to take no more jobs has finished its own
	code := r.noteEnding()
	r.receipt.CutOff = cmp.Or(cutOff, r.receipt.CutOff)
	return r.closeTask(ctx, audit.ServeCommand, code)
}
