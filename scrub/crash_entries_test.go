package scrub

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/box"
	"github.com/scrub/scrub/internal/sys/stage"
)

// The task of a scrub that is to fail, and where its standard output goes. Neither is in a root.
const (
	taskScript = "/var/log/task.sh"
	taskSaid   = "/var/log/task.out"
)

// entry takes a task from the gate to the proof, and returns the report of that.
type entry func(ctx context.Context, where Options, task RunOptions) (*audit.Report, error)

// wholeTask returns the operation that runs taskScript, and succeeds if scrub says that all went well.
func wholeTask(enter entry, fresh bool) func(context.Context) error {
	return func(ctx context.Context) (err error) {
		stage.Allow()
		os.Stdout, err = os.Create(taskSaid)
		if err != nil {
			return err
		}
		r, err := enter(ctx, Options{User: box.User}, RunOptions{Command: []string{"bash", "-e", taskScript}, Dir: box.Workspace, Fresh: fresh})
		switch {
		case err != nil:
			return err
		case r == nil:
			return errors.New("there is no report")
		case r.Verdict() != audit.Clean:
			return fmt.Errorf("%w: %+v", errNotClean, r)
		}
		return nil
	}
}

func byRun(ctx context.Context, where Options, task RunOptions) (*audit.Report, error) {
	result, err := Run(ctx, where, task)
	return result.Report, err
}

// byExec ends the task even after a command that scrub has failed, as a harness would.
func byExec(ctx context.Context, where Options, task RunOptions) (*audit.Report, error) {
	gate, err := Begin(ctx, where, BeginOptions{Holder: os.Getpid(), Fresh: task.Fresh})
	if err != nil || gate.Verdict() != audit.Clean {
		return gate, err
	}
	_, failure := Exec(ctx, where, "", task)
	result, err := End(ctx, where, "", EndOptions{})
	return result.Report, errors.Join(failure, err)
}

// byServe gives up where serve would wait and try again.
func byServe(ctx context.Context, where Options, task RunOptions) (*audit.Report, error) {
	ctx, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	log := func(line string, _ *audit.Report) {
		if strings.HasPrefix(line, "taking no job") {
			giveUp(errors.New(line))
		}
	}
	r, err := Serve(ctx, where, ServeOptions{Command: task.Command, Dir: task.Dir, Fresh: task.Fresh, MaxTasks: 1, Log: log})
	return r, errors.Join(err, context.Cause(ctx))
}
