// Package windup does what a task is owed before its files go: it stops its supervisor,
// saves its outputs, revokes its tokens, runs on_end and ships the logs. Each step is recorded
// as it ends, so a crash repeats a step rather than skips it.
package windup

import (
	"cmp"
	"context"
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/handover"
	"github.com/scrub/scrub/internal/ledger"
	"github.com/scrub/scrub/internal/redact"
	"github.com/scrub/scrub/internal/runlog"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/internal/verdict"
)

const stopTime = 30 * time.Second

// Duties is what one scrub owes. In each method an empty run, or one that is not open, is no task.
type Duties struct {
	e      *enrolment.Enrolment
	ledger *ledger.Ledger
	log    *runlog.Log
	// Outputs is how they are collected. The scrub that ran the command knows how that ended.
	Outputs handover.Store
}

// Of returns an enrolment's duties.
func Of(e *enrolment.Enrolment, tasks *ledger.Ledger, log *runlog.Log) *Duties {
	return &Duties{e: e, ledger: tasks, log: log, Outputs: e.Handover()}
}

// Store returns Outputs with the needles of a task's secrets. Those in memory count before the
// stored ones, which a task of scrub's own user can remove.
func (d *Duties) Store(run string) handover.Store {
	store := d.Outputs
	if store.Needles == nil {
		store.Needles, _ = d.log.Needles(run) // the close reports that
	}
	return store
}

func (d *Duties) task(run string) (*ledger.Task, error) {
	record, err := d.ledger.Read()
	if err != nil {
		return nil, err
	}
	return record.Task(run), nil
}

// Finish does all that the task itself is still owed.
func (d *Duties) Finish(ctx context.Context, run string, r *audit.Report) error {
	if err := d.StopSupervisor(ctx, run, r); err != nil {
		return err
	}
	if err := d.log.SaveWhatFits(ctx, r, func(room *state.Room) error { return d.Collect(ctx, run, room) }); err != nil {
		return err
	}
	return d.End(ctx, run)
}

// Collect saves a task's outputs, unless that has been done.
func (d *Duties) Collect(ctx context.Context, run string, room *state.Room) error {
	t, err := d.task(run)
	if err != nil || t == nil || t.Output == "" {
		return err
	}
	store, receipt := d.Store(run), d.log.Receipt(t)
	store.Room = room
	if t.Isolated() && t.Confined { // the folder is a mount of its own there, so nothing can be moved or linked into it
		store.TasksOwn = func(*os.File) bool { return true }
	}
	warnings, err := store.Collect(ctx, t.Output, receipt)
	if err != nil {
		return fault.New("make room in "+d.e.StateDir(), "cannot save the last task's outputs, so they were not wiped: %w", err)
	}
	for i, warning := range warnings {
		warnings[i] = redact.Name(warning)
	}
	if receipt.Outputs != nil {
		d.log.Add(run, runlog.Event{Outputs: receipt.Outputs, Notes: warnings})
	}
	return d.ledger.Collected(run)
}

// StopSupervisor ends the processes that follow a task, once they have written all down.
func (d *Duties) StopSupervisor(ctx context.Context, run string, r *audit.Report) error {
	t, err := d.task(run)
	if err != nil || t == nil {
		return err
	}
	if t.Watcher.PID != 0 && !stop(ctx, t, t.Watcher) {
		verdict.Warn(r, "the watcher did not last until the scrub, so the journal may stop early")
	}
	stop(ctx, t, t.Supervisor)
	return cmp.Or(ctx.Err(), d.ledger.Unsupervised(run))
}

// stop reports whether a process was alive, and ended by itself when it was asked to.
func stop(ctx context.Context, t *ledger.Task, p proc.Process) bool {
	if !t.Lives(p) || p.PID == os.Getpid() || p.Signal(unix.SIGTERM) != nil {
		return false
	}
	_ = p.Signal(unix.SIGCONT) // a task of the same user may have stopped it
	for deadline := time.Now().Add(stopTime); t.Lives(p); time.Sleep(2 * time.Millisecond) {
		if ctx.Err() != nil || time.Now().After(deadline) {
			_ = p.Signal(unix.SIGKILL) // the caller's warning covers a failure
			return false
		}
	}
	return true
}

// ShipLogs saves the logs that have changed since they were last saved.
func (d *Duties) ShipLogs(ctx context.Context, run string, r *audit.Report, room *state.Room) error {
	record, err := d.ledger.Read()
	if err != nil || len(d.e.Policy.Ship)+len(record.Shipped) == 0 {
		return err
	}
	shipper, err := d.e.Shipper(room)
	if err != nil {
		return err
	}
	shipper.Needles = d.Store(run).Needles
	stamps, err := shipper.Logs(ctx, LogsTitle(run), record.Shipped, r)
	if err != nil { // the later entries are as they were
		stamps = append(stamps, record.Shipped[min(len(stamps), len(record.Shipped)):]...)
	}
	return errors.Join(err, d.ledger.Shipped(stamps))
}

// LogsTitle names the archive of a run's logs.
func LogsTitle(run string) string {
	if run == "" {
		return "logs"
	}
	return "run" + run + "-logs"
}
