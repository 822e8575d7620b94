package main

import (
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/scrub/scrub/scrub"
)

const runUsage = "the task's `run`, if the caller holds several"

func execCommand(g *globals) *cobra.Command {
	var o scrub.RunOptions
	var run string
	cmd := &cobra.Command{
		Use:   "exec [flags] -- COMMAND [ARG]...",
		Short: "Run a command inside the task that begin opened",
		Long: `Runs COMMAND as the task user in the open task, and in its view if it is fresh.
It wipes nothing. So a set-up, an agent and a grader share files, while each has
its own rights. --diff shows what this command alone has changed.

Exit codes are those of "scrub run".`,
		Example: "  scrub exec --allow api.example.com:443 --tripwire /srv/answers --diff agent.patch -- ./agent",
	}
	addCommandFlags(cmd, &o)
	files := addEvidenceFlags(cmd, g, &o.Collect)
	status := addStatusFlag(cmd, g)
	cmd.Flags().StringVar(&run, "run", "", runUsage)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		o.Command, o.Diff = args, files.diff.given()
		started := time.Now()
		result, err := scrub.Exec(cmd.Context(), g.starter(), run, o)
		ctx, cancel := patienceForReaders(cmd.Context(), started, o.Timeout, result)
		defer cancel()
		unwritten := files.write(ctx, result, err)
		if result.Receipt != nil {
			remark(result.Receipt.Notes...)
			remarkOnTask(result, o.ObserveHosts)
		}
		if result.Receipt != nil && files.receipt.given() { // what it lacks may be an earlier command's
			remarkOnLacks(result.Receipt)
		}
		return exitAs(ctx, status, result, err, unwritten)
	}
	return cmd
}

func endCommand(g *globals) *cobra.Command {
	var o scrub.EndOptions
	var run string
	cmd := &cobra.Command{
		Use:   "end",
		Short: "End the task that begin opened: wipe, then prove",
		Long: `Does what "scrub --verify" does, for one task. It can first take the task's diff
from the baseline. A fresh task's view is dropped, and the tasks beside it go on.`,
		Example: "  scrub end --receipt receipt.json",
		Args:    cobra.NoArgs,
	}
	out := addOutput(cmd, g)
	files := addEvidenceFlags(cmd, g, &o.Collect)
	cmd.Flags().StringVar(&run, "run", "", runUsage)
	addSnapshotFlag(cmd, "save", &o.Save)
	exit := cmd.Flags().Int("exit", 0, "the task's own exit `code`; 0 lets it save its warm folders (default: that of its commands)")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		o.Diff = files.diff.given()
		if cmd.Flags().Changed("exit") {
			o.Exit = exit
		}
		result, err := scrub.End(cmd.Context(), g.caller(false), run, o)
		err = errors.Join(err, files.write(cmd.Context(), result, err))
		if result.Report == nil {
			return err
		}
		verdict := out.emit(cmd.Context(), result.Report)
		remarkOnSnapshot(result.Receipt, err)
		if err != nil {
			return err
		}
		return verdict
	}
	return cmd
}
