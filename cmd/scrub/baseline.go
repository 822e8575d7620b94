package main

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/scrub/scrub/internal/escape"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/scrub"
)

func baselineCommand(g *globals) *cobra.Command {
	cmd := &cobra.Command{
		Use: "baseline", Short: "Show, check or change the record of the clean machine",
		Args: refuseUnknown, SuggestionsMinimumDistance: 2,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(baselineShow(g), baselineCheck(g), baselineUpdate(g), baselineAccept(g), baselineRevert(g),
		baselineAcknowledge(g), baselineCoverRoot(g), baselineBoot(g))
	return cmd
}

func baselineShow(g *globals) *cobra.Command {
	var format string
	cmd := &cobra.Command{Use: "show", Short: "Print the baseline's digest, age and roots", Args: cobra.NoArgs}
	cmd.Flags().StringVar(&format, "format", "text", "the `format`: text or json")
	cmd.RunE = func(*cobra.Command, []string) error {
		return withMachine(g.caller(true), func(m *scrub.Machine) error {
			switch format {
			case "json":
				return escape.JSON(os.Stdout, m.Summary(), "")
			case "text":
				showSummary(m.Summary())
				return nil
			}
			return fault.New("use text or json", "a baseline cannot be shown as %q", format)
		})
	}
	return cmd
}

func baselineCheck(g *globals) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Check the stored copies and the policy",
		Long: `Read every stored copy, and name each file that could not be restored. It also
fails if the policy has changed since the baseline was recorded.`,
		Args: cobra.NoArgs,
	}
	out := addOutput(cmd, g)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return withMachine(g.caller(true), func(m *scrub.Machine) error { return out.emit(cmd.Context(), m.Check()) })
	}
	return cmd
}

func baselineBoot(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:   "boot",
		Short: "Record this boot's services, mounts and variables",
		Long: `Record what a new boot, or a new container from the same image, has in place of
the baseline's processes, mounts, variables and tmpfs files. Run it once a boot,
before the first task; a second call waits for the first, and changes nothing.
Files on disk are never recorded by it.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			recorded, warnings, err := scrub.Boot(cmd.Context(), g.caller(false))
			for _, warning := range warnings {
				say("Warning: %s", warning)
			}
			if recorded {
				say("Recorded this boot.")
			} else if err == nil {
				say("This boot is recorded already.")
			}
			return err
		},
	}
}
