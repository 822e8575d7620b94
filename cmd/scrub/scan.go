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
		Long: `Looks for secrets with gitleaks' rules and more, in content of every kind,
archives, names, link targets and extended attributes, and reads credential
files by their format. Nothing in the scanned tree can switch it off. It prints
fingerprints, never secrets.

A known prefix or a value in a credential file is critical. A generic match is
high, or low if it lies in source, documentation or test data and is no random
password. Low matches are counted; --all lists them, and they fail the scan only
with --fail-on low.

A short secret's fingerprint holds only on this enrolled machine, or, without an
enrolment, for the unchanged file. For a policy that machines share, use --portable.

Extra rules and accepted fingerprints come from [scan] in the policy, if there
is one. It exits 0 if no secret was found, 1 if one was, and 2 if part of the
paths could not be read.`,
		Example: "  scrub scan ~/.config /srv/artifacts\n  scrub scan --format sarif --output secrets.sarif .",
		Args: func(_ *cobra.Command, paths []string) error {
			if len(paths) == 0 {
				return fault.New("name one, as in `scrub scan .`", "there is no path to scan")
			}
			return nil
		},
	}
	out := addOutput(cmd, g)
	portable := cmd.Flags().Bool("portable", false, "print fingerprints that hold on every machine; a reader can test guesses at a short password against them")
	cmd.RunE = func(cmd *cobra.Command, paths []string) error {
		o := g.options()
		o.PortableFingerprints = *portable
		report, err := scrub.Scan(cmd.Context(), o, paths)
		if err != nil {
			return err
		}
		return out.emit(cmd.Context(), report)
	}
	return cmd
}
