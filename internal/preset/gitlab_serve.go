package preset

import (
	"context"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/internal/sys/spawn"
	"github.com/scrub/scrub/internal/sys/unitfile"
)

func gitlabServing() *serving { return &serving{drain: syscall.SIGQUIT} }

// ServiceCommand starts a supervised runner as its own service would, for where no systemd does that.
func (r *Runner) ServiceCommand(ctx context.Context) (*exec.Cmd, error) {
	unit := unitfile.Read(r.Service)
	command := unit.Command()
	if len(command) < 2 || gitlabConfigOf(command, unit.Getenv) != r.Dir && owner(r.Dir) != "0" {
		command, unit = []string{"gitlab-runner", "run", "--config", filepath.Join(r.Dir, gitlabFile)}, nil
	}
	if !exists(command[0]) {
		command[0] = filepath.Base(command[0])
	}
	as, err := account.Lookup(owner(r.Dir)) // whoever may edit its settings can run anything as that
	if err != nil {
		return nil, err
	}
	cmd := spawn.Command(context.WithoutCancel(ctx), as, command[0], command[1:]...)
	cmd.Env = append(cmd.Env, unit.Environ()...)
	return cmd, cmd.Err
}

// NeedsWiring reports whether a supervised runner is registered with a shell executor, or has hooks from an older scrub.
func (r *Runner) NeedsWiring() bool {
	config, _ := readGitLabConfig(r.Dir) // Faults says what is wrong with it
	for _, e := range config.Runners {
		if e.lacksDriver() {
			return true
		}
	}
	return !r.Executor
}

// WatchWiring returns a NeedsWiring that reads the settings again only if they may have changed.
func (r *Runner) WatchWiring() func() bool {
	const grain = 2 * time.Second // two writes this close together may leave the same time
	var known time.Time
	var needs bool
	return func() bool {
		at := changed(resolve(filepath.Join(r.Dir, gitlabFile)))
		if at.Equal(known) {
			return needs
		}
		known = time.Time{}
		if time.Since(at) > grain {
			known = at
		}
		needs = r.NeedsWiring()
		return needs
	}
}

// Wire does that part of `init` again.
func (r *Runner) Wire(ctx context.Context, o enrolment.Options) error {
	program, err := os.Executable()
	if err != nil {
		return err
	}
	r.Executor = true
	_, err = (&Plan{Runner: r, program: program}).Complete(ctx, o, io.Discard)
	return err
}
