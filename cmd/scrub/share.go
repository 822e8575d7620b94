package main

import (
	"os"
	"slices"

	"github.com/charmbracelet/x/term"
	"github.com/spf13/cobra"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/redact"
	"github.com/scrub/scrub/scrub"
)

func addShareFlag(cmd *cobra.Command, globs *[]string) {
	cmd.Flags().StringArrayVar(globs, "share", nil, "every task may have the login or instruction file that this `glob` matches, or the server of this name; may be repeated")
}

func showLeftOut(leftOut []audit.Finding) {
	section("These are left out. The next scrub sets them aside, and `scrub undo` brings them back; --share PATH records one:", describeFindings(leftOut))
}

func showUnnamed(unnamed []audit.Finding) {
	lines := describeFindings(unnamed)
	for i, f := range unnamed {
		if f.Surface == audit.Process {
			lines[i] += ": --share " + scrub.ShareGlob(f)
		}
	}
	section("EVERY later task would get these, so nothing is recorded until each is named or gone:", lines)
}

// without returns the findings whose names are not among some others'.
func without(findings, others []audit.Finding) []audit.Finding {
	names := map[string]bool{}
	for _, f := range others {
		names[f.Name] = true
	}
	return slices.DeleteFunc(slices.Clone(findings), func(f audit.Finding) bool { return names[f.Name] })
}

// askToName asks about each finding in turn, and reports whether all were settled. Only a person
// at a terminal is asked, so `yes |` names no more than --yes does. exclude may be nil.
func askToName(cmd *cobra.Command, yes bool, unnamed []audit.Finding, share, exclude func(...string)) (all bool, err error) {
	if yes || !term.IsTerminal(os.Stdin.Fd()) {
		return len(unnamed) == 0, nil
	}
	for _, f := range unnamed {
		choices, excludable := "[y/N]", exclude != nil && f.Surface == audit.File
		if excludable {
			choices = "x: no, have the first scrub remove it [y/x/N]"
		}
		answer, err := ask(cmd, "May every task have "+redact.Line(f.Name)+"? "+choices)
		switch {
		case answer == 'y':
			share(scrub.ShareGlob(f))
		case answer == 'x' && excludable:
			exclude(f.Name)
		default:
			return false, err
		}
	}
	return true, nil
}
