package task

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/errand"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/redact"
	"github.com/scrub/scrub/internal/sandbox"
	"github.com/scrub/scrub/internal/sys/spawn"
	"github.com/scrub/scrub/watch"
)

const notStarted = "it did not start"

// execute hands the task its folders and runs it under the watcher. It returns
// the exit code, and an error if the task did not start.
func (r *run) execute(ctx context.Context, signals <-chan os.Signal) (code int, err error) {
	defer func() {
		if err != nil {
			r.receipt.CutOff = notStarted
		}
		r.noteSighting()
	}()
	cmd, code, err := r.setUp(ctx)
	if err != nil {
		return code, err
	}
	endCapture, err := r.capture(cmd)
	if err != nil {
		return ExitNotClean, fault.New("make room in "+r.e.StateDir(), "cannot capture the task's output: %w", err)
	}
	defer endCapture()
	r.comeBack = r.stepAside()
	defer r.keepJournal(ctx)()
	defer r.keepWitness(ctx)()
	if err := ctx.Err(); err != nil {
		return ExitNotClean, err
	}
	if code, err := r.supervise(cmd, spawn.Supervision{Signals: signals}); err != nil {
		return code, err
	}
	return r.noteEnding(), nil
}

func (r *run) setUp(ctx context.Context) (*exec.Cmd, int, error) {
	if r.plan == nil {
		err := spawn.OnThread(r.store.User, func() error { return os.Mkdir(r.output, 0o700) })
		if err != nil && (!r.joined || !errors.Is(err, os.ErrExist)) {
			return nil, ExitNotClean, fault.New("make room there", "cannot make $SCRUB_OUTPUT: %w", err)
		}
	}
	if _, err := r.errand(ctx, errand.Order{Restore: r.carries, Snapshot: r.Diff && r.joined}); err != nil {
		return nil, ExitNotClean, err
	}
	return r.command()
}

// noteSighting puts what was seen of the command into its receipt.
func (r *run) noteSighting() {
	seen := &r.seen
	for i, wire := range seen.Tripwires {
		seen.Tripwires[i] = redact.Name(wire)
	}
	r.receipt.Add(seen.Evidence)
	r.note(seen.notes...)
	if r.Fresh || !r.Confine { // a confined task's go without a word
		r.receipt.Orphans = append(r.receipt.Orphans, seen.Orphans...)
	}
	r.store.StillWriting = r.store.StillWriting || seen.Writing
}

// keepJournal journals the open task until stop. A failure is a note.
func (r *run) keepJournal(ctx context.Context) (stop func()) {
	if r.NoWatch {
		return func() {}
	}
	o := watchOptions(r.e)
	if r.plan != nil {
		r.watchLayers(&o)
	}
	var add func(watch.Event)
	var end func() error
	var err error
	if r.othersJournal {
		add, end, err = appendTo(r.e, r.receipt.Run)
	} else {
		add, end, err = record(context.WithoutCancel(ctx), r.e, r.receipt.Run, o)
	}
	if err != nil {
		r.note("this task has no journal: " + err.Error())
		return func() {}
	}
	r.recorder.Store(&add)
	return func() {
		r.recorder.Store(nil)
		if err := end(); err != nil {
			r.note("the journal is incomplete: " + err.Error())
		}
	}
}

// journal adds what scrub itself has seen. Any goroutine may call it.
func (r *run) journal(e watch.Event) {
	if add := r.recorder.Load(); add != nil {
		e.Time = time.Now()
		(*add)(e)
	}
}

func (r *run) keepWitness(ctx context.Context) (stop func()) {
	if r.joined { // begin has started one
		return func() {}
	}
	dismiss := witness(ctx, r.e)
	return func() {
		if err := dismiss(); err != nil {
			r.note(noWitness + err.Error())
		}
	}
}

// noteEnding puts how the task ended into its receipt, and returns its exit code.
func (r *run) noteEnding() (code int) {
	end := r.ending
	r.store.StillWriting = end.Writing
	r.receipt.Orphans, r.receipt.Ceiling, code = end.Orphans, end.Ceiling, end.Code
	switch {
	case end.TimedOut:
		r.receipt.CutOff, code = fmt.Sprintf("it ran out of time after %s", r.Timeout), ExitTimeout
	case end.Ceiling == sandbox.CeilingTime:
		r.receipt.CutOff, code = "it reached the time ceiling", ExitTimeout
	case end.Ceiling != "":
		r.receipt.CutOff = "it reached the " + end.Ceiling + " ceiling"
	case end.Signal != 0:
		r.receipt.CutOff = "it was killed by " + unix.SignalName(end.Signal)
	case end.Cancelled != 0:
		r.receipt.CutOff = "it was told to stop by " + unix.SignalName(end.Cancelled)
	case end.Unstoppable:
		r.receipt.CutOff = "some of its processes could not be ended"
	}
	return code
}

// command prepares the task, or gives the code with which a shell would fail.
func (r *run) command() (*exec.Cmd, int, error) {
	if r.plan == nil && (!isFolder(r.Dir+"/.") || !r.allowed(r.Dir, unix.X_OK)) {
		return nil, ExitNotClean, fault.New("name another with --dir", "%s cannot enter %s on the clean machine", r.e.User.Name, r.Dir)
	}
	env := append(slices.Clip(r.env), "PWD="+r.Dir, "SCRUB_OUTPUT="+r.output)
	if r.receipt.Run != "" {
		env = append(env, "SCRUB_RUN="+r.receipt.Run)
	}
	if len(r.Inputs) > 0 {
		env = append(env, "SCRUB_INPUT="+strings.Join(r.Inputs, ":"))
	}
	path, err := r.lookPath(r.Command[0])
	if errors.Is(err, os.ErrNotExist) {
		return nil, exitNotFound, fault.New("give its full path, or pass your own PATH with --env PATH", "%s: command not found", r.Command[0])
	} else if err != nil {
		return nil, exitNoExec, fault.New("make it a file that "+r.e.User.Name+" may execute", "%s: %w", r.Command[0], err)
	}
	return &exec.Cmd{
		Path: path, Args: r.Command, Env: env, Dir: r.Dir, Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr,
		SysProcAttr: &syscall.SysProcAttr{Credential: spawn.Credential(r.store.User)},
	}, 0, nil
}

// lookPath finds a program as the task would: on its PATH, and with its rights.
func (r *run) lookPath(name string) (found string, err error) {
	if r.plan != nil { // only the view can say
		return name, nil
	}
	err = spawn.OnThread(r.store.User, func() (err error) {
		found, err = spawn.Search(name, r.Dir, r.env)
		return err
	})
	return found, err
}
