package main

import (
	"github.com/spf13/cobra"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/scrub"
)

func scanCommand(g *globals) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "scan PATH...",
		Short: "Look for secrets in files and folders; changes nothing",
		Long: `Looks for secrets with gitleaks' rules and a few more, in content of every
kind, archives, names, link targets and extended attributes. Nothing in the
scanned tree can switch it off. It prints fingerprints, never secrets.

Extra rules and accepted fingerprints come from [scan] in the policy, if there
is one. It exits 0 if nothing was found, 1 if something was, and 2 if part of
the paths could not be read.`,
		Example: "  scrub scan ~/.config /srv/artifacts\n  scrub scan --format sarif --output secrets.sarif .",
		Args: func(_ *cobra.Command, paths []string) error {
			if len(paths) == 0 {
				return fault.New("name one, as in `scrub scan .`", "there is no path to scan")
			}
			return nil
		},
	}
	out := addOutput(cmd)
	cmd.RunE = func(cmd *cobra.Command, paths []string) error {
		report, err := scrub.Scan(cmd.Context(), g.options(), paths)
		if err != nil {
			return err
		}
		return out.emit(report)
	}
	return cmd
}
