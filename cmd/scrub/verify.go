package main

import (
	"github.com/spf13/cobra"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/scrub"
)

// addVerify gives the root command its own job.
func addVerify(root *cobra.Command, g *globals) {
	var verify bool
	var o scrub.VerifyOptions
	root.Flags().BoolVar(&verify, "verify", false, "wipes the machine back to its baseline, then proves it")
	root.Flags().BoolVar(&o.Full, "full", false, "with --verify: rehash every file, check the store, and search again for writable places")
	root.Flags().BoolVar(&o.DryRun, "dry-run", false, "with --verify: only show what would go")
	out := addOutput(root, g)
	root.RunE = func(cmd *cobra.Command, _ []string) error {
		if !verify {
			if cmd.Flags().NFlag() > 0 && (o != scrub.VerifyOptions{} || out.asked(cmd)) {
				return fault.New("add --verify, or use `scrub audit`", "those flags go with --verify, so nothing was done")
			}
			return showOverview(g)
		}
		var report *audit.Report
		err := withMachine(g.caller(o.DryRun), func(m *scrub.Machine) (err error) {
			report, err = m.Verify(cmd.Context(), o)
			return err
		})
		if report == nil { // otherwise the wipe happened, and its report has the error
			return err
		}
		return out.emit(cmd.Context(), report) // without the lock, since its reader may stall
	}
}
