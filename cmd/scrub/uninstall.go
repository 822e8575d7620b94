package main

import (
	"github.com/spf13/cobra"

	"github.com/scrub/scrub/internal/preset"
	"github.com/scrub/scrub/scrub"
)

func uninstallCommand(g *globals) *cobra.Command {
	var yes bool
	cmd := &cobra.Command{
		Use:   "uninstall",
		Short: "Undo init",
		Long: `Remove the baseline, the records of past runs with their outputs, the policy
(unless --policy named it), and what a preset installed. The task user's files
are not touched.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			err := scrub.Uninstall(cmd.Context(), g.options(), func(stateDir, policyFile string) error {
				say("This removes the baseline and the records in %s.", stateDir)
				if g.policy == "" {
					say("It also removes the policy, %s.", policyFile)
				}
				if runner, _ := preset.Load(stateDir); runner != nil { // Uninstall reports a damaged record
					say("It also removes the hooks of the %s runner in %s. Take them out of that runner's configuration first, or its jobs may fail.",
						runner.System, runner.Dir)
				}
				return confirm(cmd, yes, "Uninstall?")
			})
			if err == nil {
				say("Uninstalled.")
			}
			return err
		},
	}
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	return cmd
}
