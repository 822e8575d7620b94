package main

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"strings"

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
			"It exits as `scrub --verify` does, and always with 0 in observe mode.\n\nThe events:\n" + events.String(),
		Args: cobra.ExactArgs(2),
		ValidArgsFunction: func(_ *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
			if len(args) == 0 {
				return preset.Names(), cobra.ShellCompDirectiveNoFileComp
			}
			return preset.Events(strings.Join(args, " ")), cobra.ShellCompDirectiveNoFileComp
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			if served {
				return announce(cmd.OutOrStdout(), args[0], args[1])
			}
			// Without Environ: each job gets a fresh environment from its runner.
			hook, err := preset.NewHook(g.internal(), args[0], args[1])
			if err != nil {
				return err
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

func announce(log io.Writer, system, event string) error {
	err := serve.Announce(system, event, func(text string) { fmt.Fprintln(log, "scrub:", oneLine(text)) })
	if errors.Is(err, serve.ErrRefused) {
		return exitCode(exitRetire)
	}
	return err
}

// tellJob writes to the job's log, and returns what fails the job.
func tellJob(log io.Writer, outcome preset.Outcome, gate bool) error {
	job, r := outcome.Job, outcome.Report
	if r == nil {
		fmt.Fprintf(log, "scrub: the next job's gate will scrub, because %s\n", job.Postponed)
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
