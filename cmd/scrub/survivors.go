package main

import (
	"github.com/spf13/cobra"

	"github.com/scrub/scrub/scrub"
)

func survivorsCommand(g *globals) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "survivors",
		Short: "List what outlives a scrub, and what scrub cannot see",
		Long: `List everything that outlives a scrub, each with its reason, and every gap.
It searches the machine afresh, and changes nothing. Its verdict is an audit's: 1 if
there is residue too, 2 if the policy does not acknowledge a gap.`,
		Args: cobra.NoArgs,
	}
	out := addOutput(cmd, g)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return withMachine(g.caller(true), func(m *scrub.Machine) error {
			report, err := m.Survivors(cmd.Context())
			if err != nil {
				return err
			}
			return out.emit(cmd.Context(), report)
		})
	}
	return cmd
}
