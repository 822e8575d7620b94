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
	"github.com/scrub/scrub/internal/lifecycle"
	"github.com/scrub/scrub/internal/preset"
	"github.com/scrub/scrub/internal/state"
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
	site     enrolment.Site
	runner   *preset.Runner // nil for a bare command
	knocks   <-chan knock
	board    board
	jobs     int
	fresh    bool          // the next life gets a view
	updating bool          // the runner wants to update itself, which would be lost in a view
	pause    time.Duration // before the next round
}

// Serve returns when ctx ends and the running job has, after MaxTasks jobs, or when the
// machine retires. It returns the last report on the machine, if there is one.
func Serve(ctx context.Context, where enrolment.Options, o Options) (*audit.Report, error) {
	s := &server{Options: o}
	if err := s.setUp(where); err != nil {
		return nil, err
	}
	doorCtx, closeDoor := context.WithCancel(context.WithoutCancel(ctx))
	defer closeDoor()
	var err error
	if s.knocks, err = openDoor(doorCtx, int(s.site.User.UID)); err != nil {
		return nil, err
	}
	for s.goesOn(ctx) {
		if err := s.round(ctx); errors.Is(err, enrolment.ErrNoBaseline) {
			return s.board.report, err
		} else if err != nil && ctx.Err() == nil {
			s.board.fail(err)
			s.backOff()
		}
		if s.goesOn(ctx) {
			s.rest(ctx)
		}
	}
	s.board.stop(s.jobs)
	return s.board.report, nil
}

// setUp refuses what no waiting would mend.
func (s *server) setUp(where enrolment.Options) error {
	readOnly := where
	readOnly.ReadOnly = true
	e, err := enrolment.Open(readOnly)
	if err != nil {
		return err
	}
	if s.site, err = enrolment.Locate(where); err != nil {
		return err
	}
	s.board = board{site: e.Site, log: s.Log, textfile: e.User.Expand(e.Policy.Metrics.Textfile)}
	s.site.User, s.fresh = e.User, s.Fresh || e.Policy.Task.Fresh
	runner, err := preset.Load(e.StateDir())
	switch {
	case err != nil:
		return err
	case s.MaxTasks < 0 || s.Grace < 0:
		return fault.New("give a positive one", "a limit is negative")
	case s.Preset == "" && len(s.Command) > 0:
		return task.CheckLife(e, s.runOptions(preset.Launch{}))
	case s.Preset == "" && runner == nil:
		return fault.New("name one after --, or set a runner up with `scrub init --preset NAME --serve`", "there is no command to serve")
	case s.Preset == "":
		s.Preset = runner.System
	}
	if runner == nil || !runner.Served || runner.System != s.Preset {
		return fault.New("run `scrub init --preset "+s.Preset+" --serve --if-missing`", "no %s runner is set up for serve", s.Preset)
	}
	if s.Ticket != (lifecycle.Ticket{}) {
		return fault.New("leave them out", "with a preset, the labels come from each job")
	}
	s.runner = runner
	return task.CheckLife(e, s.runOptions(preset.Launch{Command: []string{runner.System}}))
}

func (s *server) goesOn(ctx context.Context) bool {
	retired := s.board.report != nil && s.board.report.Retired != ""
	return ctx.Err() == nil && !retired && (s.MaxTasks == 0 || s.jobs < s.MaxTasks)
}

func (s *server) backOff() { s.pause = min(max(2*s.pause, firstPause), longestPause) }

// rest waits, without the lock, for the pause to pass and for any maintenance to end.
func (s *server) rest(ctx context.Context) {
	until := time.Now().Add(s.pause)
	_ = enrolment.Await(ctx, func() bool { // the loop looks at ctx
		if !s.site.Store.Held() {
			return !time.Now().Before(until)
		}
		s.board.set(lifecycle.Paused, "maintenance holds the gate")
		until = time.Time{} // it may have mended what the pause was for
		return false
	})
}

// round is one gate and, if that opens, one life of the runner. It reads the policy and
// the baseline afresh.
func (s *server) round(ctx context.Context) error {
	if s.site.Store.Held() {
		return nil
	}
	e, err := enrolment.Open(s.site.Options)
	if errors.Is(err, state.ErrBusy) && s.site.Store.Held() {
		return nil
	} else if err != nil {
		return err
	}
	defer e.Close()
	s.board.textfile = e.User.Expand(e.Policy.Metrics.Textfile)
	s.fresh, s.updating = (s.Fresh || e.Policy.Task.Fresh) && !s.updating, false
	e = s.recordBoot(ctx, e)
	r, passed, err := s.gate(ctx, e)
	if err != nil {
		return err
	}
	if s.board.saw(r); !passed {
		s.board.block()
		s.backOff()
		return nil
	}
	if s.runner != nil {
		if faults := s.runner.Faults(e.Policy); len(faults) > 0 {
			return fmt.Errorf("a job would not meet the gate: %s", faults[0])
		}
	}
	return s.live(ctx, e)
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
		s.board.warn(warning)
	}
	return cmp.Or(booted, e)
}

func (s *server) gate(ctx context.Context, e *enrolment.Enrolment) (r *audit.Report, passed bool, err error) {
	if s.board.phase != lifecycle.Blocked && s.board.phase != lifecycle.Failing { // those last until a life does
		s.board.set(lifecycle.Scrubbing, "")
	}
	var labels *lifecycle.Ticket
	if s.runner == nil {
		labels = &s.Ticket
	}
	return lifecycle.Of(e).GateRunner(ctx, labels, s.fresh)
}

// runOptions lays the caller's wishes over the preset's.
func (s *server) runOptions(l preset.Launch) task.RunOptions {
	if len(s.Command) > 0 {
		l.Command = s.Command
	}
	return task.RunOptions{Ticket: s.Ticket, Command: l.Command, Dir: cmp.Or(s.Dir, l.Dir), Env: slices.Concat(l.Env, s.Env), NoWatch: s.NoWatch, Fresh: s.fresh}
}
