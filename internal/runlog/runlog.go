// Package runlog keeps the record of each run: its events while it is open, then its
// receipt and report, for as long as the policy retains them.
package runlog

import (
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/held"
	"github.com/scrub/scrub/internal/ledger"
	"github.com/scrub/scrub/internal/state"
)

// Log is the runs of one enrolment.
type Log struct {
	e      *enrolment.Enrolment
	ledger *ledger.Ledger

	mu      sync.Mutex
	unsaved map[string][]Event // by run, those that there was no room for
}

// Of returns an enrolment's log.
func Of(e *enrolment.Enrolment, tasks *ledger.Ledger) *Log {
	return &Log{e: e, ledger: tasks, unsaved: map[string][]Event{}}
}

func (l *Log) path(run, name string) string { return state.RunPath(l.e.StateDir(), run, name) }

// NewReceipt starts the receipt of a command.
func (l *Log) NewReceipt(command string) *audit.Receipt {
	receipt := state.NewReceipt(command, l.e.Digest(), l.e.Policy.Digest())
	receipt.Machine = thisMachine()
	return receipt
}

// NewRun numbers a receipt, and stores it. Until it is filed, only events add to it.
func (l *Log) NewRun(receipt *audit.Receipt) error {
	return l.e.Store.WithReserve(func() error { return state.NewRun(l.e.StateDir(), receipt) })
}

// Receipt returns the receipt of an open task in which no command is running, with all of its
// events. It starts the receipt again if that is lost: no record may stand in the way of a scrub.
func (l *Log) Receipt(t *ledger.Task) *audit.Receipt {
	receipt, err := state.ReadReceipt(l.e.StateDir(), t.Run)
	if err != nil {
		receipt = l.NewReceipt(audit.BeginCommand)
		receipt.Run, receipt.Job, receipt.Labels, receipt.Fresh = t.Run, t.Job, t.Labels, t.Isolated()
		receipt.Notes = []string{"the task's receipt was lost: " + err.Error()}
		receipt.Incomplete = []string{"what was recorded as the task opened is lost"}
	}
	if receipt.Ended.IsZero() {
		l.fold(receipt, t.Run).finish(t.Commands)
	}
	return receipt
}

// Lacks returns what a task's receipt lacks so far, while others of its commands may be running.
func (l *Log) Lacks(t *ledger.Task) []string {
	receipt, err := state.ReadReceipt(l.e.StateDir(), t.Run)
	if err != nil || !t.InUse(l.e.Store) {
		return l.Receipt(t).Incomplete
	}
	l.fold(receipt, t.Run).pause()
	return receipt.Incomplete
}

// UpToDate returns a stored receipt with its events so far, if its run has not ended.
func (l *Log) UpToDate(stored *audit.Receipt) *audit.Receipt {
	if !stored.Ended.IsZero() {
		return stored
	}
	record, err := l.ledger.Read()
	if err != nil {
		return stored
	}
	f := l.fold(stored, stored.Run)
	switch t := record.Task(stored.Run); {
	case t == nil:
		f.lacks("its task is no longer on record, and was never closed")
		f.finish(0)
	case t.InUse(l.e.Store) || ownsItsEnd(stored, t):
		f.pause()
	default:
		f.finish(t.Commands)
	}
	return stored
}

// ownsItsEnd reports whether a task's only command is still running under the scrub that opened it.
func ownsItsEnd(r *audit.Receipt, t *ledger.Task) bool {
	return r.Command != audit.BeginCommand && t.Held()
}

// Unshipped returns a warning if archives wait to be delivered.
func (l *Log) Unshipped() []string {
	waiting := l.e.Handover().Unshipped()
	if len(waiting) == 0 {
		return nil
	}
	notice := fmt.Sprintf("archives that could not be shipped: %d, in %s", len(waiting), filepath.Dir(waiting[0]))
	if !l.e.Trusted() {
		notice += ", where the next task can read them"
	}
	return []string{notice}
}

// FileAct records something that an operator has done, as a run without a verdict. What says
// it in a few words, and quotes no task. It leaves retention to the next scrub, so that no act
// pushes out the last verdict.
func (l *Log) FileAct(command, what string) (run string, err error) {
	receipt := l.NewReceipt(command)
	receipt.Act = what
	if err := l.NewRun(receipt); err != nil {
		return "", err
	}
	receipt.Ended = time.Now().UTC()
	_, err = held.Of(l.e).Adopt(receipt.Run)
	err = errors.Join(err, l.e.Store.WithReserve(func() error { return l.e.Store.Seal(receipt) }))
	return receipt.Run, err
}
