package main

import (
	"github.com/spf13/cobra"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/task"
	"github.com/scrub/scrub/scrub"
)

func beginCommand(g *globals) *cobra.Command {
	var o scrub.BeginOptions
	cmd := &cobra.Command{
		Use:   "begin",
		Short: "Gate and open a task; wipes first if the machine is not clean",
		Long: `WIPES and proves if the last task never ended or the machine is not clean, applies
the reuse policy, and records a task as open. Start the task only on exit 0, and
end it with "scrub end" or "scrub --verify". "scrub exec" runs a command in it.
While the caller lives, those are refused from outside its process tree.

The output may land in another team's log, so it gives counts; "scrub log" has
the names.`,
		Example: "  scrub begin --repository acme/shop --team web --trust main",
		Args:    cobra.NoArgs,
	}
	out := addGateOutput(cmd, g)
	out.options.CountsOnly = true
	addLabels(cmd, &o.Task)
	addDiskFlag(cmd, &o.Disk)
	cmd.Flags().BoolVar(&o.Watch, "watch", false, "journal the task in the background, until the next scrub")
	cmd.Flags().BoolVar(&o.Fresh, "fresh", false, "give the task a view of its own, which only \"scrub exec\" enters")
	cmd.Flags().BoolVar(&o.Confine, "confine", false, "with --fresh: confine each of its commands, so that it may run beside others")
	cmd.Flags().IntVar(&o.Holder, "holder", 0, "the task is alive while this `pid` is; 0 for none (default: the caller)")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if !cmd.Flags().Changed("holder") {
			o.Holder = task.Caller()
		}
		r, err := scrub.Begin(cmd.Context(), g.caller(false), o)
		if err != nil {
			return err
		}
		remarkOnGate(r)
		return out.emit(cmd.Context(), r)
	}
	return cmd
}

// remarkOnGate prints what may be said beside a gate's counts.
func remarkOnGate(r *audit.Report) {
	if r.Retired != "" {
		remark("retired, because " + r.Retired)
	}
	remark(r.ForAnyone...)
}
