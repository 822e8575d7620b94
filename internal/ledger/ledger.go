// Package ledger keeps the task record: the open tasks with their phases, and what the
// machine remembers of its service. Every change to it is one of the transitions here,
// and each needs the enrolment's lock.
package ledger

import (
	"bytes"
	"encoding/json"
	"errors"
	"time"

	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/proc"
)

// Ledger is the task record of one enrolment.
type Ledger struct {
	e *enrolment.Enrolment
	// unsaved is a record that a full disk has had no room for. The ledger goes by it, so that
	// the wipe can go on. A crash loses it, and the next scrub repeats those steps.
	unsaved []byte
}

// Of returns an enrolment's ledger.
func Of(e *enrolment.Enrolment) *Ledger { return &Ledger{e: e} }

// Read returns the record as it is now.
func (l *Ledger) Read() (r *Record, err error) {
	if l.unsaved == nil {
		return ReadAt(l.e.StateDir())
	}
	err = json.Unmarshal(l.unsaved, &r)
	return r, err
}

// Behind reports whether a change waits for room.
func (l *Ledger) Behind() bool { return l.unsaved != nil }

// CatchUp stores such a change, if there is room by now.
func (l *Ledger) CatchUp() error { return l.changeSoon(func(*Record) {}) }

func (l *Ledger) write(r *Record) error {
	if err := l.e.MayChange(); err != nil {
		return err
	}
	r.Version = recordVersion
	if err := state.WriteRecord(l.e.Store.Path(recordFile), r); err != nil {
		return err
	}
	l.unsaved = nil
	return nil
}

// change makes a transition durably, and writes nothing if it alters nothing.
func (l *Ledger) change(transition func(*Record)) error {
	return l.apply(transition, func(r *Record) error {
		return l.e.Store.WithReserve(func() error { return l.write(r) })
	})
}

// changeSoon is change for a step on the way to the wipe, which a full disk must not stop.
func (l *Ledger) changeSoon(transition func(*Record)) error {
	return l.apply(transition, func(r *Record) error {
		err := l.write(r)
		if state.IsFull(err) {
			l.unsaved, err = json.Marshal(r)
		}
		return err
	})
}

func (l *Ledger) apply(transition func(*Record), write func(*Record) error) error {
	r, err := l.Read()
	if err != nil {
		return err
	}
	before, _ := json.Marshal(r) // it has just been decoded
	transition(r)
	after, err := json.Marshal(r)
	if err != nil || bytes.Equal(before, after) && !l.Behind() {
		return err
	}
	return write(r)
}

// Shipped records the stamps of the logs that are saved.
func (l *Ledger) Shipped(stamps []string) error {
	return l.changeSoon(func(r *Record) { r.Shipped = stamps })
}

// NoteWatchdog records the latest one.
func (l *Ledger) NoteWatchdog(pid int, service []proc.Process) error {
	return l.change(func(r *Record) { r.Watchdog = Watchdog{Identify(pid), proc.Boot(), service} })
}

// Soiled records that the machine is owed a wipe.
func (l *Ledger) Soiled() error { return l.changeSoon(func(r *Record) { r.Unclean = true }) }

// Checked records that the policy's check has passed.
func (l *Ledger) Checked() error { return l.change(func(r *Record) { r.Checked = time.Now().UTC() }) }

// Retire takes the machine out of service. It keeps the first reason, and an empty one is none.
func (l *Ledger) Retire(why string) error { return l.change(func(r *Record) { r.retire(why) }) }

func (r *Record) retire(why string) {
	if why != "" && r.Retired == nil {
		r.Retired = &Retirement{Why: why, At: time.Now().UTC()}
	}
}

// Notified records whether on_retire has been started.
func (l *Ledger) Notified(was bool) error {
	return l.change(func(r *Record) {
		if r.Retired != nil {
			r.Retired.Notified = was
		}
	})
}

// Reinstate lifts a retirement, or replaces a damaged task record, and reports
// whether there was either. Labels, task count and lifetime start afresh, and
// the next task waits for a whole proof.
func (l *Ledger) Reinstate() (bool, error) {
	if err := l.e.MayChange(); err != nil {
		return false, err
	}
	r, err := l.Read()
	switch {
	case errors.Is(err, state.ErrNewerRecord):
		return false, err
	case err != nil:
		r = &Record{}
	case r.Retired == nil:
		return false, nil
	}
	r.Retired, r.Unclean, r.Checked = nil, true, time.Time{}
	r.Count, r.Since = 0, time.Now().UTC()
	return true, l.e.Store.WithReserve(func() error { return l.write(r) })
}

// Identify returns nobody for a process that has gone.
func Identify(pid int) proc.Process {
	p, _ := proc.Identify(pid)
	return p
}
