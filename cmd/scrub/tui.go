package main

import (
	"context"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/report"
	"github.com/scrub/scrub/rules"
	"github.com/scrub/scrub/tui"
)

func tuiCommand(g *globals) *cobra.Command {
	var readOnly bool
	var saved string
	var workspaces []string
	cmd := &cobra.Command{
		Use:   "tui",
		Short: "Look through residue, and scrub, keep or accept it",
		Long: `Audit the machine and show its residue as a tree. Mark findings to scrub, keep
or accept; nothing happens until you have reviewed the plan. The Held tab shows
what scrubs have set aside, and puts it back. Press ? for the keys.

The exit code is that of the last verdict shown.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			var last *audit.Report
			if cmd.Flags().Changed("report") {
				last, err = browse(cmd.Context(), saved)
			} else {
				last, err = tui.Triage(cmd.Context(), g.caller(readOnly), workspaces)
			}
			switch {
			case err != nil:
				return err
			case last == nil:
				return exitCode(exitUnknown)
			}
			return exitCode(report.ExitCode(last, rules.Low))
		},
	}
	cmd.Flags().BoolVar(&readOnly, "read-only", false, "only look: take no lock and change nothing")
	cmd.Flags().StringVar(&saved, "report", "", "open a JSON report `file` instead of this machine")
	cmd.Flags().StringArrayVar(&workspaces, "workspace", nil, "without a baseline, also look in this `folder`")
	return cmd
}

func readSavedReport(path string) (*audit.Report, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fault.New("`scrub audit --format json --output FILE` writes one", "cannot open the report: %w", err)
	}
	defer file.Close()
	return report.Read(file)
}

func browse(ctx context.Context, saved string) (*audit.Report, error) {
	r, err := readSavedReport(saved)
	if err != nil {
		return nil, err
	}
	return r, tui.Browse(ctx, filepath.Base(saved), r)
}
