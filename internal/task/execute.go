package task

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/sandbox"
	"github.com/scrub/scrub/internal/sys/spawn"
)

// execute hands the task its folders and runs it under the watcher. It returns
// the exit code, and an error if the task did not start.
func (r *run) execute(ctx context.Context, signals <-chan os.Signal) (code int, err error) {
	defer func() {
		if err != nil {
			r.receipt.CutOff = "it did not start"
		}
	}()
	cmd, code, err := r.setUp(ctx)
	if err != nil {
		return code, err
	}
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
	if err := spawn.OnThread(r.store.User, func() error { return os.Mkdir(r.output, 0o700) }); err != nil {
		return nil, ExitNotClean, fault.New("make room there", "cannot make $SCRUB_OUTPUT: %w", err)
	}
	if err := r.restoreBundles(ctx); err != nil {
		return nil, ExitNotClean, err
	}
	return r.command()
}

// keepJournal journals the open task until stop. A failure is a note.
func (r *run) keepJournal(ctx context.Context) (stop func()) {
	if r.NoWatch {
		return func() {}
	}
	end, err := record(context.WithoutCancel(ctx), r.e, r.receipt.Run, "", nil)
	if err != nil {
		r.note("this task has no journal: " + err.Error())
		return func() {}
	}
	return func() {
		if err := end(); err != nil {
			r.note("the journal is incomplete: " + err.Error())
		}
	}
}

func (r *run) keepWitness(ctx context.Context) (stop func()) {
	dismiss := witness(ctx, r.e)
	return func() {
		if err := dismiss(); err != nil {
			r.note(noWitness + err.Error())
		}
	}
}

// supervise runs the task to its end. The code goes with an error.
func (r *run) supervise(cmd *exec.Cmd, how spawn.Supervision) (code int, err error) {
	how.User, how.Timeout, how.Spare, how.Output = r.store.User, r.Timeout, r.e.Observing(), r.output
	if r.Confine || !r.store.User.IsCaller() {
		spawn.SealInherited() // they were opened with rights that the task lacks
	}
	if r.Confine {
		confinement, err := sandbox.Confine(cmd, r.bounds())
		if err != nil {
			return ExitNotClean, err
		}
		how.Confinement = confinement
		defer func() { r.note(confinement.Notes()...) }()
	}
	if r.ending, err = spawn.Supervise(cmd, how); err != nil {
		if errors.Is(err, sandbox.ErrNoExec) {
			return exitNoExec, err
		}
		if _, unrunnable := errors.AsType[*os.PathError](err); r.Confine || !unrunnable {
			return ExitNotClean, err
		}
		return exitNoExec, fault.New("check its first line, and that it is for this machine", "cannot start the task: %w", err)
	}
	return 0, nil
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
	if !isFolder(r.Dir+"/.") || !r.allowed(r.Dir, unix.X_OK) {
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
	folders := []string{""}
	if !strings.Contains(name, "/") {
		folders = filepath.SplitList(spawn.SystemPath)
		for _, entry := range r.env {
			if path, ok := strings.CutPrefix(entry, "PATH="); ok {
				folders = filepath.SplitList(path)
			}
		}
	}
	err = spawn.OnThread(r.store.User, func() error {
		failure := os.ErrNotExist
		for _, folder := range folders {
			if found = filepath.Join(folder, name); !filepath.IsAbs(found) {
				found = filepath.Join(r.Dir, found)
			}
			info, err := os.Stat(found)
			switch {
			case err == nil && info.Mode().IsRegular() && unix.Access(found, unix.X_OK) == nil:
				return nil
			case err == nil, errors.Is(err, os.ErrPermission) && strings.Contains(name, "/"):
				failure = os.ErrPermission
			}
		}
		return failure
	})
	return found, err
}

func (r *run) bounds() sandbox.Bounds {
	b := sandbox.Bounds{
		User: r.store.User, OutputDir: r.output, Limits: r.e.Policy.Confine,
		ReadOnly: r.Inputs, Guarded: []string{r.e.PolicyFile}, Hidden: []string{r.e.StateDir()},
	}
	for _, root := range r.e.Roots() {
		if !r.inWipedRoot(root) {
			b.Guarded = append(b.Guarded, root)
		} else if !slices.Contains(r.Inputs, root) {
			b.Writable = append(b.Writable, root)
		}
	}
	return b
}
