package scrub

import (
	"context"
	"errors"
	"io"
	"os"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/ledger"
	"github.com/scrub/scrub/internal/lifecycle"
	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/internal/sys/stage"
	"github.com/scrub/scrub/internal/task"
	"github.com/scrub/scrub/rules"
)

// Task says for whom a task runs. The reuse policy goes by these labels.
type Task struct {
	Repository, Team, Trust string
	Job                     string       // a CI runner's name for it, if any
	More                    audit.Labels // further labels, for the receipt; see Labels.With
	// SaveWarm saves its changes to the policy's warm folders, if it succeeds, for later tasks
	// with the same Repository, Team and Trust.
	SaveWarm bool
}

func (t Task) ticket(holder int) lifecycle.Ticket {
	return lifecycle.Ticket{Repository: t.Repository, Team: t.Team, Trust: t.Trust, Job: t.Job, Holder: holder, More: t.More, SaveWarm: t.SaveWarm}
}

// BeginOptions describe a task that the caller is about to start.
type BeginOptions struct {
	Task
	// Holder is a process that lives as long as the task does, or 0 for none. Until
	// it ends, only it and its descendants may scrub.
	Holder  int
	Watch   bool // journal the task in the background, which needs Stage
	Fresh   bool // give it a view of its own, which only Exec enters; it needs Stage
	Confine bool // with Fresh: confine each of its commands, so that it may run beside others

	Disk rules.Size // that it may write in its view; it implies Fresh
	From string     // the snapshot that its view starts from; it implies Fresh
}

// Begin is the gate. It scrubs if the last task never ended or the machine is not
// clean, applies the reuse policy, and opens a task if the verdict is then clean; in
// observe mode, whatever the verdict. The report may name another team's files, so
// show it with CountsOnly.
func (m *Machine) Begin(ctx context.Context, o BeginOptions) (*audit.Report, error) {
	if _, err := proc.Identify(o.Holder); o.Holder != 0 && err != nil {
		return nil, fault.New("give --holder a running process, or 0", "there is no process %d", o.Holder)
	}
	return task.Begin(ctx, m.e, o.ticket(o.Holder), task.BeginOptions{Watch: o.Watch, Fresh: o.Fresh, Confine: o.Confine, Disk: o.Disk, From: o.From})
}

// End is the package's End for the caller's one task. If none is open it scrubs as Verify
// does, so it can be called again.
func (m *Machine) End(ctx context.Context) (*audit.Report, error) {
	result, err := task.End(ctx, m.e, "", task.EndOptions{})
	if errors.Is(err, ledger.ErrNoTask) {
		return m.controller().Scrub(ctx, lifecycle.ScrubOptions{Occasion: lifecycle.EndOfTask})
	}
	return result.Report, err
}

// RunOptions describe a task for scrub to run.
type RunOptions struct {
	Task
	Command []string
	Dir     string   // where it starts; by default here, if the task user may be
	Inputs  []string // folders to hash into the receipt
	Env     []string // NAME to pass on this process's value, or NAME=VALUE
	Secrets []string // names of variables to pass on, and to revoke afterwards
	Carry   []string // NAME=PATH or NAME@VERSION=PATH
	Timeout time.Duration
	Confine bool // needs Stage
	NoWatch bool
	Fresh   bool       // give it a view of its own, which is thrown away; it needs Stage
	Disk    rules.Size // that it may write in its view; it implies Fresh
	From    string     // the snapshot that its view starts from; it implies Fresh
	Save    string     // a name for a snapshot of its view, if it succeeds; it implies Fresh

	// As names an account of the task's view, such as "root", for the command to be. It has no
	// more rights to the machine than the task user. It implies Confine, and for Run also Fresh.
	As string
	// Bounds holds Hosts, Hide and ceilings for this task alone. They add to the policy's,
	// or only tighten them if that requires confinement. Each implies Confine.
	Bounds       rules.Confine
	ObserveHosts bool     // confine it, but let it reach any public host
	Tripwires    []string // paths whose opening goes into the receipt
	Diff         bool     // fill the result's Patch
	Collect      []string // globs for files to save with the run
	Capture      bool     // save its streams with the run
	// Stdin, Stdout and Stderr are as in os/exec, once any is set. That needs Stage. With none, the
	// command stands in for this process: it gets its standard streams, its terminal and its signals.
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	PassSignals    bool // give it this process's signals even though it has streams of its own
	// Admitted, if set, hears of a gate that opened, before the task starts.
	Admitted func(gate *audit.Report)
}

// The codes of a RunResult that are not the task's own. They are those of timeout(1).
const (
	ExitTimeout  = task.ExitTimeout
	ExitNotClean = task.ExitNotClean
)

// RunResult is how a run ended.
type RunResult struct {
	Code        int            // to exit with; valid even with an error
	Interrupted bool           // Ctrl-C, or the like, killed the task
	Started     bool           // the command ran, so the receipt's Exit is not one of scrub's
	TimedOut    bool           // its Timeout, or its ceiling on time, ended it
	Gate        *audit.Report  // may name another team's files
	Report      *audit.Report  // of the scrub after the task; nil if the gate stayed shut
	Receipt     *audit.Receipt // nil likewise
	Patch       []byte         // what it changed in the workspace, for `git apply`
}

// Run gates, runs a command as the task user, ends all that it started, revokes its
// tokens, collects what it hands on, scrubs and proves. If ctx ends, the command is
// ended as by a time-out, the rest still happens, and the error is ctx's cause. A program
// that has not called Stage must start no other process meanwhile.
func (m *Machine) Run(ctx context.Context, o RunOptions) (RunResult, error) {
	result, err := task.Run(ctx, m.e, o.internal())
	return RunResult(result), err
}

func (o RunOptions) internal() task.RunOptions {
	return task.RunOptions{
		Ticket: o.ticket(os.Getpid()), Command: o.Command, Dir: o.Dir, Inputs: o.Inputs, Env: o.Env, Secrets: o.Secrets,
		Streams: task.Streams{Stdin: o.Stdin, Stdout: o.Stdout, Stderr: o.Stderr}, PassSignals: o.PassSignals,
		Carry: o.Carry, Timeout: o.Timeout, Confine: o.Confine, NoWatch: o.NoWatch, Admitted: o.Admitted,
		Fresh: o.Fresh, Disk: o.Disk, Bounds: o.Bounds, ObserveHosts: o.ObserveHosts, Tripwires: o.Tripwires, Diff: o.Diff, Collect: o.Collect, Capture: o.Capture,
		From: o.From, Save: o.Save, As: o.As,
	}
}

// Stage does the work of one of scrub's helpers, if scrub has started this program
// again as one. It then returns true, and the caller must exit with the code. A
// program that confines tasks, gives them views, or has them watched in the background
// must call it first of all. Without it, a scrub also waits for all of its deletions.
func Stage() (code int, handled bool) {
	stage.Allow()
	return stage.Run()
}

// Reinstate lifts a retirement, or replaces a damaged task record, and reports
// whether there was either. Labels, task count and lifetime start afresh, and
// the next task waits for a whole proof.
func (m *Machine) Reinstate() (bool, error) { return m.controller().Ledger.Reinstate() }

// Dismiss gives up the failed revocations and on_end of some runs, or of all if none is named, so
// that the machine is healthy again. It revokes nothing, and returns those runs.
func (m *Machine) Dismiss(runs ...string) ([]string, error) { return m.controller().Dismiss(runs) }
