package lifecycle

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/state"
)

// How long failed revocations are retried for. A task waits behind a gate.
const (
	retryAtGate = 20 * time.Second
	retryAsked  = 5 * time.Minute
)

// Dismiss gives up the failed revocations and on_end of some runs, or of all if none is named. It
// returns those runs.
func (c *Controller) Dismiss(named []string) (runs []string, err error) {
	if err := c.MayChange(); err != nil {
		return nil, err
	}
	record, err := c.Ledger.Read()
	if err != nil {
		return nil, err
	}
	failed := record.Unrevoked()
	for _, name := range named {
		i := slices.IndexFunc(failed, func(run string) bool { return state.SameRun(name, run) })
		if i < 0 {
			return nil, fault.New("`scrub status` lists those that have", "run %q has no failed revocation or on_end, so nothing was dismissed", name)
		}
		runs = append(runs, failed[i])
	}
	if len(named) == 0 {
		runs = failed
	}
	if len(runs) == 0 {
		return nil, nil
	}
	if _, err := c.Log.FileAct(audit.DismissCommand, "dismissed the failed revocations of "+someRuns(runs)); err != nil {
		return nil, err
	}
	return runs, c.Ledger.Dismiss(runs)
}

func someRuns(runs []string) string {
	const most = 10
	text := "run " + strings.Join(runs[:min(len(runs), most)], ", ")
	if len(runs) > most {
		text += fmt.Sprintf(" and %d more", len(runs)-most)
	}
	return text
}
