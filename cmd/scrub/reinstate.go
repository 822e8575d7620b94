package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/scrub/scrub/scrub"
)

func reinstateCommand(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:   "reinstate",
		Short: "Lift a retirement",
		Long: `Lifts a retirement. The machine's labels, task count and lifetime start afresh,
and the next begin or run scrubs and proves it first. Also replaces a damaged
task record. It does not restart a service that on_retire stopped.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			m, err := scrub.Open(g.options())
			if err != nil {
				return err
			}
			defer m.Close()
			lifted, err := m.Reinstate()
			switch {
			case err != nil:
				return err
			case lifted:
				fmt.Fprintln(cmd.OutOrStdout(), "reinstated; the next task begins with a scrub and a proof")
			default:
				fmt.Fprintln(cmd.OutOrStdout(), "this machine is not retired, so nothing changed")
			}
			return nil
		},
	}
}
