package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/scrub/scrub/scrub"
)

func envCommand(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:   "env",
		Short: "Print shell lines that drop leaked variables",
		Long: `Print shell lines that drop the variables that the baseline lacks. No program
can change its caller's variables, so the calling shell has to run them.`,
		Example: `  eval "$(scrub env)"`,
		Args:    cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			return withMachine(g.caller(true), func(m *scrub.Machine) error {
				script, err := m.EnvScript()
				fmt.Print(script)
				return err
			})
		},
	}
}
