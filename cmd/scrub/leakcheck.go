package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/escape"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/leakcheck"
	"github.com/scrub/scrub/scrub"
)

func leakcheckCommand(g *globals) *cobra.Command {
	var cleanup leakcheck.Cleanup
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
	out := addOutput(cmd, g)
	cmd.Flags().StringVar(&cleanup.Workspace, "workspace", "", "the task's working `folder` (default: the current one)")
	cmd.Flags().DurationVar(&cleanup.Timeout, "timeout", 30*time.Minute, "how long CLEANUP may take")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		var report *audit.Report
		switch dash := cmd.ArgsLenAtDash(); {
		case dash < 0 && len(args) == 0:
			report, err = leakcheckScrub(cmd.Context(), g, cleanup.Workspace)
		case dash != 0 || len(args) == 0:
			err = fault.New("put it after --, as in `scrub leakcheck -- git clean -ffdx`", "leakcheck needs one cleanup command")
		default:
			cleanup.Command = args
			report, err = grade(cmd.Context(), g, cleanup)
		}
		if err != nil {
			return err
		}
		return out.emit(cmd.Context(), report)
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
	return m.Leakcheck(ctx, workspace)
}

// grade gives the cleanup's output to standard error, so that the report stands alone.
func grade(ctx context.Context, g *globals, cleanup leakcheck.Cleanup) (*audit.Report, error) {
	located, err := scrub.Locate(g.options())
	if err != nil {
		return nil, err
	}
	cleanup.User, cleanup.Output = located.User, os.Stderr
	cleanup.Starting = func(workspace, as string) {
		fmt.Fprintln(os.Stderr, escape.Text(fmt.Sprintf("leakcheck runs %s's own login files, and then `%s` as %s, in %s. It takes its markers back afterwards.",
			cleanup.User, strings.Join(cleanup.Command, " "), cmp.Or(as, "you"), workspace)))
	}
	return leakcheck.Grade(ctx, cleanup)
}
