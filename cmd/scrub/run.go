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
	out := addOutput(cmd)
	addLabels(cmd, &o.Task)
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	flags.Lookup("output").Usage = "write the report to this `file`"
	flags.StringVar(&o.Dir, "dir", "", "start in this `folder` (default: here, if the task user may be)")
	flags.StringArrayVar(&o.Inputs, "input", nil, "hash this `folder` into the receipt, and name it in $SCRUB_INPUT")
	flags.StringArrayVar(&o.Env, "env", nil, "pass on the variable `NAME`, or set NAME=VALUE")
	flags.StringArrayVar(&o.Secrets, "secret", nil, "pass on the variable `NAME`, and revoke its token as the policy's [[revoke]] says")
	flags.StringArrayVar(&o.Carry, "carry", nil, "restore a bundle before the task and save it after: `NAME=PATH`")
	flags.DurationVar(&o.Timeout, "timeout", 0, "end the task after this long, such as 30m")
	flags.BoolVar(&o.Confine, "confine", false, "bound the task's files, network, privileges and resources")
	flags.BoolVar(&o.NoWatch, "no-watch", false, "keep no journal")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if flags.Changed("fail-on") {
			return errGateThreshold
		}
		o.Command, o.Admitted = args, remarkOnGate
		result, err := runTask(cmd.Context(), g, o, out, out.asked(cmd))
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
	return cmd
}

func runTask(ctx context.Context, g *globals, o scrub.RunOptions, out *output, asked bool) (result scrub.RunResult, err error) {
	options := g.caller(false)
	options.Environ = nil // the task inherits none of it
	result.Code = scrub.ExitNotClean
	err = atGate(ctx, options, func(m *scrub.Machine) (err error) {
		result, err = m.Run(ctx, o)
		r := result.Report
		if r == nil && (err != nil || result.Gate == nil) {
			return err
		}
		if r == nil {
			r, out.options.CountsOnly = result.Gate, true
			remarkOnGate(r)
			remark("the gate stayed shut, so the task did not run")
		}
		return errors.Join(err, tellRun(out, r, result, asked))
	})
	return result, err
}

// tellRun says little about a run that went well, and keeps off standard output.
func tellRun(out *output, r *audit.Report, result scrub.RunResult, asked bool) (err error) {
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
	if receipt := result.Receipt; receipt != nil && format == report.Text {
		if receipt.Ceiling != "" || result.Code == scrub.ExitTimeout && receipt.CutOff != "" {
			remark("the task was stopped: " + receipt.CutOff)
		}
		if receipt.Outputs != nil {
			remark("outputs: " + outputsText(receipt.Outputs))
		}
	}
	return err
}
