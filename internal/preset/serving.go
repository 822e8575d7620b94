package preset

import (
	"context"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/rules"
)

// serving is how `scrub serve` drives one system's runner.
type serving struct {
	launch func(context.Context, *Runner, *enrolment.Enrolment) (Launch, error)
	// drain has it finish its job and take no other. It is 0 if there is no such signal.
	drain syscall.Signal
	// heedsRefusal says that nothing of a job runs once its first hook has failed.
	heedsRefusal bool
	// updates returns the globs of what a life without a job has changed for good.
	updates func(*Runner, *rules.Policy) []string
	// verdict makes the reader of the lines on its stream. It is nil if none tells a job's result.
	verdict func() func(line string) audit.JobResult
	stream  int
}

// Launch says how to start a runner for one job.
type Launch struct {
	Command, Env []string
	Dir          string
	Files        []*os.File // its descriptors from 3 on, for the caller to close
	// Patience says how long to wait for what the runner leaves running, by its exit code.
	Patience func(code int) time.Duration
}

// Launch prepares one life of a served runner.
func (r *Runner) Launch(ctx context.Context, e *enrolment.Enrolment) (Launch, error) {
	return r.system().serving.launch(ctx, r, e)
}

// Verdict returns the standard stream on which a served runner says how its job has ended, and
// the reader of that stream's lines. The reader is nil if the runner does not say.
func (r *Runner) Verdict() (stream int, read func(line string) audit.JobResult) {
	s := r.system().serving
	if s.verdict == nil {
		return 0, nil
	}
	return s.stream, s.verdict()
}

// DrainSignal has a served runner finish its job and take no other. It is 0 if there is none.
func (r *Runner) DrainSignal() syscall.Signal { return r.system().serving.drain }

// HeedsRefusal reports whether a failed hook is enough to keep a job from running.
func (r *Runner) HeedsRefusal() bool { return r.system().serving.heedsRefusal }

// Updates returns a test for the paths in which a served runner has updated itself,
// or nil. It holds only after a life in which no job ran.
func (r *Runner) Updates(p *rules.Policy) func(path string) bool {
	if updates := r.system().serving.updates; updates != nil {
		if globs := updates(r, p); len(globs) > 0 {
			matcher := pattern.Compile(globs...)
			return func(path string) bool { return matcher.At(path).Covered() }
		}
	}
	return nil
}

// events returns those for which the runner has hooks. A served one only announces its job.
func (r *Runner) events() []Event {
	return slices.DeleteFunc(r.system().events, func(e Event) bool { return r.Served && (!e.Start || e.direct) })
}

// Daemon returns the process that waits for jobs, or nobody, and reports whether it is
// at work on one.
func (r *Runner) Daemon() (daemon proc.Process, working bool) {
	chain := r.daemonLineage()
	if len(chain) == 0 {
		return proc.Process{}, false
	}
	return chain[0].Process, len(chain[0].children()) > 0
}

// Pause is how long the daemon may seem idle in the middle of a job.
func (r *Runner) Pause() time.Duration { return r.system().pause }

// Detaches reports whether a job's steps do not descend from the daemon.
func (r *Runner) Detaches() bool { return r.system().detaches }

// Variables returns those of the job's that a preset's hooks read.
func Variables(name string) []string {
	s, _ := lookup(name) // the zero value has none
	return s.variables
}

// Faults says what would keep a job from meeting the gate.
func (r *Runner) Faults(p *rules.Policy) (faults []string) {
	lost := slices.DeleteFunc(slices.Clone(r.Files), ours)
	if len(lost) > 0 {
		faults = append(faults, strings.Join(lost, ", ")+" is missing or replaced; `"+r.initCommand()+"` writes it again")
	}
	return append(faults, r.system().faults(r, p)...)
}

func (r *Runner) initCommand() string {
	command := "scrub init --preset " + r.System + " --user " + r.User + " --if-missing"
	if r.Served {
		command += " --serve"
	}
	return command
}

// Owns reports whether a finding lies in the installation of a served runner, which
// cannot do without its credentials.
func (r *Runner) Owns(f audit.Finding) bool {
	return r.Served && pattern.Within(r.Dir, f.Name) && !pattern.Within(r.Work, f.Name)
}
