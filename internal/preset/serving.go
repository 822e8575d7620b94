package preset

import (
	"context"
	"errors"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/internal/sys/unitfile"
	"github.com/scrub/scrub/rules"
)

// serving is how `scrub serve` drives one system's runner.
type serving struct {
	// launch is nil for a runner that is supervised.
	launch func(context.Context, *Runner, *enrolment.Enrolment) (Launch, error)
	// drain has it finish its job and take no other. It is 0 if there is no such signal.
	drain syscall.Signal
	// heedsRefusal says that nothing of a job runs once its first hook has failed.
	heedsRefusal bool
	// updates returns the globs of what a life without a job has changed for good.
	updates func(*Runner) []string
	// verdict makes the reader of the lines of its standard output. It is nil if none tells a job's result.
	verdict func() func(line string) audit.JobResult
}

// Launch says how to start a runner for one job.
type Launch struct {
	Command, Env []string
	Dir          string
	// Patience says how long to wait for what the runner leaves running, by its exit code.
	Patience func(code int) time.Duration
}

// Launch prepares one life of a served runner.
func (r *Runner) Launch(ctx context.Context, e *enrolment.Enrolment) (Launch, error) {
	l, err := r.system().serving.launch(ctx, r, e)
	l.Env = slices.Concat(unitfile.Read(r.Service).Environ(), l.Env)
	return l, err
}

// Verdict returns the reader of a served runner's standard output, which tells how its job has
// ended. It is nil if the runner does not say.
func (r *Runner) Verdict() func(line string) audit.JobResult {
	if verdict := r.system().serving.verdict; verdict != nil {
		return verdict()
	}
	return nil
}

// DrainSignal has a served runner finish its job and take no other. It is 0 if there is none.
func (r *Runner) DrainSignal() syscall.Signal { return r.system().serving.drain }

// HeedsRefusal reports whether a failed hook is enough to keep a job from running.
func (r *Runner) HeedsRefusal() bool { return r.system().serving.heedsRefusal }

// Updates returns globs for the paths in which a served runner has updated itself. They hold only
// after a life in which no job ran.
func (r *Runner) Updates() []string {
	if updates := r.system().serving.updates; updates != nil {
		return updates(r)
	}
	return nil
}

// events returns those for which the runner has hooks. A served one only announces its job.
func (r *Runner) events() []Event {
	return slices.DeleteFunc(r.system().events, func(e Event) bool { return r.Served && !e.Start || e.direct != r.Executor })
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

// CheckServable refuses a policy under which a served runner would take jobs, and fail each.
func (r *Runner) CheckServable(p *rules.Policy) error {
	if r.Served && p.Confine.Required {
		return fault.New("take required out of [confine]", "the policy requires confinement, from which this runner's hook could not reach serve to announce a job")
	}
	return nil
}

// Faults says what would keep a job from meeting the gate.
func (r *Runner) Faults(p *rules.Policy) (faults []string) {
	lost := slices.DeleteFunc(slices.Clone(r.Files), ours)
	if len(lost) > 0 {
		faults = append(faults, strings.Join(lost, ", ")+" is missing or replaced; `"+r.initCommand()+"` writes it again")
	}
	if err := r.CheckServable(p); err != nil {
		faults = append(faults, err.Error()+"; "+fault.Cure(err))
	}
	return slices.Concat(faults, r.system().faults(r, p), r.keptEdits(p))
}

func (r *Runner) initCommand() string {
	command := "scrub init --preset " + r.System + " --user " + r.User + " --if-missing"
	if r.HasServe() {
		command += " --serve"
	}
	return command
}

// Owns reports whether a finding lies in the installation of a served runner, which
// cannot do without its credentials.
func (r *Runner) Owns(f audit.Finding) bool {
	return r.Served && pattern.Within(r.Dir, f.Name) && !pattern.Within(r.Work, f.Name)
}

// Unregistered reports whether the runner has yet to be given an identity, as in a machine that was just made from an image.
func (r *Runner) Unregistered(p *rules.Policy) bool {
	s := r.system()
	if s.bare == nil || len(p.Serve.JITConfig) > 0 {
		return false
	}
	_, err := s.read(r.Dir)
	return errors.Is(err, errAbsent)
}
