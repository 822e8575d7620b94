package main

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"slices"

	"github.com/spf13/cobra"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/scrub"
)

// updateFlags are those of `baseline update`.
type updateFlags struct {
	yes, all, filesOnly bool
	share               []string
}

func baselineUpdate(g *globals) *cobra.Command {
	var flags updateFlags
	var turn turn
	cmd := &cobra.Command{
		Use:   "update [--yes] [--wait] [--all] [-- COMMAND...]",
		Short: "Record a command's work, a change of policy, or the machine as it is now",
		Long: `With a command, it WIPES the machine as --verify does, runs the command as the
caller, and records the files that it has left. It ends the command's daemons and
undoes all else that is no file, unless --all is given. If the scrub or the command
fails, none of its work is recorded.

After an edit of the policy, it records the policy and not the machine. Where the
policy reaches further than before, it first shows what tasks could have left there,
and asks. It then WIPES the old roots.

Otherwise it shows what differs from the baseline, asks, and records that. It first
scrubs a task that is still open. What a scrub has failed to undo takes --all.

It exits 0 only if the machine can then take a task. "scrub baseline revert" takes
the change back. With --wait, it first waits for the running job, and lets no other
in until it is done.`,
		Example: `  sudo scrub baseline update -- runuser -l runner -c 'rustup toolchain install stable'
  sudo DEBIAN_FRONTEND=noninteractive scrub baseline update --wait -- apt-get -y upgrade
  sudo scrub baseline update --all -- docker pull node:22`,
		RunE: func(cmd *cobra.Command, args []string) error {
			switch {
			case len(args) > 0 && cmd.ArgsLenAtDash() != 0:
				return fault.New("put -- before the command", "unexpected argument %q", args[0])
			case flags.filesOnly && len(args) == 0:
				return fault.New("name one after --", "--files-only needs a command")
			case flags.filesOnly && flags.all:
				return fault.New("give one of them", "--files-only and --all contradict each other")
			}
			return turn.take(cmd, g, func(m *scrub.Machine) error { return updateBaseline(cmd, g, m, args, flags) })
		},
	}
	cmd.Flags().BoolVarP(&flags.yes, "yes", "y", false, "do not ask")
	turn.addFlags(cmd)
	addShareFlag(cmd, &flags.share)
	cmd.Flags().BoolVar(&flags.all, "all", false, "also record a command's daemons, keys and containers; without one, all that differs")
	cmd.Flags().BoolVar(&flags.filesOnly, "files-only", false, "record only the command's files, which is the default")
	return cmd
}

func updateBaseline(cmd *cobra.Command, g *globals, m *scrub.Machine, command []string, flags updateFlags) (err error) {
	m.Share(flags.share...)
	o := scrub.UpdateOptions{All: flags.all, Approve: func(r *audit.Report) error {
		question, unasked := "Make this the baseline for every later task?", len(command) > 0
		switch r.Command {
		case audit.DryRunCommand:
			showWhatIsUndone(r)
			question = "Scrub the machine?"
		case audit.PolicyCommand:
			showPolicyChange(r)
			risksNothing := len(r.Findings) == 0 && (r.Next == "" || len(r.AtRisk) == 0)
			question, unasked = "Record this for every later task?", unasked && risksNothing
		default:
			showWhatIsRecorded(r)
		}
		if r.Next != "" {
			say("Note: %s.", r.Next)
		}
		if named, err := askToName(cmd, flags.yes, r.Unnamed, m.Share, nil); err != nil || !named {
			return err // the update refuses what is not named
		}
		return confirm(cmd, flags.yes || unasked, question)
	}}
	if len(command) > 0 {
		o.Work, err = workOf(cmd.Context(), command)
		if err != nil {
			return err
		}
	}
	before := m.Digest()
	scrubbed, err := m.UpdateWith(cmd.Context(), o)
	if m.Digest() != before {
		say("Recorded. The digest is now %s", m.Digest())
	}
	return concludeChange(cmd.Context(), g, scrubbed, err)
}

func workOf(ctx context.Context, command []string) (func(*audit.Report) error, error) {
	if _, err := exec.LookPath(command[0]); err != nil {
		return nil, fault.New("check its name, or give its full path", "%w, so nothing was done", err)
	}
	return func(scrubbed *audit.Report) error {
		showScrub(scrubbed)
		work := exec.CommandContext(ctx, command[0], command[1:]...)
		work.Stdin, work.Stdout, work.Stderr = os.Stdin, os.Stdout, os.Stderr
		if err := work.Run(); err != nil {
			return fault.New("`scrub --verify` removes what it left", "%s failed (%w), so nothing was recorded of its work", command[0], err)
		}
		return nil
	}, nil
}

// concludeChange shows the last scrub of a change: whole, and with its exit code, if no task can start.
func concludeChange(ctx context.Context, g *globals, scrubbed *audit.Report, err error) error {
	switch {
	case errors.Is(err, scrub.ErrNotClean):
		defer say("The command was not run, and nothing was recorded of the machine.")
	case errors.Is(err, scrub.ErrUnfit):
		defer say("The baseline was changed, but no task can start until that is mended.")
	default:
		if err == nil && scrubbed != nil {
			showScrub(scrubbed)
		}
		return err
	}
	return plainOutput(g).emit(ctx, scrubbed)
}

func showScrub(r *audit.Report) {
	if undone := slices.DeleteFunc(slices.Clone(r.Findings), audit.Finding.Remains); len(undone) > 0 {
		say("Findings that the scrub undid: %d. `scrub log` has its record, and `scrub undo` lists what it set aside.", len(undone))
	}
}

func showWhatIsRecorded(r *audit.Report) {
	showChange(r, "These would become part of the baseline:", "Nothing differs from the baseline.")
}

func showWhatIsUndone(r *audit.Report) {
	showChange(r, "The scrub would UNDO these:", "The scrub has nothing to undo.")
}

func showPolicyChange(r *audit.Report) {
	say("This records the policy. Where the baseline has looked before, it takes in nothing.")
	showChange(r, "It has never looked at these, so a task may have left them. They would become part of it:", "")
}

// showChange lists everything, since what is not shown would be decided unseen.
func showChange(r *audit.Report, heading, ifNone string) {
	if len(r.Findings) > 0 {
		say("%s", heading)
	} else if ifNone != "" {
		say("%s", ifNone)
	}
	for _, f := range r.Masked().Findings {
		say("  %-8s  %-12s  %s", f.Change, f.Kind, describeFinding(f))
	}
	showReach(r.Keeps, r.AtRisk)
	showLeftOut(r.LeftOut)
	showUnnamed(r.Unnamed)
	for _, warning := range r.Warnings {
		say("Warning: %s", warning)
	}
}
