package main

import (
	"github.com/spf13/cobra"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/scrub"
)

func baselineRevert(g *globals) *cobra.Command {
	var yes bool
	var turn turn
	cmd := &cobra.Command{
		Use:   "revert [--yes] [--wait]",
		Short: "Take back the last update or accept",
		Long: `Go back to the baseline as it was before its last change, and WIPE the machine back
to that, as --verify does. It shows what that would undo, and asks first.

A credential or a login key that the change removed or edited stays as it is now.
So do the policy's file, and all that lies outside the roots.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return turn.take(cmd, g, func(m *scrub.Machine) error { return revertBaseline(cmd, g, m, yes) })
		},
	}
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	turn.addFlags(cmd)
	return cmd
}

func revertBaseline(cmd *cobra.Command, g *globals, m *scrub.Machine, yes bool) error {
	before := m.Digest()
	scrubbed, err := m.Revert(cmd.Context(), func(r *audit.Report) error {
		showWhatIsUndone(r)
		return confirm(cmd, yes, "Go back to the earlier baseline?")
	})
	if m.Digest() != before {
		say("Reverted. The digest is now %s", m.Digest())
	}
	return concludeChange(cmd.Context(), g, scrubbed, err)
}
