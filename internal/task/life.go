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
	"github.com/scrub/scrub/internal/handover"
	"github.com/scrub/scrub/internal/lifecycle"
	"github.com/scrub/scrub/internal/sys/spawn"
)

// LifeOptions describe a runner that takes at most one job, and then ends.
type LifeOptions struct {
	RunOptions
	// Announces says that its job will ask to be admitted. Otherwise the life is the job.
	Announces bool
	Files     []*os.File                   // its descriptors from 3 on
	Patience  func(code int) time.Duration // see spawn.Supervision
}

// Life is Run in steps, for a runner on a machine that has just passed the gate. One
// goroutine may use it, and until Ended the caller must start no other process.
type Life struct {
	r        *run
	signals  chan os.Signal
	ended    chan struct{}
	code     int
	failure  error
	admitted bool
	stops    []func()
}

// CheckLife refuses whatever StartLife could refuse on any machine.
func CheckLife(e *enrolment.Enrolment, o RunOptions) error {
	if _, err := newRun(e, o); err != nil || !o.Fresh {
		return err
	}
	return e.CheckFresh()
}

// Warnings says how the runner's view falls short of the usual.
func (l *Life) Warnings() []string { return l.r.forewarn() }

// abandon takes away what was made for a life that had no job.
func (r *run) abandon(ctx context.Context) error {
	if r.release(); r.plan != nil {
		return handover.Discard(ctx, r.plan.Folder)
	}
	return handover.Discard(ctx, r.output)
}

// StartLife starts the runner as the task user, in a session of its own.
func StartLife(ctx context.Context, e *enrolment.Enrolment, o LifeOptions) (*Life, error) {
	r, err := newRun(e, o.RunOptions)
	if err != nil {
		return nil, err
	}
	r.receipt = r.ledger.NewReceipt(audit.ServeCommand)
	if err := errors.Join(r.gather(ctx), r.ledger.Prepare(true)); err != nil {
		return nil, err
	}
	cmd, _, err := r.setUp(ctx)
	l := &Life{r: r, signals: make(chan os.Signal, 16), ended: make(chan struct{})}
	if err == nil && !o.Announces {
		_, err = l.Admit(ctx, r.Ticket) // the gate has seen these labels
		cmd.Env = append(cmd.Env, "SCRUB_RUN="+r.receipt.Run)
	}
	if err != nil {
		return nil, errors.Join(err, r.abandon(ctx))
	}
	l.stops = append(l.stops, r.keepWitness(ctx))
	cmd.ExtraFiles, cmd.SysProcAttr.Setsid = o.Files, true
	go func() {
		defer close(l.ended)
		l.code, l.failure = r.supervise(cmd, spawn.Supervision{Signals: l.signals, Patience: o.Patience})
	}()
	return l, nil
}

// Admit opens a task for the runner's job, or says why the machine has retired instead.
func (l *Life) Admit(ctx context.Context, ticket lifecycle.Ticket) (refusal string, err error) {
	r := l.r
	ticket.Holder, r.receipt.Started = os.Getpid(), time.Now().UTC()
	refusal, err = r.ledger.Admit(ticket, r.receipt, lifecycle.Duties{Output: r.outputFolder(), Watched: !r.NoWatch})
	if l.admitted = refusal == "" && err == nil; l.admitted {
		l.stops = append(l.stops, r.keepJournal(ctx))
	}
	return refusal, err
}

// Admitted reports whether the life has had its job.
func (l *Life) Admitted() bool { return l.admitted }

// Signal signals the runner's first process. When that ends, all the others are killed.
func (l *Life) Signal(sig syscall.Signal) {
	select {
	case l.signals <- sig:
	case <-l.ended:
	}
}

// Ended is closed once the runner, and all that it started, have ended.
func (l *Life) Ended() <-chan struct{} { return l.ended }

// Ending waits for the end, and says how that came. The error means that it never started.
func (l *Life) Ending() (spawn.Ending, error) {
	<-l.ended
	for _, stop := range l.stops {
		stop()
	}
	l.stops = nil
	return l.r.ending, l.failure
}

// Finish does all that Run does after a task. For a life that had no job it leaves the
// scrub to the next gate, and the result is empty. cutOff says why the job was stopped, if it was.
func (l *Life) Finish(ctx context.Context, cutOff string) (Result, error) {
	r := l.r
	_, failure := l.Ending()
	if !l.admitted {
		return Result{}, r.abandon(context.WithoutCancel(ctx))
	}
	if r.ending.Cancelled = 0; failure == nil { // a runner that was asked to take no more jobs has finished its own
		l.code = r.noteEnding()
	} else {
		cutOff = notStarted
	}
	r.receipt.CutOff = cmp.Or(cutOff, r.receipt.CutOff)
	r.noteSighting()
	return r.finish(ctx, Result{Code: ExitNotClean}, l.code, nil)
}
