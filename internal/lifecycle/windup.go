package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/scrub/scrub/internal/redact"
	"github.com/scrub/scrub/internal/verdict"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/handover"
	"github.com/scrub/scrub/internal/state"
)

const (
	onEndTime   = 2 * time.Minute
	watcherTime = 30 * time.Second
)

// windUp does what the open task is still owed after a scrub: in observe mode there
// was no wipe to come before.
func (l Ledger) windUp(ctx context.Context, r *audit.Report) error {
	if err := l.saveWhatFits(ctx, r, func(room *state.Room) error { return l.rescueOutputs(ctx, room) }); err != nil {
		return err
	}
	return l.endTask(ctx, r)
}

// rescueOutputs collects the outputs of a run that was killed before it could, or
// that had no room.
func (l Ledger) rescueOutputs(ctx context.Context, room *state.Room) error {
	t, err := l.read()
	if err != nil || t.Open == nil || t.Open.Output == "" {
		return err
	}
	receipt := l.openReceipt(t.Open)
	if err := l.Note(receipt); err != nil { // a task of scrub's own user may have removed the run's folder
		return err
	}
	store := l.e.Handover()
	if l.unsaved.outputs != nil {
		store = *l.unsaved.outputs
	}
	store.Room = room
	warnings, err := store.Collect(ctx, t.Open.Output, receipt)
	if err != nil {
		return fault.New("make room in "+l.e.StateDir(), "cannot save the last task's outputs, so they were not wiped: %w", err)
	}
	for _, warning := range warnings {
		receipt.Notes = append(receipt.Notes, redact.Name(warning))
	}
	if err := l.Note(receipt); err != nil {
		return err
	}
	return l.rescued()
}

// endTask stops the open task's watcher and runs on_end. That is recorded
// afterwards, so a crash repeats on_end rather than skips it.
func (l Ledger) endTask(ctx context.Context, r *audit.Report) error {
	t, err := l.read()
	if err != nil || t.Open == nil {
		return err
	}
	onEnd := l.e.Policy.Task.OnEnd
	watched, owed := t.Open.Watcher.PID != 0, !t.Open.Ended && len(onEnd) > 0
	if watched && !stopWatcher(ctx, t.Open) {
		verdict.Warn(r, "the watcher did not last until the scrub, so the journal may stop early")
	}
	if owed {
		labels := cmp.Or(t.Open.Labels, t.Bound)
		env := []string{"SCRUB_RUN=" + t.Open.Run, "SCRUB_JOB=" + t.Open.Job,
			"SCRUB_REPOSITORY=" + labels.Repository, "SCRUB_TEAM=" + labels.Team, "SCRUB_TRUST=" + labels.Trust}
		if err := l.e.Handover().Call(ctx, onEndTime, onEnd, env, nil); err != nil {
			verdict.WarnAnyone(r, fmt.Sprintf("on_end failed, so whatever it revokes may be still live: %v", err))
		}
	}
	if err := ctx.Err(); err != nil || !watched && !owed {
		return err
	}
	return l.ended()
}

// stopWatcher reports whether the watcher was alive, and drained its queue.
func stopWatcher(ctx context.Context, open *openTask) bool {
	if !open.watched() || open.Watcher.PID == os.Getpid() || open.Watcher.Signal(unix.SIGTERM) != nil {
		return false
	}
	_ = open.Watcher.Signal(unix.SIGCONT) // a task of the same user may have stopped it
	for deadline := time.Now().Add(watcherTime); open.watched(); time.Sleep(2 * time.Millisecond) {
		if ctx.Err() != nil || time.Now().After(deadline) {
			_ = open.Watcher.Signal(unix.SIGKILL) // the caller's warning covers a failure
			return false
		}
	}
	return true
}

func (l Ledger) shipper(room *state.Room) (handover.Shipper, error) {
	now, err := l.e.Scope()
	shipper := handover.Shipper{Store: l.e.Handover(), Scope: now}
	shipper.Room = room
	return shipper, err
}

// shipLogs saves the logs that have changed since they were last saved.
func (l Ledger) shipLogs(ctx context.Context, r *audit.Report, room *state.Room) error {
	t, err := l.read()
	if err != nil || len(l.e.Policy.Ship)+len(t.Shipped) == 0 {
		return err
	}
	shipper, err := l.shipper(room)
	if err != nil {
		return err
	}
	title := "logs"
	if t.Open != nil {
		title = "run" + t.Open.Run + "-logs"
	}
	stamps, err := shipper.Logs(ctx, title, t.Shipped, r)
	if err != nil { // the later entries are as they were
		stamps = append(stamps, t.Shipped[min(len(stamps), len(t.Shipped)):]...)
	}
	return errors.Join(err, l.shipped(stamps))
}
