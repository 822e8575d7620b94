package main

import (
	"os"
	"slices"

	"github.com/charmbracelet/x/term"
	"github.com/spf13/cobra"

	"github.com/scrub/scrub/internal/preset"
	"github.com/scrub/scrub/scrub"
)

func uninstallCommand(g *globals) *cobra.Command {
	var yes, dropHeld bool
	cmd := &cobra.Command{
		Use:   "uninstall",
		Short: "Undo init",
		Long: `Remove the baseline, the records of past runs with their outputs and held files,
the warm folders, images, bundles and snapshots that tasks have saved, the policy
(unless --policy named it), and what a preset installed. The task user's files
are not touched.

Held files that may be someone else's are listed first. They go only if you agree
at a terminal, or pass --drop-held; --yes alone does not destroy them.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			err := scrub.Uninstall(cmd.Context(), g.options(), func(r scrub.Removal) (bool, error) {
				showRemoval(r, g.policy == "")
				switch {
				case !r.Holds():
					return false, confirm(cmd, yes, "Uninstall?")
				case !dropHeld && (yes || !term.IsTerminal(os.Stdin.Fd())): // a piped "y" has not seen the list
					return false, nil
				}
				return true, confirm(cmd, yes, "Destroy what is held, and uninstall?")
			})
			if err == nil {
				say("Uninstalled.")
			}
			return err
		},
	}
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	cmd.Flags().BoolVar(&dropHeld, "drop-held", false, "also destroy held files that may be someone else's")
	return cmd
}

func showRemoval(r scrub.Removal, withPolicy bool) {
	say("This removes the baseline and the records in %s, with tasks' outputs and files, and all that they have saved.", r.StateDir)
	if withPolicy {
		say("It also removes the policy, %s.", r.PolicyFile)
	}
	if runner, _ := preset.Load(r.StateDir); runner != nil { // Uninstall reports a damaged record
		say("It also removes the hooks of the %s runner in %s. Take any line that you added for them out of that runner's configuration, or its jobs may fail.",
			runner.System, runner.Dir)
	}
	if r.Holds() {
		say("It would destroy these, which scrubs have set aside and which may be someone else's:")
	}
	shown := worthNaming(r.Held)
	showHeld(shown)
	if more := len(r.Held) - len(shown); more > 0 {
		say("And %d more, which `scrub undo --list` shows.", more)
	}
	if len(r.Held) > 0 {
		say("`scrub undo RUN` brings a run's files back, and `scrub undo RUN --to DIR` copies them.")
	}
	if slices.ContainsFunc(r.Held, func(h scrub.HeldPath) bool { return h.Run == "" }) {
		say("What a killed scrub has set aside gets its run from the next `scrub --verify`.")
	}
	if len(r.Folders) > 0 {
		say("Folders that `scrub undo` cannot read; copy what you want by hand:")
	}
	for _, folder := range r.Folders {
		say("  %s", folder)
	}
}

// worthNaming returns all that is surely not a task's, and too little of the rest to bury that.
func worthNaming(all []scrub.HeldPath) (shown []scrub.HeldPath) {
	room := logLines
	for _, h := range all {
		if h.Whose != "another" {
			room--
		}
		if h.Whose == "another" || room >= 0 {
			shown = append(shown, h)
		}
	}
	return shown
}
