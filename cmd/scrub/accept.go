package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/scrub"
)

func baselineAccept(g *globals) *cobra.Command {
	var yes bool
	var turn turn
	cmd := &cobra.Command{
		Use:   "accept [--yes] [--wait] PATH...",
		Short: "Record some paths as they are now",
		Long: `Make what differs at or below each PATH part of the baseline, and nothing else.
It shows the changes and asks first. "~/" is the task user's home.`,
		Example: "  sudo scrub baseline accept --yes /home/runner/.ssh/authorized_keys",
		Args:    cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, paths []string) error {
			return turn.take(cmd, g, func(m *scrub.Machine) error { return acceptPaths(cmd, m, paths, yes) })
		},
	}
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	turn.addFlags(cmd)
	return cmd
}

// turn says whether a change to the baseline waits for a moment between two jobs.
type turn struct {
	wait  bool
	limit time.Duration
}

func (t *turn) addFlags(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&t.wait, "wait", false, "wait for the running job, and hold the gate until done")
	cmd.Flags().DurationVar(&t.limit, "wait-timeout", 0, "as --wait, but give up after this long, such as 30m")
}

func (t *turn) take(cmd *cobra.Command, g *globals, use func(*scrub.Machine) error) error {
	if !t.wait && t.limit == 0 {
		return withMachine(g.caller(false), use)
	}
	waiting := cmd.Context()
	if t.limit != 0 {
		var cancel func()
		waiting, cancel = context.WithTimeoutCause(waiting, t.limit, fault.New("try again, or allow more time", "a job was still running after %s, so nothing was done", t.limit))
		defer cancel()
	}
	return scrub.BetweenJobs(waiting, g.caller(false), func(line string) { remark(line) }, use)
}

func acceptPaths(cmd *cobra.Command, m *scrub.Machine, paths []string, yes bool) error {
	before := m.Digest()
	err := m.AcceptPaths(cmd.Context(), paths, func(r *audit.Report) error {
		showWhatIsRecorded(r)
		return confirm(cmd, yes || len(r.Findings) == 0, "Give these to every later task?")
	})
	if m.Digest() != before {
		say("Recorded. The digest is now %s", m.Digest())
	}
	return err
}
