package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/preset"
	"github.com/scrub/scrub/internal/report"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/task"
	"github.com/scrub/scrub/rules"
	"github.com/scrub/scrub/scrub"
)

const (
	// Jenkins gives a step up after five minutes without a heartbeat.
	defaultHookDeadline = 4 * time.Minute
	// hookGrace is how long work that has been told to stop may take to.
	hookGrace = 5 * time.Second
)

func init() { commands = append(commands, hookCommand) }

func hookCommand(g *globals) *cobra.Command {
	var events strings.Builder
	for _, name := range preset.Names() {
		fmt.Fprintf(&events, "\n    %-16s%s", name, strings.Join(preset.Events(name), ", "))
	}
	return &cobra.Command{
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
			h, err := newHook(g, args[0], args[1], cmd.OutOrStdout())
			if err != nil {
				return err
			}
			err = h.runWithDeadline(cmd.Context())
			if h.policy.Mode != rules.Observe {
				return err
			}
			if _, said := errors.AsType[exitCode](err); err != nil && !said {
				complain(err)
			}
			return nil
		},
	}
}

// hook is one call from a runner.
type hook struct {
	system  string
	event   preset.Event
	options scrub.Options
	policy  *rules.Policy
	out     io.Writer
}

// newHook reads no more than it takes to know the mode and the deadline.
func newHook(g *globals, system, event string, out io.Writer) (*hook, error) {
	h := &hook{system: system, out: out}
	var err error
	if h.event, err = preset.FindEvent(system, event); err != nil {
		return nil, err
	}
	// Without Environ: each job gets a fresh environment from its runner.
	h.options, err = scrub.Locate(g.enrolment())
	if err != nil {
		return nil, err
	}
	h.policy, err = peekPolicy(h.options.Policy)
	return h, err
}

// runWithDeadline returns on time even if the work is stuck in the kernel.
// Runners give their hooks no time-out, and a scrub that is cut off is safe.
func (h *hook) runWithDeadline(ctx context.Context) error {
	limit := cmp.Or(time.Duration(h.policy.Runner.Deadline), defaultHookDeadline)
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	job, err := h.job()
	if err != nil {
		return err
	}
	if h.policy.Mode != rules.Observe {
		defer job.Steady()()
	}
	done := make(chan error, 1)
	go func() { done <- h.run(ctx, job) }()
	select {
	case err = <-done:
		if err == nil || !errors.Is(ctx.Err(), context.DeadlineExceeded) {
			return err
		}
	case <-time.After(limit + hookGrace):
	}
	return fault.New("the next job's gate scrubs again; to allow more time, set deadline under [runner] in the policy",
		"the hook passed its deadline of %s, so nothing is proven", limit)
}

func (h *hook) job() (*preset.Job, error) {
	runner, err := preset.Load(h.options.State)
	if err != nil {
		return nil, err
	}
	if runner == nil || runner.System != h.system {
		return nil, fault.New("run `scrub init --preset "+h.system+" --if-missing`", "no %s runner is enrolled for %s, so nothing was done", h.system, h.options.User)
	}
	// The job's folder is about to be emptied, and may go.
	if err := os.Chdir("/"); err != nil {
		return nil, err
	}
	return runner.Job(h.policy, h.event, os.Getenv)
}

func (h *hook) run(ctx context.Context, job *preset.Job) error {
	if job.Postponed != "" {
		fmt.Fprintf(h.out, "scrub: the next job's gate will scrub, because %s\n", job.Postponed)
		return nil
	}
	spare(&h.options, job.Spared)
	m, err := scrub.Open(h.options)
	if err != nil {
		return err
	}
	defer m.Close()
	t, err := state.ReadTask(m.StateDir())
	if err != nil {
		return err
	}
	admitted, observing := job.Admitted(t), h.policy.Mode == rules.Observe
	if !h.event.Start {
		r, err := task.End(ctx, m)
		if err != nil {
			return err
		}
		writeMetrics(m, r)
		// Only a job that began on a clean machine made all that was found.
		return h.print(job, r, !admitted || observing)
	}
	r, err := task.Begin(ctx, m, task.BeginOptions{
		Repository: job.Labels.Repository, Team: job.Labels.Team, Trust: job.Labels.Trust, Job: job.Ticket(), Holder: job.Holder,
	})
	if err != nil {
		return err
	}
	if !admitted {
		writeMetrics(m, r)
	}
	if err := h.print(job, r, true); err != nil || admitted || observing {
		return err
	}
	return job.Late
}

// print writes to the job's log, and returns the report's exit code.
func (h *hook) print(job *preset.Job, r *audit.Report, countsOnly bool) error {
	o := report.Options{CountsOnly: countsOnly, Version: version}
	if countsOnly {
		remark(task.Nameless(r)...)
	}
	err := report.Write(h.out, r, report.Text, o)
	code := report.ExitCode(r, "")
	if job.Annotates() && (!h.event.Start || code != exitClean) {
		var summary bytes.Buffer
		err = errors.Join(err, report.Annotations(h.out, r, o), report.Write(&summary, r, report.Markdown, o))
		if err := job.Summarise(summary.Bytes()); err != nil {
			fmt.Fprintln(h.out, "scrub: could not write the step summary")
		}
	}
	if err == nil && code != exitClean {
		return exitCode(code)
	}
	return err
}
