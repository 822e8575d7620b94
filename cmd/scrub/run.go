package main

import (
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
	out := addOutput(cmd)
	addLabels(cmd, &o.Task)
	flags := cmd.Flags()
	addCommandFlags(cmd, &o)
	files := addEvidenceFlags(cmd, &o.Diff, &o.Collect)
	flags.Lookup("output").Usage = "write the report to this `file`"
	flags.BoolVar(&o.Fresh, "fresh", false, "give the task a view of its own, and throw that away")
	flags.StringArrayVar(&o.Inputs, "input", nil, "hash this `folder` into the receipt, and name it in $SCRUB_INPUT")
	flags.StringArrayVar(&o.Carry, "carry", nil, "restore a bundle before the task and save it after: `NAME=PATH`")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if flags.Changed("fail-on") {
			return errGateThreshold
		}
		o.Command, o.Admitted = args, remarkOnGate
		result, err := scrub.Run(cmd.Context(), g.starter(), o)
		r := result.Report
		if r == nil && err == nil && result.Gate != nil {
			r, out.options.CountsOnly = result.Gate, true
			remarkOnGate(r)
			remark("the gate stayed shut, so the task did not run")
		}
		if r != nil {
			err = errors.Join(err, tellRun(out, r, result, out.asked(cmd), o.ObserveHosts))
		}
		return exitAs(result, files, err)
	}
	return cmd
}

// exitAs writes a task's files, and ends as the task did.
func exitAs(result scrub.RunResult, files *evidenceFiles, err error) error {
	if unwritten := files.write(result, err); unwritten != nil {
		err, result.Code = errors.Join(err, unwritten), scrub.ExitNotClean
	}
	if err != nil {
		complain(err)
	}
	if result.Interrupted {
		// A shell ends its loop only if the child died of the key.
		signal.Reset(syscall.SIGINT)
		if syscall.Kill(os.Getpid(), syscall.SIGINT) == nil {
			time.Sleep(time.Second)
		}
	}
	return exitCode(result.Code)
}

// tellRun says little about a run that went well, and keeps off standard output.
func tellRun(out *output, r *audit.Report, result scrub.RunResult, asked, observedHosts bool) (err error) {
	format := out.format
	if out.file != "" {
		format, asked, err = report.Text, false, out.writeFile(r)
	}
	if asked || result.Report == nil || r.Verdict() != audit.Clean && !r.Observe {
		options := out.options
		options.Colour = colourful(os.Stderr)
		err = errors.Join(err, report.Write(os.Stderr, r, format, options))
	} else {
		remark(r.Warnings...)
	}
	if result.Receipt != nil && format == report.Text {
		remarkOnTask(result, observedHosts)
	}
	return err
}
