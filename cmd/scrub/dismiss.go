package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/scrub/scrub/scrub"
)

func dismissCommand(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:   "dismiss [RUN]...",
		Short: "Give up on a failed revocation or on_end",
		Long: `Forgets the failed revocations and on_end of each RUN, or of every run, so that no
gate tries them again and the machine is healthy. It revokes nothing: do that by
hand first, or make sure that the tokens have expired. "scrub status" lists them.`,
		Example: "  sudo scrub dismiss 41",
		RunE: func(cmd *cobra.Command, args []string) error {
			m, err := scrub.Open(g.options())
			if err != nil {
				return err
			}
			defer m.Close()
			runs, err := m.Dismiss(args...)
			switch {
			case err != nil:
				return err
			case len(runs) > 0:
				fmt.Fprintln(cmd.OutOrStdout(), "dismissed run", strings.Join(runs, ", "))
			default:
				fmt.Fprintln(cmd.OutOrStdout(), "no revocation has failed, so nothing changed")
			}
			return nil
		},
	}
}
