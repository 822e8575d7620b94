package held

import (
	"fmt"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/report"
	"github.com/scrub/scrub/internal/state"
)

// Survivors names what is held, in one line. It reads no batch, so it costs a scrub nothing,
// and tells a task no name.
func (s Store) Survivors() []audit.Survivor {
	runs := map[string]bool{} // those that wait for their run will share one
	var bytes, others int64
	for _, b := range s.Batches() {
		runs[b.Run] = true
		bytes += b.Bytes
		if b.Whose != Task {
			others += b.Bytes
		}
	}
	if len(runs) == 0 {
		return nil
	}
	who, where := fmt.Sprintf("%d runs have", len(runs)), "out of every task's reach"
	if len(runs) == 1 {
		who = "1 run has"
	}
	if !s.e.Trusted() {
		where = "sealed"
	}
	whose := "of which " + report.Size(others) + " may be someone else's"
	switch others {
	case 0:
		whose = "all of it tasks' own"
	case bytes:
		whose = "which may be someone else's"
	}
	why := fmt.Sprintf("what %s set aside, %s: about %s on disk, %s; `scrub undo --list` shows it", who, where, report.Size(bytes), whose)
	return []audit.Survivor{{Name: s.e.Store.Path(state.HeldFolder), Why: why}}
}
