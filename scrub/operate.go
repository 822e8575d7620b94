package scrub

import (
	"context"
	"errors"
	"syscall"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/baseline"
	"github.com/scrub/scrub/internal/health"
	"github.com/scrub/scrub/internal/maintenance"
	"github.com/scrub/scrub/internal/serve"
)

// ServeOptions describe a runner that takes one job and then ends. It gets this
// process's standard streams.
type ServeOptions struct {
	// Preset names the runner that `init --serve` has set up, which is the default if
	// there is no Command. Its jobs bring their own labels.
	Preset  string
	Command []string // without a Preset, each of its lives counts as a job
	Task             // the labels of those
	Dir     string
	Env     []string // as for Run

	MaxTasks    int            // stop after so many jobs; 0 for never
	Grace       time.Duration  // how long a job may go on after ctx has ended; by default the policy's
	DrainSignal syscall.Signal // if set, has the runner finish its job and take no other
	NoWatch     bool
	Fresh       bool // each life gets a view of its own, which needs Stage

	Hurry <-chan struct{} // closing it, after ctx has ended, cuts the grace short
	// Log, if set, hears what happens. about, if set, is the report that keeps the gate shut.
	Log func(line string, about *audit.Report)
}

// Serve gates, starts the runner as the task user, ends all that it started, scrubs,
// and repeats. While the machine is not clean it starts nothing, and tries again. It
// returns when ctx has ended and so has the running job, after MaxTasks jobs, or when the
// machine retires: with the last report, if there is one. Meanwhile the caller must
// start no other process.
func Serve(ctx context.Context, o Options, s ServeOptions) (*audit.Report, error) {
	if s.Log == nil {
		s.Log = func(string, *audit.Report) {}
	}
	return serve.Serve(ctx, o.internal(), serve.Options{
		Preset: s.Preset, Command: s.Command, Dir: s.Dir, Env: s.Env, Ticket: s.ticket(0), MaxTasks: s.MaxTasks,
		Grace: s.Grace, DrainSignal: s.DrainSignal, NoWatch: s.NoWatch, Fresh: s.Fresh, Hurry: s.Hurry, Log: s.Log,
	})
}

// Health reads the records of the enrolment that the options name or, if they name
// none, of all that root has. With ErrNoBaseline it also returns an unhealthy result.
func Health(o Options) (*audit.Health, error) { return health.Read(o.internal()) }

// BetweenJobs waits for the running job, and calls use with the open Machine. From its
// start to its return the gates let no new job in. A CI runner that calls hooks has its
// service stopped meanwhile. tell hears of the waiting and the stopping.
func BetweenJobs(ctx context.Context, o Options, tell func(string), use func(*Machine) error) (err error) {
	e, release, err := maintenance.Hold(ctx, o.internal(), tell)
	if err != nil {
		return err
	}
	m := &Machine{e}
	defer func() {
		m.Close()
		err = errors.Join(err, release())
	}()
	return use(m)
}

// AcceptPaths makes the files that differ at or below some paths part of the baseline,
// and nothing else. approve first gets a report of them, and may stop it with an error.
func (m *Machine) AcceptPaths(ctx context.Context, paths []string, approve func(*audit.Report) error) error {
	return m.become(baseline.AcceptPaths(ctx, m.e, paths, approve))
}
