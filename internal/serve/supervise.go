package serve

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/ledger"
	"github.com/scrub/scrub/internal/lifecycle"
	"github.com/scrub/scrub/internal/preset"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/internal/task"
)

// A runner whose executor is scrub gates each job by itself, however it is started. serve adds that it is
// online only while the gate is open: it starts the runner's own service for one job at a time.

const (
	journalPause = 5 * time.Second
	// wakingTime is how long a runner that has just started would die of the signal to drain.
	wakingTime = time.Second
	startTime  = 30 * time.Second
)

// overseer sees one life of such a runner to its end.
type overseer struct {
	*server
	e      *enrolment.Enrolment
	daemon proc.Process
	began  time.Time
	before int  // the tasks that the machine had begun by then
	unit   bool // systemd runs it

	needsWiring func() bool

	draining bool
	heard    time.Time // the last line of its journal
	listened time.Time
}

func (s *server) supervises() bool { return s.runner != nil && s.runner.Supervised }

// usesUnit is false for variables on serve's command line, which only a child can be given.
func (s *server) usesUnit() bool {
	return os.Geteuid() == 0 && len(s.Env) == 0 && s.runner.HasService()
}

// checkSupervised refuses the options that go with a runner which serve starts as the task user.
func (s *server) checkSupervised() error {
	if len(s.Command) > 0 || s.Dir != "" {
		return fault.New("leave them out, and change the runner's service with `systemctl edit`",
			"the %s runner is started as its own service has it, so it takes no command and no --dir", s.runner.System)
	}
	return nil
}

func (s *server) isSettled() bool {
	daemon, _ := s.runner.Daemon()
	return daemon.PID == 0 && !s.runner.NeedsWiring()
}

// settle ends a runner that someone else has started, once its job has. Then it gives any
// runner that was registered since, or set up by an older scrub, the executor.
func (s *server) settle(ctx context.Context, e *enrolment.Enrolment) error {
	if daemon, _ := s.runner.Daemon(); daemon.PID != 0 {
		o := s.oversee(e)
		o.daemon, o.draining = daemon, true
		if err := o.follow(ctx); err != nil {
			return err
		}
	}
	if s.site.Store.Held() || !s.runner.NeedsWiring() {
		return nil
	}
	s.Log("making scrub the runner's executor", nil)
	return s.runner.Wire(ctx, s.site.Options)
}

func (s *server) oversee(e *enrolment.Enrolment) *overseer {
	o := &overseer{server: s, e: e, began: time.Now(), heard: time.Now(), unit: s.usesUnit(), needsWiring: s.runner.WatchWiring()}
	o.before = o.record().Count
	return o
}

// supervise starts the runner on a machine that has passed the gate. The lock is then its executor's.
func (s *server) supervise(ctx context.Context, e *enrolment.Enrolment) error {
	o := s.oversee(e)
	e.Store.Unlock()
	ended, err := o.start(ctx)
	if err != nil {
		return err
	}
	err = o.follow(ctx)
	code := ended()
	if short := time.Since(o.began) < shortLife && !o.draining && ctx.Err() == nil; short {
		s.failing(code)
	} else {
		s.pause = 0
	}
	return err
}

// start returns what gives the runner's exit code, once that has ended. systemd keeps the code of its own.
func (o *overseer) start(ctx context.Context) (ended func() int, err error) {
	if o.unit {
		if err := preset.Systemctl(ctx, "start", o.runner.Service); err != nil && ctx.Err() == nil { // else follow takes it back
			return nil, fault.New("see `systemctl status "+o.runner.Service+"`", "the runner did not start: %w", err)
		}
		for o.daemon.PID == 0 && time.Since(o.began) < startTime && preset.Systemctl(context.WithoutCancel(ctx), "is-active", o.runner.Service) == nil {
			o.daemon, _ = o.runner.Daemon()
			time.Sleep(tick)
		}
		return func() int { return unknownCode }, nil
	}
	cmd, err := o.runner.ServiceCommand(ctx)
	if err != nil {
		return nil, fault.New("install it, or name it in its service", "the runner did not start: %w", err)
	}
	named, err := task.Assignments(o.Env)
	if err != nil {
		return nil, err
	}
	cmd.Env = slices.Concat(cmd.Env, o.e.Policy.Serve.Env, named)
	log, err := overhear(syscall.Stderr, o.hearLink)
	if err != nil {
		return nil, err
	}
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, log.pipe
	if err := cmd.Start(); err != nil {
		log.end()
		return nil, err
	}
	o.daemon, _ = proc.Identify(cmd.Process.Pid) // it is not waited for yet
	return func() int {
		_ = cmd.Wait() // the code says how it ended
		log.end()
		return cmd.ProcessState.ExitCode()
	}, nil
}

