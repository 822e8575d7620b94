package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/scrub/scrub/internal/preset"
	"github.com/scrub/scrub/internal/report"
	"github.com/scrub/scrub/internal/serve"
	"github.com/scrub/scrub/scrub"
)

func hookCommand(g *globals) *cobra.Command {
	var events strings.Builder
	for _, name := range preset.Names() {
		fmt.Fprintf(&events, "\n    %-16s%s", name, strings.Join(preset.Events(name), ", "))
	}
	var served bool
	cmd := &cobra.Command{
		Use:   "hook SYSTEM EVENT",
		Short: "Gate or wipe for a CI runner; its hooks call this",
		Long: "Gates a CI job at its start, or wipes and proves at its end, sparing what the runner\n" +
			"and the live job need. `scrub init --preset SYSTEM` writes the hooks that call it.\n" +
			"It exits as `scrub --verify` does, and always with 0 in observe mode.\n\nThe events:\n" + events.String() +
			"\n\nThe runner's service calls the event \"stopped\", which scrubs a job that is still open.",
		Args: func(cmd *cobra.Command, args []string) error {
			if served && isEscort(args) {
				return nil
			}
			return cobra.ExactArgs(2)(cmd, args)
		},
		ValidArgsFunction: func(_ *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
			if len(args) == 0 {
				return preset.Names(), cobra.ShellCompDirectiveNoFileComp
			}
			return preset.Events(strings.Join(args, " ")), cobra.ShellCompDirectiveNoFileComp
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			if served && isEscort(args) {
				return escort(cmd.Context(), cmd.OutOrStdout(), args[2:])
			}
			if served {
				return announce(cmd.Context(), cmd.OutOrStdout(), args[0], args[1])
			}
			if args[1] == preset.StoppedEvent {
				return preset.Stopped(cmd.Context(), g.internal())
			}
			// Without Environ: each job gets a fresh environment from its runner.
			hook, err := preset.NewHook(g.internal(), args[0], args[1])
			if err != nil {
				return err
			}
			if hook.RunsStage() {
				return runStage(cmd.Context(), hook)
			}
			outcome, err := hook.Run(cmd.Context())
			if err == nil {
				err = tellJob(cmd.OutOrStdout(), outcome, hook.Gates())
			}
			if !hook.Observing() {
				return err
			}
			if _, said := errors.AsType[exitCode](err); err != nil && !said {
				complain(err)
			}
			return nil
		},
	}
	cmd.Flags().BoolVar(&served, "serve", false, "only announce the job to the \"scrub serve\" that started the runner")
	return cmd
}

// runStage ends as the stage did.
func runStage(ctx context.Context, hook *preset.Hook) error {
	code, err := hook.RunStage(ctx)
	if err != nil {
		complain(err)
		code = cmp.Or(code, scrub.ExitNotClean)
	}
	return exitCode(code)
}

func teller(log io.Writer) func(text string) {
	return func(text string) { fmt.Fprintln(log, "scrub:", oneLine(text)) }
}

func isEscort(args []string) bool {
	return len(args) >= 2 && args[0] == "buildkite" && args[1] == preset.EscortEvent
}

// escort ends as the job's bootstrap did, since the agent tells its server how.
func escort(ctx context.Context, log io.Writer, command []string) error {
	status, err := serve.Escort(ctx, command, teller(log))
	if err != nil {
		return err
	}
	if !status.Signaled() {
		return exitCode(status.ExitStatus())
	}
	// Go dies of no other signal without a dump.
	if slices.Contains([]syscall.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGTERM}, status.Signal()) {
		dieOf(status.Signal())
	}
	dieOf(syscall.SIGKILL)
	return exitCode(exitUnknown)
}

func announce(ctx context.Context, log io.Writer, system, event string) error {
	err := serve.Announce(ctx, system, event, teller(log))
	if errors.Is(err, serve.ErrRefused) {
		return exitCode(exitRetire)
	}
	return err
}

// tellJob writes to the job's log, and returns what fails the job.
func tellJob(log io.Writer, outcome preset.Outcome, gate bool) error {
	job, r := outcome.Job, outcome.Report
	if r == nil {
		fmt.Fprintf(log, "scrub: this job will be scrubbed before the next job begins, because %s\n", job.Postponed)
		if outcome.Warm != nil {
			fmt.Fprintln(log, "scrub:", oneLine(report.WarmLine(outcome.Warm)))
		}
		if outcome.Warm != nil && outcome.Warm.MaySave {
			fmt.Fprintln(log, "scrub: warm folders: not saved: no hook sees how this job ends; `scrub serve` does")
		}
		return nil
	}
	o := report.Options{CountsOnly: outcome.CountsOnly, Version: version}
	if o.CountsOnly {
		remarkOnGate(r)
	}
	err := report.Write(log, r, report.Text, o)
	code := scrub.ExitCode(r)
	if job.Annotates() && (!gate || code != exitClean) {
		var summary bytes.Buffer
		err = errors.Join(err, report.Annotations(log, r, o), report.Write(&summary, r, report.Markdown, o))
		if err := job.Summarise(summary.Bytes()); err != nil {
			fmt.Fprintln(log, "scrub: could not write the step summary")
		}
	}
	if err == nil && code != exitClean {
		return exitCode(code)
	}
	return cmp.Or(err, outcome.Failure)
}
