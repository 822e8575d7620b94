package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/escape"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/internal/sys/spawn"
	"github.com/scrub/scrub/leakcheck"
	"github.com/scrub/scrub/scrub"
)

func init() { commands = append(commands, leakcheckCommand) }

func leakcheckCommand(g *globals) *cobra.Command {
	var trial cleanupTrial
	cmd := &cobra.Command{
		Use:   "leakcheck [--workspace DIR] [-- CLEANUP...]",
		Short: "Show what one task leaves for the next, after scrub or after your own cleanup",
		Long: `Task A, a login shell of the task user, plants a marker on every surface. The
cleanup runs. Task B, a fresh shell, looks for the markers.

With CLEANUP it needs no baseline. It runs the user's own login files, and runs
CLEANUP in the workspace: as you, or if it is git, as the task user. Afterwards
it takes its markers back.

Without CLEANUP it tests scrub, and so wipes the enrolled machine.`,
		Example: "  scrub leakcheck -- git clean -ffdx\n  sudo scrub leakcheck --user runner --workspace /workspace -- /opt/ci/cleanup.sh",
	}
	out := addOutput(cmd)
	cmd.Flags().StringVar(&trial.workspace, "workspace", "", "the task's working `folder` (default: the current one)")
	cmd.Flags().DurationVar(&trial.timeout, "timeout", 30*time.Minute, "how long CLEANUP may take")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		var report *audit.Report
		switch dash := cmd.ArgsLenAtDash(); {
		case dash < 0 && len(args) == 0:
			report, err = leakcheckScrub(cmd.Context(), g, trial.workspace)
		case dash != 0 || len(args) == 0:
			err = fault.New("put it after --, as in `scrub leakcheck -- git clean -ffdx`", "leakcheck needs one cleanup command")
		default:
			report, err = trial.grade(cmd.Context(), g, args)
		}
		if err != nil {
			return err
		}
		return out.emit(report)
	}
	return cmd
}

func leakcheckScrub(ctx context.Context, g *globals, workspace string) (*audit.Report, error) {
	m, err := scrub.Open(g.options())
	if errors.Is(err, scrub.ErrNoBaseline) {
		return nil, fault.New("test your own cleanup with `scrub leakcheck -- COMMAND`; to test scrub's, "+fault.Cure(err), "%w", err)
	}
	if err != nil {
		return nil, err
	}
	defer m.Close()
	if workspace == "" {
		return m.Leakcheck(ctx)
	}
	user, err := account.Lookup(m.User())
	if err != nil {
		return nil, err
	}
	if workspace, err = filepath.Abs(workspace); err != nil {
		return nil, err
	}
	roots := slices.Concat(m.Policy().Workspaces, m.Policy().Restore)
	if !slices.ContainsFunc(roots, func(root string) bool { return user.Expand(root) == workspace }) {
		return nil, fault.New("leave out --workspace: a test of scrub uses the policy's", "%s is neither a workspace nor under restore in %s", workspace, m.PolicyFile())
	}
	report, err := m.Leakcheck(ctx)
	if err == nil && user.Expand(roots[0]) != workspace && !plantedIn(report, workspace) {
		report.Warnings = append(report.Warnings, "no marker was planted in "+workspace+"; for that, put it first under workspaces in the policy")
	}
	return report, err
}

func plantedIn(r *audit.Report, folder string) bool {
	return slices.ContainsFunc(r.Checks, func(c audit.Check) bool {
		return slices.ContainsFunc(c.Rows, func(row audit.Row) bool { return strings.HasPrefix(row.Detail, folder+"/") })
	})
}

// cleanupTrial grades a cleanup that is not scrub.
type cleanupTrial struct {
	workspace string
	timeout   time.Duration
	as        *account.User // nil for the caller
}

