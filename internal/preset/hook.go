package preset

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/ledger"
	"github.com/scrub/scrub/internal/lifecycle"
	"github.com/scrub/scrub/internal/scope"
	"github.com/scrub/scrub/internal/task"
)

const (
	// Jenkins gives a step up after five minutes without a heartbeat.
	defaultHookDeadline = 4 * time.Minute
	// hookGrace is how long work that has been told to stop may take to.
	hookGrace = 5 * time.Second
)

// Hook is one call from a runner.
type Hook struct {
	setup  enrolment.Setup
	system string
	event  Event
}

// Outcome is what a hook has to tell its job.
type Outcome struct {
	Job    *Job
	Report *audit.Report // nil if the job is Postponed
	Warm   *audit.Warm   // what a job that is Postponed began with
	// CountsOnly says that the report may name another job's files.
	CountsOnly bool
	// Failure, if set, fails the job although the machine is clean.
	Failure error
}

// NewHook reads no more than it takes to know the mode and the deadline. It
// believes a policy only if Open would.
func NewHook(o enrolment.Options, system, event string) (h *Hook, err error) {
	h = &Hook{system: system}
	h.event, err = FindEvent(system, event)
	if err != nil {
		return nil, err
	}
	site, err := enrolment.Locate(o)
	if err != nil {
		return nil, err
	}
	h.setup, err = site.ReadPolicy()
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fault.New("put it back, or enrol the runner with `scrub init --preset`", "read the policy: %w", err)
	}
	if err := cmp.Or(err, site.CheckCustody()); err != nil {
		return nil, err
	}
	if h.Observing() && o.Expect != "" {
		o.ReadOnly = true
		if _, err := enrolment.Open(o); err != nil {
			return nil, err
		}
	}
	return h, nil
}

// Observing reports whether the hook must not fail its job.
func (h *Hook) Observing() bool { return h.setup.Observing() }

// Gates reports whether the hook comes before its job.
func (h *Hook) Gates() bool { return h.event.Start }

// Run returns on time even if the work is stuck in the kernel. Runners give their
// hooks no time-out, and a scrub that is cut off is safe.
func (h *Hook) Run(ctx context.Context) (Outcome, error) {
	if err := h.awaitMaintenance(ctx); err != nil {
		return Outcome{}, err
	}
	limit := cmp.Or(time.Duration(h.setup.Policy.Runner.Deadline), defaultHookDeadline)
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	job, err := h.job()
	if err != nil {
		return Outcome{}, err
	}
	if job.Postponed != "" {
		return Outcome{Job: job, Warm: h.postpone(job)}, nil
	}
	if !h.Observing() {
		defer job.Steady()()
	}
	var outcome Outcome
	done := make(chan error, 1)
	go func() {
		var err error
		outcome, err = h.act(ctx, job)
		done <- err
	}()
	select {
	case err = <-done:
		if err == nil || !errors.Is(ctx.Err(), context.DeadlineExceeded) {
			return outcome, err
		}
	case <-time.After(limit + hookGrace):
	}
	return Outcome{}, fault.New("the next job's gate scrubs again; to allow more time, set deadline under [runner] in the policy",
		"the hook passed its deadline of %s, so nothing is proven", limit)
}

// awaitMaintenance waits only for what is at work. Maintenance that has not begun is
// waiting for this job, so it is no obstacle.
func (h *Hook) awaitMaintenance(ctx context.Context) error {
	store := h.setup.Store
	if !store.Held() {
		return nil
	}
	_ = h.setup.Lock(ctx, enrolment.Wait{Patient: store.Held}) // the hook's own work meets any refusal
	store.Unlock()
	return context.Cause(ctx)
}

func (h *Hook) job() (*Job, error) {
	runner, err := Load(h.setup.StateDir())
	if err != nil {
		return nil, err
	}
	if runner != nil && runner.Served {
		return nil, fault.New("start the runner with `scrub serve`", "this runner is set up for serve, so nothing was done")
	}
	if runner == nil || runner.System != h.system {
		return nil, fault.New("run `scrub init --preset "+h.system+" --if-missing`",
			"no %s runner is enrolled for %s, so nothing was done", h.system, h.setup.User.Name)
	}
	// The job's folder is about to be emptied, and may go.
	if err := os.Chdir("/"); err != nil {
		return nil, err
	}
	return runner.Job(h.setup.Policy, h.event, os.Getppid(), os.Getenv)
}

