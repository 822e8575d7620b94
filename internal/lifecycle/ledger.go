// Package lifecycle takes a machine from task to task: the gate, the scrub after a
// task, receipts and retirement. It alone reads and writes the task record.
//
//	idle --Open--> open --End-----> finishing --scrubbed--> idle
//	                 \------------------------scrubbed--> idle
//	any --Retire--> retired --Reinstate--> idle, and owed a proof
//
// Every change to the record is one of the transitions in this file, and each
// needs the enrolment's lock.
package lifecycle

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/handover"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/source"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/proc"
)

// Ledger is the service record of one enrolment.
type Ledger struct {
	e       *enrolment.Enrolment
	unsaved *backlog
	view    string // see In
}

// backlog is what a full disk has had no room for. The ledger goes by it, so that
// the wipe can go on, and stores it afterwards. A crash loses it, and the next scrub
// repeats those steps.
type backlog struct {
	record  []byte
	receipt *audit.Receipt  // of the open task
	outputs *handover.Store // how its run would have collected them
}

// Of returns an enrolment's ledger.
func Of(e *enrolment.Enrolment) Ledger { return Ledger{e: e, unsaved: &backlog{}} }

func (l Ledger) read() (t *record, err error) {
	if l.unsaved.record == nil {
		t, err = readRecord(l.e.StateDir())
	} else {
		err = json.Unmarshal(l.unsaved.record, &t)
	}
	if err != nil {
		return t, err
	}
	return t.focus(l.view), nil
}

func (l Ledger) write(t *record) error {
	return l.withReserve(func() error { return l.tryWrite(t) })
}

func (l Ledger) tryWrite(t *record) error {
	if err := l.e.MayChange(); err != nil {
		return err
	}
	t.Version = state.RecordVersion
	if err := state.WriteRecord(l.e.Store.Path(recordFile), t.whole()); err != nil {
		return err
	}
	l.unsaved.record = nil
	return nil
}

func (l Ledger) writeOrRemember(t *record) error {
	err := l.tryWrite(t)
	if state.IsFull(err) {
		l.unsaved.record, err = json.Marshal(t.whole())
	}
	return err
}

// change makes a transition durably, and writes nothing if it alters nothing.
func (l Ledger) change(transition func(*record)) error { return l.apply(transition, l.write) }

// changeSoon is change for a step on the way to the wipe, which a full disk must not stop.
func (l Ledger) changeSoon(transition func(*record)) error {
	return l.apply(transition, l.writeOrRemember)
}

func (l Ledger) apply(transition func(*record), write func(*record) error) error {
	t, err := l.read()
	if err != nil {
		return err
	}
	before, _ := json.Marshal(t) // it has just been decoded
	transition(t)
	if after, err := json.Marshal(t); err != nil || bytes.Equal(before, after) && l.unsaved.record == nil {
		return err
	}
	return write(t)
}

// ofOpen makes a transition of the open task, if there is one.
func ofOpen(transition func(*openTask)) func(*record) {
	return func(t *record) {
		if t.Open != nil {
			transition(t.Open)
		}
	}
}

// Duties is what the next scrub owes a task if its own run dies.
type Duties struct {
	Output   string   // $SCRUB_OUTPUT
	Watched  bool     // the holder keeps the journal
	Secrets  []string // the variables that hold its tokens
	Confined bool     // of a fresh task: each of its commands is
}

// Open numbers a task's receipt, and records the task as open.
func (l Ledger) Open(ticket Ticket, receipt *audit.Receipt, duties Duties) error {
	if err := l.Prepare(!duties.Confined); err != nil {
		return err
	}
	return l.open(ticket, receipt, duties)
}

// Prepare reads what must be read between the gate and the task's first process. Only a
// task that can reach the machine's processes needs those sighted.
func (l Ledger) Prepare(sight bool) error {
	if err := l.withReserve(func() error { return source.PinLockfiles(l.e) }); err != nil {
		return err
	}
	if !sight {
		return nil
	}
	if v, err := l.Viewer(); err == nil { // the gate has just reported any error
		v.Sources.Sight(context.Background())
	}
	return nil
}

