// Package task takes a task through its three steps: open, any number of commands, close.
// Run, Begin with Exec and End, a CI runner's hooks and RunnerProcess are all written in them.
package task

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/handover"
	"github.com/scrub/scrub/internal/ledger"
	"github.com/scrub/scrub/internal/lifecycle"
	"github.com/scrub/scrub/internal/loan"
	"github.com/scrub/scrub/internal/snapshot"
	"github.com/scrub/scrub/internal/source"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/strategy"
	"github.com/scrub/scrub/internal/supervisor"
)

// afterTime bounds everything that follows a command, which no signal cancels.
const afterTime = time.Hour

// task is one task, in a process that has opened or joined it.
type task struct {
	*lifecycle.Controller
	space      strategy.Space
	supervisor *supervisor.Supervisor
	entry      ledger.Task // as the record has it, or will; its Run is empty until it is admitted
	// read is when its gate found the machine clean, if this process has stayed with it since.
	read time.Time
	warm *audit.Warm  // what it began with, if this process has admitted it
	init atomic.Int32 // the first process of its latest command's namespaces

	from  *snapshot.Start // what it starts from, if this process has opened it
	draft *snapshot.Draft // what its close is to save
}

// open makes the space for a task that has just passed the gate.
func open(ctx context.Context, c *lifecycle.Controller, s strategy.Strategy, spec strategy.Spec, confined bool) (*task, error) {
	t := &task{Controller: c, supervisor: supervisor.New(c.Enrolment), read: time.Now(), from: spec.From}
	t.entry.Confined = confined && s.Isolates()
	if err := t.prepare(ctx); err != nil {
		return nil, err
	}
	spec.Confined = t.entry.Confined
	space, err := s.Open(ctx, spec)
	if err != nil {
		return nil, err
	}
	t.space = space
	space.Describe(&t.entry)
	return t, nil
}

// attend makes this process the supervisor of a task that it stays with.
func (t *task) attend(ctx context.Context) error {
	if t.entry.Isolated() {
		return t.supervisor.Proxy(ctx, t.entry.Space)
	}
	t.supervisor.Witness(ctx)
	return nil
}

// prepare reads what must be read between the gate and the task's first process. Only a
// task that can reach the machine's processes needs those sighted.
func (t *task) prepare(ctx context.Context) error {
	if err := t.Store.WithReserve(func() error { return source.PinLockfiles(t.Enrolment) }); err != nil {
		return err
	}
	if t.entry.Confined {
		return nil
	}
	if v, err := t.Surveyor(); err == nil { // the gate has just reported any error
		v.Sources.Sight(ctx)
		v.Sources.ShutLogs()
	}
	return nil
}

// admit numbers the task's receipt, and durably records the task as open.
func (t *task) admit(ctx context.Context, ticket lifecycle.Ticket, receipt *audit.Receipt) error {
	if !t.entry.Isolated() || t.entry.Tentative { // only now, since a runner may have waited long for its job
		if err := t.SettleSystem(ctx); err != nil {
			return err
		}
		receipt.Baseline = t.Digest() // the baseline may have followed
		if err := recordOpening(ctx, t.AtGate()); err != nil {
			return err
		}
	}
	receipt.Job, receipt.Labels, receipt.Fresh = ticket.Job, ticket.Labels(), t.entry.Isolated()
	receipt.From = t.from.Describe()
	if err := t.Log.NewRun(receipt); err != nil {
		return err
	}
	if err := t.from.Lease(receipt.Run); err != nil {
		return err
	}
	if !t.entry.Isolated() || t.entry.Tentative {
		if err := loan.Lend(t.Enrolment, receipt.Run); err != nil {
			return err
		}
	}
	entry := t.entry
	entry.Run, entry.Job, entry.Labels, entry.Holder = receipt.Run, receipt.Job, receipt.Labels, ledger.Identify(ticket.Holder)
	if err := t.Ledger.Open(entry); err != nil {
		return err
	}
	t.entry = entry
	t.warmUp(ctx, ticket)
	return nil
}

// recordOpening notes the system as it is, for a run that is about to open in place.
func recordOpening(ctx context.Context, h strategy.Host) error {
	v, err := h.Surveyor()
	if err != nil {
		return err
	}
	return v.Sources.RecordOpening(ctx)
}

// join returns a task that Begin has opened: the named one, or else the caller's.
func join(e *enrolment.Enrolment, run string) (*task, error) {
	c := lifecycle.Of(e)
	record, err := c.Ledger.Read()
	if err != nil {
		return nil, err
	}
	entry, err := record.Find(run)
	if err != nil {
		return nil, err
	}
	if receipt, err := state.ReadReceipt(e.StateDir(), entry.Run); err == nil && receipt.Command != audit.BeginCommand {
		return nil, fault.New("open one with `scrub begin`", "run %s is a task of `scrub %s`, which ends it itself", entry.Run, receipt.Command)
	}
	space, err := c.Reopen(entry)
	return &task{Controller: c, space: space, supervisor: supervisor.New(e), entry: *entry}, err
}

// journal has the task's journal kept until its supervisor is stopped.
func (t *task) journal(ctx context.Context, confined bool) error {
	if t.entry.Watched() {
		return t.supervisor.Join(t.entry.Run)
	}
	o := supervisor.JournalOptions(t.Enrolment)
	t.space.Watch(&o, confined)
	return t.supervisor.Journal(ctx, t.entry.Run, o)
}

// collect saves the task's outputs now, so that their folder is no finding. Without room, the
// scrub does that once it has made some.
func (t *task) collect(ctx context.Context, how handover.Store) error {
	t.Duties.Outputs = how
	err := t.Duties.Collect(ctx, t.entry.Run, nil)
	switch {
	case state.IsFull(err):
		return nil
	case err == nil:
		t.space.DropOutput(ctx)
	}
	return err
}

// close scrubs after the task. The result's Code is that of a task whose own is code.
func (t *task) close(ctx context.Context, code int) (result Result, err error) {
	result.Code = ExitNotClean
	result.Report, err = t.Close(ctx, t.entry.Run, lifecycle.ScrubOptions{Occasion: lifecycle.EndOfTask, Read: t.read, Save: t.draft})
	if err != nil {
		return result, err
	}
	result.Receipt, err = state.ReadReceipt(t.StateDir(), t.entry.Run)
	if err != nil {
		return result, err
	}
	if result.Report.Verdict() == audit.Clean || t.Observing() {
		result.Code = code
	}
	if unsaved := t.draft.Err(); unsaved != nil && code == 0 {
		result.Code = ExitNotClean
		return result, unsaved
	}
	return result, nil
}
