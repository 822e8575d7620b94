package overlay

import (
	"fmt"
	"slices"
	"strings"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/layer"
	"github.com/scrub/scrub/internal/sandbox"
	"github.com/scrub/scrub/internal/sys/mounts"
)

// isolation judges what the init of a command saw: rows for its mount table, and
// for the trial write.
func isolation(plan *layer.Plan, saw sandbox.Testimony, confined bool) []audit.Row {
	table := audit.Row{Name: "mount table", Result: audit.CheckUnproven, Detail: "it could not be read as the task ended"}
	machine, err := mounts.All()
	var leaks []string
	for _, own := range saw.Tables {
		leaks = append(leaks, plan.Leaks(own, machine)...)
	}
	// A confined task cannot change its mounts.
	read := len(saw.Tables) > 1 || confined && len(saw.Tables) > 0
	slices.Sort(leaks)
	switch {
	case len(leaks) > 0:
		table.Result, table.Detail = audit.CheckFailed, "the task could write to the machine at "+strings.Join(slices.Compact(leaks), ", ")
	case err == nil && read && !slices.ContainsFunc(saw.Tables, func(t []*mounts.Mount) bool { return len(t) == 0 }):
		table.Result, table.Detail = audit.CheckPassed, "all is read-only, but the run's own folders and kept mounts"
	}
	if saw.Untried {
		return []audit.Row{table}
	}
	write := audit.Row{Name: "trial write", Result: audit.CheckUnproven, Detail: "none could be made"}
	if saw.Written > 0 {
		write.Result, write.Detail = audit.CheckPassed, fmt.Sprintf("in %d layers; none reached the machine", saw.Written)
	}
	return []audit.Row{table, write}
}

// unread stands for the commands whose init was not heard from.
var unread = audit.Row{Name: "mount table", Result: audit.CheckUnproven, Detail: "scrub was stopped before it could read it"}