func (l Ledger) open(ticket Ticket, receipt *audit.Receipt, duties Duties) error {
	defer l.e.Store.HoldReserve()
	receipt.Job, receipt.Labels = ticket.Job, ticket.Labels()
	if err := l.newRun(receipt); err != nil {
		return err
	}
	return l.change(func(t *record) {
		t.Since = inService(t, l.e.Baseline.Recorded).UTC()
		t.Boot, t.Bound = proc.Boot(), receipt.Labels
		t.Count++
		t.Open = &openTask{Run: receipt.Run, Job: ticket.Job, Boot: t.Boot, Holder: identify(ticket.Holder), Output: duties.Output}
		if l.view != "" {
			t.Open.View, t.Open.Labels, t.Open.Confined = l.view, receipt.Labels, duties.Confined
			if !duties.Confined && receipt.Command != audit.BeginCommand {
				t.Open.Isolation = []audit.Row{unwitnessed}
			}
		} else {
			t.Reread = nil
		}
		if !l.e.Observing() { // there the gate vouches for nothing
			t.Open.Began = proc.Now()
		}
		if duties.Watched {
			t.Open.Watcher = t.Open.Holder
		}
		for _, name := range duties.Secrets {
			t.Tokens = append(t.Tokens, token{Name: name, Run: receipt.Run})
		}
	})
}

// Enlist makes this process the watcher of the open task. If none is open it opens
// a run, which is no task, so that the next scrub can explain what it finds.
func (l Ledger) Enlist() (run string, err error) {
	if err := l.e.MayChange(); err != nil {
		return "", err
	}
	t, err := l.read()
	switch {
	case err != nil:
		return "", err
	case len(t.Views) > 0:
		return "", fault.New("read its journal with `scrub log`", "a fresh task is open, and keeps its own journal")
	case t.Open.watched():
		return "", errors.New("another watcher has just started")
	case t.Open == nil:
		receipt := l.NewReceipt(audit.WatchCommand)
		if err := l.newRun(receipt); err != nil {
			return "", err
		}
		t.Open = &openTask{Run: receipt.Run, Boot: proc.Boot(), Ended: true}
	case t.Open.Boot != proc.Boot():
		t.Open.Boot, t.Open.Holder, t.Open.Began = proc.Boot(), proc.Process{}, 0
	}
	t.Open.Watcher = identify(os.Getpid())
	return t.Open.Run, l.write(t)
}

// Withdraw undoes Enlist, for a watcher that could not start.
func (l Ledger) Withdraw(ctx context.Context) error {
	t, err := l.read()
	if err != nil || t.Open == nil || t.Open.Watcher.PID != os.Getpid() {
		return err
	}
	open := t.Open
	if open.Watcher = (proc.Process{}); l.openReceipt(open).Command != audit.WatchCommand {
		return l.write(t)
	}
	t.Open = nil
	return errors.Join(l.write(t), handover.Discard(ctx, state.RunPath(l.e.StateDir(), open.Run, "")))
}

// WatchedBy records the process that keeps the open task's journal.
func (l Ledger) WatchedBy(pid int) error {
	return l.change(ofOpen(func(open *openTask) { open.Watcher = identify(pid) }))
}

// heldBy replaces the open task's holder.
func (l Ledger) heldBy(pid int) error {
	return l.change(ofOpen(func(open *openTask) { open.Holder = identify(pid) }))
}

// Revoked strikes a run's tokens from the record, but for those that are still
// live: these it keeps with the reason, by variable.
func (l Ledger) Revoked(run string, stillLive map[string]string) error {
	return l.changeSoon(func(t *record) {
		t.Tokens = slices.DeleteFunc(t.Tokens, func(old token) bool { return old.Run == run && old.Why == "" })
		for _, name := range slices.Sorted(maps.Keys(stillLive)) {
			t.Tokens = append(t.Tokens, token{Name: name, Run: run, Why: stillLive[name]})
		}
	})
}

// Collected records that the open task's outputs are saved, and that its own run
// has stopped watching.
func (l Ledger) Collected() error {
	return l.changeSoon(ofOpen(func(open *openTask) { open.Output, open.Watcher = "", proc.Process{} }))
}

// LeaveOutputs has the scrub collect the open task's outputs, as store would, once
// it has made room. The task's own run has stopped watching.
func (l Ledger) LeaveOutputs(store handover.Store) error {
	l.unsaved.outputs = &store
	return l.changeSoon(ofOpen(func(open *openTask) { open.Watcher = proc.Process{} }))
}

// rescued records that a scrub has saved the outputs of a run that died.
func (l Ledger) rescued() error {
	return l.changeSoon(ofOpen(func(open *openTask) { open.Output = "" }))
}

// ended records that the open task's watcher is stopped, and its on_end has run.
func (l Ledger) ended() error {
	return l.changeSoon(ofOpen(func(open *openTask) { open.Watcher, open.Ended = proc.Process{}, true }))
}