func (h *Hook) act(ctx context.Context, job *Job) (Outcome, error) {
	var wait enrolment.Wait
	if job.runner.Executor { // a gate of serve's may be at work
		wait.Patient = enrolment.Always
	}
	e, err := enrolment.Await(ctx, h.setup.Options, wait)
	if err != nil {
		return Outcome{}, err
	}
	defer e.Close()
	e = e.Sparing(job.Job)
	record, err := ledger.ReadAt(e.StateDir())
	if err != nil {
		return Outcome{}, err
	}
	if _, found := job.daemon(); !found { // the job has outlived it, and its service must start another
		e = e.Sparing(scope.Job{Processes: record.Watchdog.LiveService()})
	}
	if !h.event.Start {
		return end(ctx, e, job, record)
	}
	byJob := job.calledByJob(record)
	outcome, err := h.begin(ctx, e, job, record)
	if byJob {
		return outcome, err
	}
	// A job that is refused may still run a step.
	return outcome, cmp.Or(err, job.leaveWatchdog(e, h.setup.Options, record.Watchdog))
}

func (h *Hook) begin(ctx context.Context, e *enrolment.Enrolment, job *Job, record *ledger.Record) (outcome Outcome, err error) {
	outcome = Outcome{Job: job, CountsOnly: true}
	e, err = job.keepUpdate(ctx, e, record)
	if err != nil {
		return outcome, err
	}
	if len(e.Policy.Warm) > 0 {
		job.doubtCaller(record, lifecycle.Of(e).Log)
	}
	how := task.BeginOptions{Hook: true}
	if job.runner.Executor {
		wish := h.wish()
		how = task.BeginOptions{Executor: true, Fresh: wish.Fresh || e.Policy.Task.Fresh, Watch: wish.Watch}
	}
	outcome.Report, err = task.Begin(ctx, e, job.Ticket(), how)
	if job.task(record) == nil && !e.Observing() {
		outcome.Failure = cmp.Or(job.Misled, job.Late, job.answerEdits(outcome.Report, record.InPlace()))
	}
	return outcome, err
}

func end(ctx context.Context, e *enrolment.Enrolment, job *Job, record *ledger.Record) (outcome Outcome, err error) {
	c, own := lifecycle.Of(e), job.task(record)
	job.noteResult(c.Log, own)
	// Only a job that began on a clean machine made all that is found.
	outcome = Outcome{Job: job, CountsOnly: own == nil || e.Observing()}
	if own != nil && own.Isolated() {
		if _, err := c.EndCommands(ctx, own); err != nil {
			return outcome, err
		}
	}
	open := cmp.Or(own, record.InPlace())
	outcome.Report, err = c.Close(ctx, open.Name(), lifecycle.ScrubOptions{Occasion: lifecycle.EndOfTask})
	outcome.Failure = job.answerEdits(outcome.Report, open)
	return outcome, err
}

// postpone records what is known of a job that the next gate will close, and returns its warm
// folders' account. It fails no job: that gate meets any fault.
func (h *Hook) postpone(job *Job) *audit.Warm {
	e, err := enrolment.Open(h.setup.Options)
	if err != nil {
		return nil
	}
	defer e.Close()
	c := lifecycle.Of(e)
	record, err := c.Ledger.Read()
	if err != nil || !job.Admitted(record.InPlace()) {
		return nil
	}
	job.noteResult(c.Log, record.InPlace())
	return c.Log.Receipt(record.InPlace()).Warm
}

// SparingIdle returns the options with the enrolled runner spared, so that a scrub
// from outside any job leaves it online. It leaves every fault for Open, or the
// next hook, to report.
func SparingIdle(o enrolment.Options) enrolment.Options {
	site, err := enrolment.Locate(o)
	if err != nil {
		return o
	}
	if runner, _ := Load(site.StateDir()); runner != nil {
		o.Share = slices.Concat(o.Share, runner.OwnFiles())
		if setup, err := site.ReadPolicy(); err == nil {
			o.Job = o.Job.And(runner.Idle(setup.Policy))
			if serving := ledger.ServingAt(site); o.ReadOnly && runner.Served && serving.Waits() {
				o.Job = o.Job.And(runner.Waiting(setup.Policy, serving.Process.PID))
			}
		}
	}
	return o
}
