//go:build man

package main

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"
)

func buildOnlyCommands() []*cobra.Command { return []*cobra.Command{manualsCommand()} }

// manualsCommand exists only in the build that `make manuals` runs.
func manualsCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "manuals DIR",
		Short:  "Write the man pages and shell completions, laid out as in /usr/share",
		Hidden: true,
		Args:   cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			root := cmd.Root()
			root.DisableAutoGenTag = true
			var err error
			in := func(folder, name string) string {
				err = errors.Join(err, os.MkdirAll(filepath.Join(args[0], folder), 0o755))
				return filepath.Join(args[0], folder, name)
			}
			header := &doc.GenManHeader{Section: "1", Source: "scrub " + version, Manual: "scrub manual"}
			written := errors.Join(
				doc.GenManTree(root, header, in("man/man1", "")),
				root.GenBashCompletionFileV2(in("bash-completion/completions", "scrub"), true),
				root.GenZshCompletionFile(in("zsh/site-functions", "_scrub")),
				root.GenFishCompletionFile(in("fish/vendor_completions.d", "scrub.fish"), true),
			)
			return errors.Join(err, written)
		},
	}
}
