package runlog

import (
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/state"
)

// keptChanges bounds the list. They are no runs, so they take no number and push out no verdict.
const keptChanges = 200

// Changes returns the latest changes of the baseline, oldest first.
func (l *Log) Changes() []audit.BaselineChange {
	return *state.ReadNote[[]audit.BaselineChange](l.e.Store, state.Changes)
}

// Changed records that the baseline has just changed. What says how in a few words, and quotes no task.
func (l *Log) Changed(command, what string, withdrawn ...string) error {
	all := append(l.Changes(), audit.BaselineChange{At: time.Now().UTC(), Command: command, What: what, Digest: l.e.Digest(), Withdrawn: withdrawn})
	all = all[max(0, len(all)-keptChanges):]
	return l.e.Store.WithReserve(func() error { return state.WriteNote(l.e.Store, state.Changes, &all) })
}
