// Package serve stands outside a CI runner: it starts the runner for one job at a
// time, and only on a machine that has passed the gate.
package serve

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/baseline"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/ledger"
	"github.com/scrub/scrub/internal/lifecycle"
	"github.com/scrub/scrub/internal/preset"
	"github.com/scrub/scrub/internal/strategy"
	"github.com/scrub/scrub/internal/task"
)

const (
	tick         = 100 * time.Millisecond
	firstPause   = time.Second
	longestPause = time.Minute
	// A life shorter than this has failed at once, unless it had a job.
	shortLife = 10 * time.Second
)

// Options say what to serve. Package scrub explains them.
type Options struct {
	Preset      string
	Command     []string
	Dir         string
	Env         []string
	Ticket      lifecycle.Ticket
	MaxTasks    int
	Grace       time.Duration
	DrainSignal syscall.Signal
	NoWatch     bool
	Fresh       bool
	Hurry       <-chan struct{}
	Log         func(line string, about *audit.Report)
}

// server is one call of Serve.
type server struct {
	Options
	site         enrolment.Site
	runner       *preset.Runner // nil for a bare command
	link         *preset.Link   // what that has said of its server
	hookCalls    <-chan hookCall
	status       status
	jobs         int
	updating     bool          // the runner wants to update itself, which would be lost in a view
	unregistered bool          // at the last look
	pause        time.Duration // before the next round
}

// Serve returns when ctx ends and the running job has, after MaxTasks jobs, or when the
// machine retires. It returns the last report on the machine, if there is one.
func Serve(ctx context.Context, where enrolment.Options, o Options) (*audit.Report, error) {
	s := &server{Options: o}
	if err := s.setUp(where); err != nil {
		return nil, err
	}
	hooksCtx, stopListening := context.WithCancel(context.WithoutCancel(ctx))
	defer stopListening()
	var err error
	s.hookCalls, err = listenForHooks(hooksCtx, int(s.site.User.UID))
	if err != nil {
		return nil, err
	}
	for s.goesOn(ctx) {
		if err := s.round(ctx); errors.Is(err, enrolment.ErrNoBaseline) {
			return s.status.report, err
		} else if err != nil && ctx.Err() == nil {
			s.status.fail(err)
			s.backOff()
		}
	}
	s.status.stop(s.jobs)
	return s.status.report, nil
}

// setUp refuses what no waiting would mend.
func (s *server) setUp(where enrolment.Options) error {
	readOnly := where
	readOnly.ReadOnly = true
	e, err := enrolment.Open(readOnly)
	if err != nil {
		return err
	}
	s.site, err = enrolment.Locate(where)
	if err != nil {
		return err
	}
	s.status = status{site: e.Site, log: s.Log, wish: ledger.Wish{Fresh: s.Fresh, Watch: !s.NoWatch}}
	s.status.read(e)
	s.site.User = e.User
	runner, err := preset.Load(e.StateDir())
	switch {
	case err != nil:
		return err
	case s.MaxTasks < 0 || s.Grace < 0:
		return fault.New("give a positive one", "a limit is negative")
	case s.Preset == "" && len(s.Command) > 0:
		return task.CheckRunner(e, s.runOptions(e.Policy.Serve.Env, preset.Launch{}))
	case s.Preset == "" && runner == nil:
		return fault.New("name one after --, or set a runner up with `scrub init --preset NAME --serve`", "there is no command to serve")
	case s.Preset == "":
		s.Preset = runner.System
	}
	if runner == nil || !runner.HasServe() || runner.System != s.Preset {
		return fault.New("run `scrub init --preset "+s.Preset+" --serve --if-missing`", "no %s runner is set up for serve", s.Preset)
	}
	if s.Ticket != (lifecycle.Ticket{}) {
		return fault.New("leave them out", "with a preset, the labels come from each job")
	}
	s.runner, s.link = runner, runner.Link()
	s.site.Options.Job = s.site.Options.Job.And(runner.Apart(e.Policy))
	if runner.Supervised {
		err = s.checkSupervised()
	}
	if err := cmp.Or(err, runner.CheckServable(e.Policy)); err != nil {
		return err
	}
	return task.CheckRunner(e, s.runOptions(e.Policy.Serve.Env, preset.Launch{Command: []string{runner.System}}))
}

