package main

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/scrub/scrub/internal/demo"
)

func demoCommand(*globals) *cobra.Command {
	return &cobra.Command{
		Use:   "demo",
		Short: "See one task leak into the next, and scrub stop it, on a throwaway machine",
		Long: `Task one leaves customer records, a token, history, a git credential, a note for
the next agent and a daemon. Task two finds them. scrub runs. Task two looks again.

It is safe on a laptop and needs no root. It runs in namespaces of its own, or in
one new temp folder where those are not allowed, and leaves nothing behind.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			code, err := demo.Run(cmd.Context(), os.Stdout, os.Stderr)
			if err == nil && code != exitClean {
				return exitCode(code)
			}
			return err
		},
	}
}
