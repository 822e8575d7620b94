package main

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/scrub/scrub/internal/escape"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/report"
	"github.com/scrub/scrub/scrub"
)

func savedCommand(g *globals) *cobra.Command {
	cmd := &cobra.Command{
		Use: "saved", Short: "List or drop the warm folders, images, bundles and snapshots that tasks have saved",
		Args: refuseUnknown, SuggestionsMinimumDistance: 2,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(savedList(g), savedDrop(g))
	return cmd
}

func savedList(g *globals) *cobra.Command {
	var format string
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List what later tasks can be given",
		Long: `List each saved version that a later task can be given, and how much of the
store's cap they take. It changes nothing, and is safe during a job.`,
		Args: cobra.NoArgs,
	}
	cmd.Flags().StringVar(&format, "format", "text", "the `format`: text or json")
	cmd.RunE = func(*cobra.Command, []string) error {
		if format != "text" && format != "json" {
			return fault.New("use text or json", "what is saved cannot be shown as %q", format)
		}
		store, err := scrub.Saved(g.options())
		switch {
		case err != nil:
			return err
		case format == "json":
			return escape.JSON(os.Stdout, store, "  ")
		}
		showStore(store)
		return nil
	}
	return cmd
}

func showStore(store *scrub.SavedStore) {
	day := func(t time.Time) string { return t.Local().Format("2006-01-02 15:04") }
	for _, v := range store.Versions {
		expiry := "never expires"
		if !v.Expires.IsZero() {
			expiry = "expires " + day(v.Expires)
		}
		say("%s", describeSaved(v))
		say("          digest %.12s, files: %d, %s", v.Digest, v.Files, report.Size(v.Bytes))
		say("          saved %s by run %s, last used %s, %s", day(v.Saved), v.Run, day(v.Used), expiry)
		if held := slices.Concat(v.Folders, v.Images); len(held) > 0 {
			say("          %s", strings.Join(held, ", "))
		}
	}
	if len(store.Versions) == 0 {
		say("Nothing is saved.")
	}
	total := fmt.Sprintf("The store holds %s of at most %s", report.Size(store.Bytes), report.Size(store.Cap))
	if store.BundleBytes > 0 {
		total += ", and " + report.Size(store.BundleBytes) + " of bundles"
	}
	say("%s.", total)
}

func describeSaved(v scrub.SavedVersion) string {
	return fmt.Sprintf("%s  %s, version %d (%s)", v.ID, strings.TrimSpace(v.Kind+" "+v.Name), v.Version, cmp.Or(v.Audience(), "no labels"))
}

func savedDrop(g *globals) *cobra.Command {
	var choice scrub.SavedChoice
	cmd := &cobra.Command{
		Use:   "drop [ID|NAME]...",
		Short: "Remove saved versions, and free their room",
		Long: `Remove every version of what matches: an id, or a bundle's or snapshot's name,
from the list, narrowed by any of the flags. The next task starts without it. It
is safe during a job, which keeps its own copy, but can save nothing on top of a
dropped version.`,
		Example: `  sudo scrub saved drop --repository acme/shop --kind warm
  sudo scrub saved drop notes --team web
  sudo scrub saved drop --all`,
	}
	flags := cmd.Flags()
	flags.StringVar(&choice.Kind, "kind", "", "only this `kind`: warm, images, bundle or snapshot")
	flags.StringVar(&choice.Labels.Repository, "repository", "", "only what goes to this `repository`")
	flags.StringVar(&choice.Labels.Team, "team", "", "only what goes to this `team`")
	flags.StringVar(&choice.Labels.Trust, "trust", "", "only what goes to this trust `level`")
	flags.BoolVar(&choice.All, "all", false, "everything, bundles and snapshots too")
	cmd.RunE = func(cmd *cobra.Command, names []string) error {
		for _, name := range []string{"kind", "repository", "team", "trust"} {
			if flags.Changed(name) && flags.Lookup(name).Value.String() == "" { // it would drop more than was meant
				return fault.New("give it a value; a variable may be unset", "--%s is empty, so nothing was done", name)
			}
		}
		choice.Names = names
		dropped, err := scrub.DropSaved(cmd.Context(), g.options(), choice)
		if err != nil {
			return err
		}
		for _, v := range dropped.Versions {
			say("dropped %s: %s", describeSaved(v), report.Size(v.Bytes))
		}
		if len(dropped.Versions) == 0 {
			say("Nothing that a task could be given was saved.")
		}
		for _, run := range dropped.Runs {
			say("Run %s began from one of these, so that room is free once it has ended.", run)
		}
		return nil
	}
	return cmd
}
