package main

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/report"
	"github.com/scrub/scrub/scrub"
)

func runCommand(g *globals) *cobra.Command {
	var o scrub.RunOptions
	cmd := &cobra.Command{
		Use:   "run [flags] -- COMMAND [ARG]...",
		Short: "Gate, run a command as the task user, then wipe and prove",
		Long: `Gates as "scrub begin" does, runs COMMAND as the task user from the baseline's
login environment, and journals it. Afterwards it kills all that COMMAND left
running, revokes its tokens, saves what it wrote in $SCRUB_OUTPUT, then WIPES and
proves. Standard output is the task's alone.

Exit codes: the task's own; 124 on time-out; 125 if the gate or the scrub after
the task did not end clean; 126 or 127 if COMMAND could not be run or found.`,
		Example: "  scrub run --team web --secret GH_TOKEN --timeout 30m -- make test",
	}
	out := addGateOutput(cmd, g)
	addLabels(cmd, &o.Task)
	addDiskFlag(cmd, &o.Disk)
	addSnapshotFlag(cmd, "from", &o.From)
	addSnapshotFlag(cmd, "save", &o.Save)
	flags := cmd.Flags()
	addCommandFlags(cmd, &o)
	files := addEvidenceFlags(cmd, g, &o.Collect)
	status := addStatusFlag(cmd, g)
	flags.Lookup("output").Usage = "write the report to this `file`"
	flags.BoolVar(&o.Fresh, "fresh", false, "give the task a view of its own, and throw that away")
	flags.StringArrayVar(&o.Inputs, "input", nil, "hash this `folder` into the receipt, and name it in $SCRUB_INPUT")
	flags.StringArrayVar(&o.Carry, "carry", nil, "restore a bundle before the task and save it after: `NAME=PATH`")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		o.Command, o.Diff, o.Admitted = args, files.diff.given(), remarkOnStart
		started := time.Now()
		result, err := scrub.Run(cmd.Context(), g.starter(), o)
		ctx, cancel := patienceForReaders(cmd.Context(), started, o.Timeout, result)
		defer cancel()
		r := result.Report
		if r == nil && err == nil && result.Gate != nil {
			r, out.options.CountsOnly = result.Gate, true
		}
		var unwritten error
		if r != nil && out.file.given() {
			unwritten = out.writeFile(ctx, r)
		}
		unwritten = errors.Join(unwritten, files.write(ctx, result, errors.Join(err, unwritten)))
		if r != nil {
			err = errors.Join(err, tellRun(out, r, result, out.asked(cmd), o.ObserveHosts))
		}
		remarkOnSnapshot(result.Receipt, err)
		return exitAs(ctx, status, result, err, unwritten)
	}
	return cmd
}

// patienceForReaders ends with the command's time, after which a reader that has stalled is
// left. Without a limit it lasts, as the command itself would have waited.
func patienceForReaders(ctx context.Context, started time.Time, timeout time.Duration, result scrub.RunResult) (context.Context, context.CancelFunc) {
	switch {
	case result.Receipt != nil && result.Receipt.CutOff != "":
		return context.WithTimeout(ctx, 0)
	case timeout > 0:
		return context.WithDeadline(ctx, started.Add(timeout))
	}
	return context.WithCancel(ctx)
}

// exitAs ends as the task did, unless a file of its was not written.
func exitAs(ctx context.Context, status *statusFile, result scrub.RunResult, failure, unwritten error) error {
	if unwritten != nil {
		result.Code = scrub.ExitNotClean
	}
	code := status.tell(ctx, result, errors.Join(failure, unwritten))
	messages.finish(ctx)
	if result.Interrupted {
		// A shell ends its loop only if the child died of the key.
		dieOf(syscall.SIGINT)
	}
	return exitCode(code)
}

// dieOf returns only if the signal does not end this process.
func dieOf(sig syscall.Signal) {
	signal.Reset(sig)
	if err := syscall.Kill(os.Getpid(), sig); err == nil {
		time.Sleep(time.Second)
	}
}

// tellRun says little about a run that went well, and keeps off standard output.
func tellRun(out *output, r *audit.Report, result scrub.RunResult, asked, observedHosts bool) (err error) {
	format := out.format
	if out.file.given() {
		format, asked = report.Text, false
	}
	shut := result.Report == nil
	if shut {
		remarkOnGate(r)
		remark("the gate stayed shut, so the task did not run")
	}
	unclean := r.Verdict() != audit.Clean && !r.Observe
	if asked || shut || unclean {
		options := out.options
		options.Colour = messages.onTerminal() && colourful(os.Stderr)
		err = report.Write(messages, r, format, options)
	} else {
		remark(r.Warnings...)
		remark(report.WarmOutcome(r.Warm)...)
	}
	if result.Receipt != nil && format == report.Text {
		remarkOnTask(result, observedHosts)
		remarkOnLacks(result.Receipt)
	}
	return err
}

func remarkOnStart(gate *audit.Report) {
	remarkOnGate(gate)
	if gate.Warm != nil {
		remark(report.WarmLine(gate.Warm))
	}
}
