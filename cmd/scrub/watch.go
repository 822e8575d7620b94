package main

import (
	"fmt"
	"slices"

	"github.com/scrub/scrub/internal/escape"

	"github.com/spf13/cobra"

	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/preset"
	"github.com/scrub/scrub/internal/task"
	"github.com/scrub/scrub/watch"
)

func watchCommand(g *globals) *cobra.Command {
	var o task.WatchOptions
	var format string
	cmd := &cobra.Command{
		Use:   "watch",
		Short: "Record what is done to the files in the roots, and show it live",
		Long: `Journals creates, writes, renames, deletes and mode changes in all roots until
Ctrl-C or the next scrub, whose findings then say when and by what they were
made. If the open task has a watcher already, this follows its journal.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if !slices.Contains([]string{watch.Auto, watch.Fanotify, watch.Fsnotify}, o.Backend) {
				return fault.New("use auto, fanotify or fsnotify", "there is no backend %q", o.Backend)
			}
			if format != "text" && format != "json" {
				return fault.New("use text or json", "watch has no format %q", format)
			}
			o.Started = func(run, how string) { fmt.Fprintf(cmd.ErrOrStderr(), "scrub: watching run %s, %s\n", run, how) }
			o.Live = func(e watch.Event) { fmt.Fprintln(cmd.OutOrStdout(), e) }
			if format == "json" {
				o.Live = func(e watch.Event) { _ = escape.JSON(cmd.OutOrStdout(), e, "") } // the journal matters more than its echo
			}
			options := preset.SparingIdle(g.internal())
			options.ReadOnly = true
			e, err := enrolment.Open(options)
			if err != nil {
				return err
			}
			if err := task.Watch(cmd.Context(), e, o); err != nil {
				return err
			}
			fmt.Fprintln(cmd.ErrOrStderr(), "scrub: the watch has ended, by a signal or with its run; `scrub log` has the journal")
			return nil
		},
	}
	cmd.Flags().StringVar(&o.Backend, "backend", watch.Auto, "the backend's `name`: auto, fanotify (needs root; names processes) or fsnotify")
	cmd.Flags().StringVar(&format, "format", "text", "the `format`: text, or json for one object a line")
	return cmd
}