func (s *server) goesOn(ctx context.Context) bool {
	retired := s.status.report != nil && s.status.report.Retired != ""
	return ctx.Err() == nil && !retired && (s.MaxTasks == 0 || s.jobs < s.MaxTasks)
}

func (s *server) backOff() { s.pause = min(max(2*s.pause, firstPause), longestPause) }

// awaitTurn opens the enrolment once the pause has passed, and any maintenance has ended.
func (s *server) awaitTurn(ctx context.Context) (*enrolment.Enrolment, error) {
	until := time.Now().Add(s.pause)
	ready := func() bool {
		if !s.site.Store.Held() {
			return !time.Now().Before(until)
		}
		s.status.set(ledger.Paused, "maintenance holds the gate")
		until = time.Time{} // it may have mended what the pause was for
		return false
	}
	patient := func() bool { return s.supervises() || s.site.Store.Held() } // an executor takes the lock for a moment
	return enrolment.Await(ctx, s.site.Options, enrolment.Wait{Ready: ready, Patient: patient})
}

// round is one gate and, if that opens, one life of the runner. It reads the policy and
// the baseline afresh.
func (s *server) round(ctx context.Context) error {
	e, err := s.awaitTurn(ctx)
	if err != nil {
		return err
	}
	defer e.Close()
	s.status.read(e)
	if s.supervises() && !s.isSettled() {
		e.Store.Unlock()
		return s.settle(ctx, e)
	}
	if s.awaitsRegistration(e) {
		return nil
	}
	c := lifecycle.Of(s.recordBoot(ctx, e))
	way := c.Choose(s.Fresh)
	r, passed, err := s.gate(ctx, c, way) // even before an update, which a place that only views cover must not block
	if s.updating && passed {
		way, s.updating = c.InPlace(), false
	}
	if err != nil {
		return err
	}
	s.status.saw(r)
	if !passed {
		s.status.block()
		s.backOff()
		return nil
	}
	if s.runner != nil {
		if faults := s.runner.Faults(e.Policy); len(faults) > 0 {
			return fmt.Errorf("a job would not meet the gate: %s", faults[0])
		}
	}
	if s.supervises() {
		return s.supervise(ctx, c.Enrolment)
	}
	return s.live(ctx, c, way)
}

// awaitsRegistration keeps the gate, and the boot's record, from meeting the program that registers a new machine.
func (s *server) awaitsRegistration(e *enrolment.Enrolment) bool {
	const toFinish = 5 * time.Second
	was := s.unregistered
	s.unregistered = s.runner != nil && s.runner.Unregistered(e.Policy)
	switch {
	case s.unregistered:
		if !was {
			s.status.saw(nil)
		}
		s.status.set(ledger.Blocked, "the runner in "+s.runner.Dir+" is not registered")
		s.pause = firstPause
	case was:
		s.status.set(ledger.Scrubbing, "")
		s.pause = toFinish
	}
	return was || s.unregistered
}

// recordBoot goes on without the record if it must: the gate then says what that costs.
func (s *server) recordBoot(ctx context.Context, e *enrolment.Enrolment) *enrolment.Enrolment {
	if e.ThisBoot() != nil {
		return e
	}
	booted, warnings, err := baseline.Boot(ctx, e)
	if err != nil {
		warnings = append(warnings, "this boot is not recorded: "+err.Error())
	}
	for _, warning := range warnings {
		s.status.warn(warning)
	}
	return cmp.Or(booted, e)
}

func (s *server) gate(ctx context.Context, c *lifecycle.Controller, way strategy.Strategy) (r *audit.Report, passed bool, err error) {
	if s.status.phase != ledger.Blocked && s.status.phase != ledger.Failing { // those last until a life does
		s.status.set(ledger.Scrubbing, "")
	}
	var labels *lifecycle.Ticket
	if s.runner == nil {
		labels = &s.Ticket
	}
	return c.Gate(ctx, lifecycle.GateOptions{Strategy: way, Ticket: labels, Occasion: lifecycle.WhileServing})
}

// runOptions lays the policy's variables, and then the caller's wishes, over the preset's.
func (s *server) runOptions(env []string, l preset.Launch) task.RunOptions {
	if len(s.Command) > 0 {
		l.Command = s.Command
	}
	return task.RunOptions{Ticket: s.Ticket, Command: l.Command, Dir: cmp.Or(s.Dir, l.Dir), Env: slices.Concat(l.Env, env, s.Env), NoWatch: s.NoWatch, Fresh: s.Fresh}
}