func (o *overseer) record() *ledger.Record {
	record, _ := ledger.ReadAt(o.e.StateDir()) // the next gate reports it
	return cmp.Or(record, &ledger.Record{})
}

// follow returns once the runner has ended, which it is asked to as soon as it has a job.
func (o *overseer) follow(ctx context.Context) (err error) {
	runs, _ := state.Runs(o.e.StateDir()) // there may be none
	record := o.record()
	runs = slices.DeleteFunc(runs, func(run string) bool { return record.Task(run) != nil })
	stop, hurry := ctx.Done(), o.Hurry
	var abortAt time.Time
	var sent syscall.Signal
	for o.daemon.Alive() {
		o.look(ctx)
		if signal := o.signal(abortAt); signal != sent {
			sent = signal
			_ = o.daemon.Signal(signal) // it may have ended
		}
		select {
		case <-stop:
			stop, o.draining = nil, true
			abortAt = o.beginGrace(o.e, len(o.record().Tasks) > 0)
		case <-hurry:
			stop, hurry, o.draining, abortAt = nil, nil, true, time.Now()
		case <-time.After(tick):
		}
	}
	if o.unit { // or systemd would start it again, whatever the gate says
		err = o.stopUnit(ctx)
	}
	return errors.Join(err, o.tellOfJobs(runs))
}

// stopUnit does not wait once serve is being stopped, since systemd then makes the runner's unit wait for serve.
func (o *overseer) stopUnit(ctx context.Context) error {
	if err := preset.Systemctl(ctx, "stop", o.runner.Service); ctx.Err() == nil {
		return err
	}
	return preset.Systemctl(context.WithoutCancel(ctx), "stop", "--no-block", o.runner.Service)
}

// look shows the phase, and decides whether the runner is to take a further job.
func (o *overseer) look(ctx context.Context) {
	if o.unit && time.Since(o.listened) > journalPause {
		o.heard, o.listened = o.runner.HearJournal(context.WithoutCancel(ctx), o.link, o.heard), time.Now()
	}
	record := o.record()
	hadJob := record.Count != o.before || len(record.Tasks) > 0
	switch {
	case hadJob:
		o.status.set(ledger.Busy, "")
	case !o.draining:
		o.showWaiting(o.began)
	}
	gateIsDue := record.Retired != nil || o.e.Store.Held() || lifecycle.Of(o.e).GateIsDue()
	// It reads its settings again every few seconds, and would then take jobs past scrub.
	o.draining = o.draining || hadJob || gateIsDue || o.link.Stale() || o.needsWiring()
}

// signal returns the latest that the runner is due, or 0.
func (o *overseer) signal(abortAt time.Time) syscall.Signal {
	drain := cmp.Or(o.DrainSignal, o.runner.DrainSignal())
	switch overdue := time.Since(abortAt); {
	case !o.draining, o.status.phase != ledger.Busy && time.Since(o.began) < wakingTime:
		return 0
	case abortAt.IsZero() || overdue < 0:
		return drain
	case overdue < partingTime:
		return syscall.SIGTERM
	}
	return syscall.SIGKILL
}

// tellOfJobs logs those whose runs are not among the known ones.
func (o *overseer) tellOfJobs(known []string) error {
	runs, _ := state.Runs(o.e.StateDir()) // there may be none
	for _, run := range runs {
		if slices.Contains(known, run) {
			continue
		}
		receipt, err := state.ReadReceipt(o.e.StateDir(), run)
		if err != nil || receipt.Job == "" {
			continue
		}
		o.jobs, o.draining = o.jobs+1, true
		if receipt.Ended.IsZero() { // the next gate closes it
			o.status.saw(nil)
			continue
		}
		r, err := lifecycle.Of(o.e).Log.Report(run)
		if err != nil {
			return err
		}
		o.status.saw(r)
		o.status.jobEnded(receipt)
	}
	return nil
}