func (c cleanupTrial) grade(ctx context.Context, g *globals, command []string) (*audit.Report, error) {
	if c.timeout <= 0 {
		return nil, fault.New("give a positive duration, such as 30m", "--timeout leaves the cleanup no time")
	}
	user, err := leakcheckUser(g.options())
	if err != nil {
		return nil, err
	}
	if c.workspace, err = filepath.Abs(c.workspace); err == nil {
		err = unix.Access(c.workspace+"/.", unix.X_OK)
	}
	if err != nil {
		return nil, fault.New("name an existing folder with --workspace", "cannot use the workspace %s: %w", c.workspace, err)
	}
	program, err := exec.LookPath(command[0])
	if err == nil {
		program, err = filepath.Abs(program)
	}
	if err != nil {
		return nil, fault.New("name a program; for a pipeline or a builtin, use `-- sh -c '...'`", "cannot run the cleanup: %w", err)
	}
	// A repository's configuration can run programs, so git refuses another user's.
	who := "you"
	if !user.IsCaller() && filepath.Base(program) == "git" {
		c.as, who = user, user.Name
	}
	fmt.Fprintln(os.Stderr, escape.Text(fmt.Sprintf("leakcheck runs %s's own login files, and then `%s` as %s, in %s. It takes its markers back afterwards.",
		user.Name, strings.Join(command, " "), who, c.workspace)))

	report := &audit.Report{Command: "leakcheck", User: user.Name, Started: time.Now()}
	options := leakcheck.Options{User: user.Name, Workspace: c.workspace, Ledger: leakcheckLedger(user)}
	result, err := leakcheck.Run(ctx, options, func(ctx context.Context) error {
		err := c.run(ctx, program, command)
		if exit, ok := errors.AsType[*exec.ExitError](err); ok {
			warning := "the cleanup did not succeed: " + exit.Error()
			if !user.IsCaller() && c.as == nil {
				warning += "; it ran as root, so if it is meant for " + user.Name + ", put `runuser -u " + user.Name + " --` before it"
			}
			report.Warnings = append(report.Warnings, warning)
			return nil
		}
		return err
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

// run gives the cleanup's output to standard error, so that the report stands alone.
func (c cleanupTrial) run(ctx context.Context, program string, command []string) error {
	late := fault.New("allow it longer with --timeout", "the cleanup took more than %v", c.timeout)
	ctx, cancel := context.WithTimeoutCause(ctx, c.timeout, late)
	defer cancel()
	cmd := exec.CommandContext(ctx, program)
	if c.as != nil {
		cmd = spawn.Command(ctx, c.as, program)
	}
	cmd.Args, cmd.Dir = command, c.workspace
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stderr, os.Stderr
	err := cmd.Run()
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case cmd.Process == nil:
		return fault.New("check that it is a program, or a script that starts with #!", "cannot run the cleanup: %w", err)
	}
	return err
}

func leakcheckUser(o scrub.Options) (*account.User, error) {
	located, err := scrub.Locate(o)
	if err != nil {
		return nil, err
	}
	return account.Lookup(located.User)
}

// leakcheckLedger returns a file that lasts as long as the markers in the login
// files would, and needs no folder to be made.
func leakcheckLedger(user *account.User) string {
	folders := []string{user.Home, "/var/tmp", "/tmp", "/dev/shm"}
	if os.Geteuid() == 0 {
		folders = slices.Replace(folders, 0, 1, "/var/lib", "/run")
	}
	usable := slices.IndexFunc(folders, func(folder string) bool { return unix.Access(folder, unix.W_OK|unix.X_OK) == nil })
	return filepath.Join(folders[max(usable, 0)], fmt.Sprint(".scrub-leakcheck-", user.UID))
}

// takeBackMarkers keeps those of a killed leakcheck out of a new baseline.
func takeBackMarkers(o scrub.Options) error {
	user, err := leakcheckUser(o)
	if err != nil {
		return err
	}
	ledger := leakcheckLedger(user)
	if _, err := os.Lstat(ledger); errors.Is(err, os.ErrNotExist) {
		return nil
	}
	return leakcheck.TakeBack(leakcheck.Options{User: user.Name, Ledger: ledger})
}
