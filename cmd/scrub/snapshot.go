package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/scrub/scrub/audit"
)

func addSnapshotFlag(cmd *cobra.Command, flag string, name *string) {
	usage := map[string]string{
		"from": "start in a view of the snapshot with this `name`",
		"save": "save the files of the task's view as a snapshot with this `name`",
	}
	cmd.Flags().Var(nameFlag(name), flag, usage[flag])
}

// snapshotLines say which snapshots a task has started from and saved.
func snapshotLines(r *audit.Receipt) (lines []string) {
	if r != nil && r.From != nil {
		lines = append(lines, fmt.Sprintf("started from snapshot %s, version %d (%.12s)", r.From.Name, r.From.Version, r.From.Digest))
	}
	if r == nil || r.Saved == nil {
		return lines
	}
	s := r.Saved
	if s.NotSaved != "" {
		return append(lines, "snapshot "+s.Name+" was not saved: "+s.NotSaved)
	}
	lines = append(lines, fmt.Sprintf("saved snapshot %s, version %d (%.12s)", s.Name, s.Version, s.Digest))
	for _, file := range s.LeftOut {
		lines = append(lines, "snapshot "+s.Name+": left out "+file)
	}
	return lines
}

// remarkOnSnapshot leaves a failure to its error, if there is one.
func remarkOnSnapshot(r *audit.Receipt, err error) {
	if r != nil && r.Saved != nil && (r.Saved.NotSaved == "" || err == nil) {
		remark(snapshotLines(&audit.Receipt{Saved: r.Saved})...)
	}
}
