package task

import (
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"slices"
	"time"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/sys/spawn"
	"github.com/scrub/scrub/internal/sys/stage"
)

// What a command shares with the program that runs it: streams, signals and children.

// Streams are a command's own. Without any it has this process's, with its terminal and signals.
type Streams struct {
	Stdin          io.Reader
	Stdout, Stderr io.Writer
}

func (s Streams) apart() bool { return s.Stdin != nil || s.Stdout != nil || s.Stderr != nil }

func (s Streams) onTerminal() bool {
	if !s.apart() {
		return slices.ContainsFunc([]int{0, 1, 2}, isTerminal)
	}
	return slices.ContainsFunc([]any{s.Stdin, s.Stdout, s.Stderr}, func(stream any) bool {
		f, ok := stream.(*os.File)
		return ok && isTerminal(int(f.Fd()))
	})
}

// catchSignals takes this process's signals for the command, if it is to have them.
func (r *command) catchSignals() (signals <-chan os.Signal, release func()) {
	if r.apart() && !r.PassSignals {
		return nil, func() {}
	}
	return spawn.CatchSignals()
}

// supervision is that of a command of Run or Exec. The scrub command's context ends only by
// signals, which the task gets and may survive, so there that ends nothing.
func (r *command) supervision(ctx context.Context, signals <-chan os.Signal) spawn.Supervision {
	how := spawn.Supervision{Signals: signals, Apart: r.apart()}
	if !spawn.Dedicated() {
		how.Cancel, how.ByReaper = ctx.Done(), stage.Check() == nil
	}
	return how
}

// connect gives the command its streams. finish takes how the command has ended, and fails it
// if they have lost anything.
func (r *command) connect(ctx context.Context, cmd *exec.Cmd) (finish func(code int, err error) (int, error), err error) {
	if !r.apart() {
		return func(code int, err error) (int, error) { return code, err }, nil
	}
	streams, err := spawn.Connect(cmd, r.Stdin, r.Stdout, r.Stderr)
	if err != nil {
		return nil, errors.Join(err, streams.Close(ctx))
	}
	started := time.Now()
	return func(code int, err error) (int, error) {
		patience, giveUp := r.patienceForReader(started)
		defer giveUp()
		defer context.AfterFunc(ctx, func() { time.AfterFunc(drainTime, giveUp) })()
		if lost := streams.Close(patience); lost != nil {
			return ExitNotClean, errors.Join(err, fault.New("see to the reader and the writers in RunOptions", "%w", lost))
		}
		return code, err
	}, nil
}
