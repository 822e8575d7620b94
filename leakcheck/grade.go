package leakcheck

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/internal/sys/spawn"
	"github.com/scrub/scrub/internal/verdict"
)

// Cleanup is a command that is meant to clean up after a task.
type Cleanup struct {
	Command   []string
	User      string // the task user
	Workspace string // where the tasks and the command run; the current folder if empty
	Timeout   time.Duration
	// Output gets both of the command's streams. It reads this process's input.
	Output io.Writer
	// Starting, if set, hears where the command will run, and as whom: "" for the caller.
	Starting func(workspace, as string)
}

// Grade tests a cleanup that is not scrub. It needs no baseline, and takes its
// markers back afterwards.
func Grade(ctx context.Context, c Cleanup) (*audit.Report, error) {
	user, err := account.Lookup(c.User)
	if err != nil {
		return nil, err
	}
	program, err := c.prepare()
	if err != nil {
		return nil, err
	}
	// A repository's configuration can run programs, so git refuses another user's.
	var as *account.User
	name := ""
	if !user.IsCaller() && filepath.Base(program) == "git" {
		as, name = user, user.Name
	}
	if c.Starting != nil {
		c.Starting(c.Workspace, name)
	}
	report := &audit.Report{Command: audit.LeakcheckCommand, User: user.Name, Started: time.Now()}
	result, err := Run(ctx, Options{User: user.Name, Workspace: c.Workspace, Ledger: gradingLedger(user)}, func(ctx context.Context) error {
		err := c.run(ctx, program, as)
		exit, failed := errors.AsType[*exec.ExitError](err)
		if !failed {
			return err
		}
		warning := "the cleanup did not succeed: " + exit.Error()
		if !user.IsCaller() && as == nil {
			warning += "; it ran as root, so if it is meant for " + user.Name + ", put `runuser -u " + user.Name + " --` before it"
		}
		verdict.Warn(report, warning)
		return nil
	})
	if err != nil && result.Check.Name == "" {
		return nil, err
	}
	report.Checks, report.Seconds = []audit.Check{result.Check}, time.Since(report.Started).Seconds()
	if err != nil {
		report.Gaps, report.Next = []audit.Gap{{Name: "markers", Why: err.Error()}}, fault.Cure(err)
	}
	return report, nil
}

// prepare makes the workspace absolute, and finds the command's program.
func (c *Cleanup) prepare() (program string, err error) {
	if len(c.Command) == 0 {
		return "", fault.New("name one", "there is no cleanup command")
	}
	if c.Timeout <= 0 {
		return "", fault.New("give a positive duration, such as 30m", "--timeout leaves the cleanup no time")
	}
	c.Workspace, err = filepath.Abs(c.Workspace)
	if err == nil {
		err = unix.Access(c.Workspace+"/.", unix.X_OK)
	}
	if err != nil {
		return "", fault.New("name an existing folder with --workspace", "cannot use the workspace %s: %w", c.Workspace, err)
	}
	program, err = exec.LookPath(c.Command[0])
	if err != nil {
		return "", fault.New("name a program; for a pipeline or a builtin, use `-- sh -c '...'`", "cannot run the cleanup: %w", err)
	}
	return filepath.Abs(program)
}

func (c *Cleanup) run(ctx context.Context, program string, as *account.User) error {
	late := fault.New("allow it longer with --timeout", "the cleanup took more than %v", c.Timeout)
	ctx, cancel := context.WithTimeoutCause(ctx, c.Timeout, late)
	defer cancel()
	cmd := exec.CommandContext(ctx, program)
	if as != nil {
		cmd = spawn.Command(ctx, as, program)
	}
	cmd.Args, cmd.Dir = c.Command, c.Workspace
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, c.Output, c.Output
	err := cmd.Run()
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case cmd.Process == nil:
		return fault.New("check that it is a program, or a script that starts with #!", "cannot run the cleanup: %w", err)
	}
	return err
}

// TakeBackGraded takes back the markers of a Grade that was killed, if there are
// any, so that they do not join a new baseline.
func TakeBackGraded(name string) error {
	user, err := account.Lookup(name)
	if err != nil {
		return err
	}
	ledger := gradingLedger(user)
	if _, err := os.Lstat(ledger); errors.Is(err, os.ErrNotExist) {
		return nil
	}
	return TakeBack(Options{User: user.Name, Ledger: ledger})
}

// gradingLedger returns a file that lasts as long as the markers in the login
// files would, and needs no folder to be made.
func gradingLedger(user *account.User) string {
	folders := []string{user.Home, "/var/tmp", "/tmp", "/dev/shm"}
	if os.Geteuid() == 0 {
		folders = slices.Replace(folders, 0, 1, "/var/lib", "/run")
	}
	usable := slices.IndexFunc(folders, func(folder string) bool { return unix.Access(folder, unix.W_OK|unix.X_OK) == nil })
	return filepath.Join(folders[max(usable, 0)], fmt.Sprint(".scrub-leakcheck-", user.UID))
}
