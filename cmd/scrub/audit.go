package main

import (
	"errors"
	"os"

	"github.com/spf13/cobra"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/scrub"
)

func auditCommand(g *globals) *cobra.Command {
	var o scrub.AuditOptions
	var workspaces []string
	cmd := &cobra.Command{
		Use:   "audit",
		Short: "Report what differs from the baseline; changes nothing",
		Long: `Report what differs from the baseline, and change nothing. Use it as a CI gate.

Without a baseline it reports the residue that its rules know by name (tokens,
history, agents' memory) and other jobs' checkouts, and never says "clean". It
then looks at your own account unless --user names another.`,
		Args: cobra.NoArgs,
	}
	cmd.Flags().BoolVar(&o.Full, "full", false, "rehash every file, check the store, and search again for writable places")
	cmd.Flags().StringArrayVar(&workspaces, "workspace", nil, "without a baseline: also look in this `folder` and above it")
	out := addOutput(cmd, g)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		for _, workspace := range workspaces {
			if info, err := os.Stat(workspace); err != nil || !info.IsDir() {
				return fault.New("name an existing folder with --workspace", "the workspace %s is not a folder", workspace)
			}
		}
		m, err := scrub.Open(g.caller(true))
		if errors.Is(err, scrub.ErrNoBaseline) && g.expect == "" {
			report, err := scrub.AuditKnown(cmd.Context(), g.caller(true), workspaces)
			if err != nil {
				return err
			}
			if os.Geteuid() == 0 && g.user == "" {
				report.Warnings = append(report.Warnings, "this looked at root's account; if tasks run as another, name it with --user")
			}
			return out.emit(cmd.Context(), report)
		} else if err != nil {
			return err
		}
		defer m.Close()
		report, err := m.Audit(cmd.Context(), o)
		if err != nil {
			return err
		}
		if len(workspaces) > 0 {
			report.Warnings = append(report.Warnings, "--workspace had no effect: with a baseline, the policy's roots are audited")
		}
		return out.emit(cmd.Context(), report)
	}
	return cmd
}
