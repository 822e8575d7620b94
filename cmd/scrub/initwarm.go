package main

import (
	"os"
	"strings"

	"github.com/charmbracelet/x/term"
	"github.com/spf13/cobra"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/rules"
	"github.com/scrub/scrub/scrub"
)

// startsCold reports whether a policy throws the usual caches away, and hands none on.
func startsCold(p *rules.Policy) bool { return len(p.Warm) == 0 && !p.FilesOnly }

// propose offers warm folders to a person at a terminal who has not said whether there are to be any.
func propose(cmd *cobra.Command, g *globals, f initFlags) (*scrub.Proposal, error) {
	proposal, err := scrub.Propose(cmd.Context(), g.caller(false), f.EnrolOptions)
	if err != nil || f.yes || cmd.Flags().Changed("warm") || !startsCold(proposal.Policy) || !term.IsTerminal(os.Stdin.Fd()) {
		return proposal, err
	}
	say("Every job will start cold, since each scrub removes what the last one has downloaded and built.")
	answer, err := ask(cmd, "Keep the usual tools' caches warm, for each repository by itself? [y/N]")
	if err != nil || answer != 'y' {
		return proposal, err
	}
	f.Warm = true
	return scrub.Propose(cmd.Context(), g.caller(false), f.EnrolOptions)
}

func showWarm(p *rules.Policy) {
	var paths []string
	for _, warm := range p.Warm {
		paths = append(paths, warm.Path)
	}
	section("These are warm: each task gets its own copy, as its repository's last trusted job has left it:", paths)
}

// warmLater prints what --warm would add to the policy of a machine that is enrolled. An edit could
// shut the gate until it is recorded, so the operator chooses the moment.
func warmLater(cmd *cobra.Command, g *globals, f initFlags) error {
	return withMachine(g.caller(true), func(m *scrub.Machine) error {
		entries, cold, err := m.ProposeWarm(cmd.Context(), f.JobEnviron)
		for _, line := range cold {
			remark("Warning: " + line)
		}
		if err != nil {
			return err
		}
		if len(entries) == 0 {
			remark("The policy lacks none of the usual caches that can be warm here.")
			return nil
		}
		say("# For warm caches, add these to %s and run `scrub baseline update`.", m.PolicyFile())
		for line := range strings.Lines(string(rules.WarmText(entries))) {
			say("%s", strings.TrimSuffix(line, "\n"))
		}
		if f.ifMissing {
			return nil
		}
		return fault.New("add the entries above to the policy, and run `scrub baseline update`", "%w, so nothing was changed", scrub.ErrEnrolled)
	})
}