// finishing records whether the open task's own run or hook is ending it. The
// gate does not let such a task's job through again.
func (l Ledger) finishing(is bool) error {
	return l.changeSoon(ofOpen(func(open *openTask) { open.Finishing = is }))
}

// shipped records the stamps of the logs that are saved.
func (l Ledger) shipped(stamps []string) error {
	return l.changeSoon(func(t *record) { t.Shipped = stamps })
}

// scrubbed closes the open task. The tokens that are still live stay on record
// only for ownRun: its own report names them, and so must the next.
func (l Ledger) scrubbed(clean bool, ownRun string, retireFor string) error {
	return l.change(func(t *record) {
		if l.view != "" { // only a wipe in place clears the machine's name
			clean = clean && !t.Unclean
		} else if t.Reread = nil; clean && !l.e.Observing() {
			t.Reread = &reading{time.Now().UTC(), l.readingOf()}
		}
		t.Open = nil
		t.Unclean, t.Scrubbed = !clean, proc.Boot()
		t.Tokens = slices.DeleteFunc(t.Tokens, func(old token) bool { return old.Run != ownRun })
		t.retire(retireFor)
	})
}

// reread records what a reading of the baseline, for fresh tasks, has found.
func (l Ledger) reread(clean bool) error {
	return l.changeSoon(func(t *record) {
		t.Unclean, t.Reread = t.Unclean || !clean, &reading{time.Now().UTC(), l.readingOf()}
	})
}

// spending records that what a fresh task keeps is about to move to the machine.
func (l Ledger) spending() error {
	if len(l.e.Policy.Keep)+len(l.e.Policy.Cache) == 0 {
		return nil
	}
	return l.changeSoon(ofOpen(func(open *openTask) { open.Spending = true }))
}

var unwitnessed = audit.Row{Name: "mount table", Result: audit.CheckUnproven, Detail: "scrub was stopped before it could read it"}

// Starting records what a further command of the open task is given.
func (l Ledger) Starting(duties Duties) error {
	return l.change(func(t *record) {
		if t.Open == nil {
			return
		}
		t.Open.Output, t.Open.Unused = duties.Output, false
		if l.view != "" && !duties.Confined {
			t.Open.Isolation = append(t.Open.Isolation, unwitnessed)
		}
		for _, name := range duties.Secrets {
			t.Tokens = append(t.Tokens, token{Name: name, Run: t.Open.Run})
		}
	})
}

// Witnessed records how a command of a fresh task was isolated, and the IPC objects that
// it left. Without rows, nothing ran in its view.
func (l Ledger) Witnessed(rows []audit.Row, objects []string, only bool) error {
	return l.changeSoon(ofOpen(func(open *openTask) {
		if last := len(open.Isolation) - 1; last >= 0 && open.Isolation[last] == unwitnessed {
			open.Isolation = open.Isolation[:last]
		}
		for _, row := range rows {
			if !slices.Contains(open.Isolation, row) {
				open.Isolation = append(open.Isolation, row)
			}
		}
		open.Objects, open.Unused = append(open.Objects, objects...), only && len(rows) == 0
	}))
}

// retired takes the machine out of service.
func (l Ledger) retired(why string) error { return l.change(func(t *record) { t.retire(why) }) }

// retire keeps the first reason. An empty one is none.
func (t *record) retire(why string) {
	if why != "" && t.Retired == nil {
		t.Retired = &retirement{Why: why, At: time.Now().UTC()}
	}
}

// checked records that the policy's check has passed.
func (l Ledger) checked() error { return l.change(func(t *record) { t.Checked = time.Now().UTC() }) }

// notified records whether on_retire has been started.
func (l Ledger) notified(was bool) error {
	return l.change(func(t *record) {
		if t.Retired != nil {
			t.Retired.Notified = was
		}
	})
}

// Reinstate lifts a retirement, or replaces a damaged task record, and reports
// whether there was either. Labels, task count and lifetime start afresh, and
// the next task waits for a whole proof.
func (l Ledger) Reinstate() (bool, error) {
	if err := l.e.MayChange(); err != nil {
		return false, err
	}
	t, err := l.read()
	switch {
	case errors.Is(err, state.ErrNewerRecord):
		return false, err
	case err != nil:
		t = &record{}
	case t.Retired == nil:
		return false, nil
	}
	t.Retired, t.Unclean, t.Checked = nil, true, time.Time{}
	t.Count, t.Since = 0, time.Now().UTC()
	return true, l.write(t)
}

// identify returns nobody for a process that has gone.
func identify(pid int) proc.Process {
	p, _ := proc.Identify(pid)
	return p
}
