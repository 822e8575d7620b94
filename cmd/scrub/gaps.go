package main

import (
	"os"

	"github.com/charmbracelet/x/term"
	"github.com/spf13/cobra"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/redact"
	"github.com/scrub/scrub/scrub"
)

func openGaps(p *scrub.Proposal) (lines []string) {
	for _, gap := range p.Gaps {
		if !gap.Acknowledged {
			lines = append(lines, gap.Name+": "+gap.Why)
		}
	}
	return lines
}

// askAboutGaps asks only a person at a terminal.
func askAboutGaps(cmd *cobra.Command, unasked bool, p *scrub.Proposal) error {
	if unasked || !term.IsTerminal(os.Stdin.Fd()) {
		return nil
	}
	for _, gap := range p.Gaps {
		if gap.Acknowledged {
			continue
		}
		answer, err := ask(cmd, "May "+redact.Line(gap.Name)+" go unchecked? [y/N]")
		if err == nil && answer == 'y' {
			err = p.Acknowledge(gap.Name)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func baselineAcknowledge(g *globals) *cobra.Command {
	var why string
	var turn turn
	cmd := &cobra.Command{
		Use:   "acknowledge GAP... --why TEXT",
		Short: "Let something that scrub cannot see go unchecked",
		Long: `Add a [[keep]] entry for each gap, by the name that a report gives it, and record
the policy as "baseline update" does. What tasks leave there reaches the next.
It refuses a name that "scrub survivors" does not list as a gap.`,
		Example: `  sudo scrub baseline acknowledge /mnt/artifacts --why 'jobs share it on purpose'`,
		Args:    cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, names []string) error {
			if why == "" {
				return fault.New("give one with --why", "a gap needs a reason, so nothing was done")
			}
			return turn.take(cmd, g, func(m *scrub.Machine) error {
				err := m.Acknowledge(cmd.Context(), why, names...)
				if err != nil {
					return err
				}
				return recordPolicy(cmd, g, m)
			})
		},
	}
	cmd.Flags().StringVar(&why, "why", "", "the reason, which reports show")
	turn.addFlags(cmd)
	return cmd
}

func baselineCoverRoot(g *globals) *cobra.Command {
	var inPlace bool
	var turn turn
	cmd := &cobra.Command{
		Use:   "cover-root",
		Short: "Stop letting what tasks do as root go unchecked",
		Long: `Take out of the policy the gaps for sudo, root tasks and the container daemon that
an earlier "init" wrote, and record it. Tasks then get a view of the whole system
if this machine can give one. Otherwise the system is compared after each.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return turn.take(cmd, g, func(m *scrub.Machine) error {
				if err := m.CoverRoot(inPlace); err != nil {
					return err
				}
				if m.Policy().Task.Fresh {
					say("Each task now gets a view of the whole system. A job cannot use systemctl there, nor change the firewall, sysctls or modules.")
				}
				return recordPolicy(cmd, g, m)
			})
		},
	}
	cmd.Flags().BoolVar(&inPlace, "in-place", false, "go on wiping in place")
	turn.addFlags(cmd)
	return cmd
}

// recordPolicy records an edit that scrub has just made, unless that has changed nothing.
func recordPolicy(cmd *cobra.Command, g *globals, m *scrub.Machine) error {
	if !m.PolicyEdited() {
		say("The policy says so already.")
		return nil
	}
	return updateBaseline(cmd, g, m, nil, updateFlags{yes: true})
}
