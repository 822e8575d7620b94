package main

import (
	"context"
	"errors"
	"os"
	"os/exec"

	"github.com/spf13/cobra"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/escape"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/scrub"
)

func baselineCommand(g *globals) *cobra.Command {
	cmd := &cobra.Command{
		Use: "baseline", Short: "Show, check or change the record of the clean machine",
		Args: refuseUnknown, SuggestionsMinimumDistance: 2,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(baselineShow(g), baselineCheck(g), baselineUpdate(g), baselineAccept(g), baselineBoot(g))
	return cmd
}

func baselineShow(g *globals) *cobra.Command {
	var format string
	cmd := &cobra.Command{Use: "show", Short: "Print the baseline's digest, age and roots", Args: cobra.NoArgs}
	cmd.Flags().StringVar(&format, "format", "text", "the `format`: text or json")
	cmd.RunE = func(*cobra.Command, []string) error {
		return withMachine(g.caller(true), func(m *scrub.Machine) error {
			switch format {
			case "json":
				return escape.JSON(os.Stdout, m.Summary(), "")
			case "text":
				showSummary(m.Summary())
				return nil
			}
			return fault.New("use text or json", "a baseline cannot be shown as %q", format)
		})
	}
	return cmd
}

func baselineCheck(g *globals) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Check the stored copies and the policy",
		Long: `Read every stored copy, and name each file that could not be restored. It also
fails if the policy has changed since the baseline was recorded.`,
		Args: cobra.NoArgs,
	}
	out := addOutput(cmd, g)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return withMachine(g.caller(true), func(m *scrub.Machine) error { return out.emit(cmd.Context(), m.Check()) })
	}
	return cmd
}

func baselineUpdate(g *globals) *cobra.Command {
	var yes, filesOnly bool
	var turn turn
	var share []string
	cmd := &cobra.Command{
		Use:   "update [--yes] [--wait] [[--files-only] -- COMMAND...]",
		Short: "Record the machine as it is now",
		Long: `Make the machine's present state the baseline. Whatever a task has left would
become part of it, so it shows what differs and asks first.

With a command, it WIPES the machine as --verify does, runs the command as the
caller, and records the result without asking: nothing but the command's own
work can be recorded. If the scrub or the command fails, nothing is recorded.

With --files-only, it ends what the command left running, and undoes all else that
is no file, before it records. Use that to warm a cache without recording its daemon.

With --wait, it first waits for the running job, and lets no other in until it is done.`,
		Example: `  sudo scrub baseline update -- runuser -l runner -c 'rustup toolchain install stable'
  sudo scrub baseline update --wait -- apt-get -y upgrade
  sudo scrub baseline update --files-only -- runuser -l runner -c 'cd /srv/trusted/app && gradle build'`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 && cmd.ArgsLenAtDash() != 0 {
				return fault.New("put -- before the command", "unexpected argument %q", args[0])
			}
			if filesOnly && len(args) == 0 {
				return fault.New("name one after --", "--files-only needs a command")
			}
			return turn.take(cmd, g, func(m *scrub.Machine) error {
				m.Share(share...)
				return updateBaseline(cmd, g, m, args, yes, filesOnly)
			})
		},
	}
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	turn.addFlags(cmd)
	addShareFlag(cmd, &share)
	cmd.Flags().BoolVar(&filesOnly, "files-only", false, "record the command's files, and undo the rest of its work")
	return cmd
}

func updateBaseline(cmd *cobra.Command, g *globals, m *scrub.Machine, command []string, yes, filesOnly bool) (err error) {
	approve := func(r *audit.Report) error {
		showWhatIsRecorded(r)
		if named, err := askToName(cmd, yes, r.Unnamed, m.Share, nil); err != nil || !named {
			return err // the update refuses what is not named
		}
		return confirm(cmd, yes || len(command) > 0, "Make this the baseline for every later task?")
	}
	if len(command) > 0 {
		err = maintain(cmd.Context(), g, m, command, filesOnly, approve)
	} else {
		err = m.Update(cmd.Context(), approve)
	}
	if err == nil {
		say("Recorded. The digest is now %s", m.Digest())
	}
	return err
}

func maintain(ctx context.Context, g *globals, m *scrub.Machine, command []string, filesOnly bool, approve func(*audit.Report) error) error {
	work := exec.CommandContext(ctx, command[0], command[1:]...)
	work.Stdin, work.Stdout, work.Stderr = os.Stdin, os.Stdout, os.Stderr
	if _, err := exec.LookPath(command[0]); err != nil {
		return fault.New("check its name, or give its full path", "%w, so nothing was done", err)
	}
	around := m.Maintain
	if filesOnly {
		around = m.MaintainFiles
	}
	scrubbed, err := around(ctx, func(scrubbed *audit.Report) error {
		if len(scrubbed.Findings) > 0 {
			say("The scrub before the command undid %d findings; `scrub log` has its record.", len(scrubbed.Findings))
		}
		if err := work.Run(); err != nil {
			return fault.New("`scrub --verify` removes what it left", "%s failed (%w), so nothing was recorded", command[0], err)
		}
		return nil
	}, approve)
	if errors.Is(err, scrub.ErrNotClean) {
		defer say("The command was not run, and nothing was recorded.")
		return plainOutput(g).emit(ctx, scrubbed)
	}
	return err
}

// showWhatIsRecorded lists everything, since what is not shown would be recorded unseen.
func showWhatIsRecorded(r *audit.Report) {
	if len(r.Findings) == 0 {
		say("Nothing differs from the baseline.")
	} else {
		say("These would become part of the baseline:")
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

func baselineBoot(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:   "boot",
		Short: "Record this boot's services, mounts and variables",
		Long: `Record what a new boot, or a new container from the same image, has in place of
the baseline's processes, mounts, variables and tmpfs files. Run it once a boot,
before the first task; a second call waits for the first, and changes nothing.
Files on disk are never recorded by it.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			recorded, warnings, err := scrub.Boot(cmd.Context(), g.caller(false))
			for _, warning := range warnings {
				say("Warning: %s", warning)
			}
			if recorded {
				say("Recorded this boot.")
			} else if err == nil {
				say("This boot is recorded already.")
			}
			return err
		},
	}
}
