package runlog

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/held"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/trash"
	"github.com/scrub/scrub/internal/verdict"
)

const defaultKeepRuns = 100

// endedRuns lists the runs in the order of their ends. All but the last may be removed: it
// ends with any sealed run whose task is still on the record, since the chain is only ever
// cut at its start.
func (l *Log) endedRuns() ([]string, error) {
	record, err := l.ledger.Read()
	if err != nil {
		return nil, err
	}
	runs, err := state.RunsByEnd(l.e.StateDir())
	var ended []string
	for _, run := range runs {
		if record.Task(run) == nil {
			ended = append(ended, run)
		} else if receipt, err := state.ReadReceipt(l.e.StateDir(), run); err == nil && receipt.Previous != nil {
			return append(ended, run), nil
		}
	}
	return ended, err
}

// prune removes the runs that ended first, until the rest are within the policy's bounds.
// The last to end always stays.
func (l *Log) prune(ctx context.Context) error {
	if stillborn := l.e.Store.Stillborn(); len(stillborn) > 0 {
		if err := l.e.Store.RemoveRuns(ctx, stillborn); err != nil {
			return err
		}
	}
	runs, err := l.endedRuns()
	if err != nil {
		return err
	}
	return l.e.Store.RemoveRuns(ctx, runs[:l.surplus(runs)])
}

// surplus counts the first runs that are beyond the policy's bounds.
func (l *Log) surplus(runs []string) int {
	bounds, bytes := l.e.Policy.Task, int64(0)
	for i, run := range slices.Backward(runs) {
		if bounds.KeepSize > 0 {
			bytes += state.Used(l.path(run, "")).Bytes
		}
		count := len(runs) - i
		tooMany := count > cmp.Or(bounds.KeepRuns, defaultKeepRuns)
		tooOld := bounds.KeepAge > 0 && l.age(run) > time.Duration(bounds.KeepAge)
		if count > 1 && (tooMany || tooOld || bytes > int64(bounds.KeepSize)) {
			return i + 1
		}
	}
	return 0
}

// age is the time since a run ended, or began if it never did. It is 0 without a receipt.
func (l *Log) age(run string) time.Duration {
	receipt, err := state.ReadReceipt(l.e.StateDir(), run)
	if err != nil {
		return 0
	}
	return time.Since(cmp.Or(receipt.Ended, receipt.Started))
}

// Evict removes the runs that ended first until the disk has this much free, and reports
// whether it removed any. It removes none if all of them would not be enough, since then they
// are not what fills the disk. Open runs stay, and so do layers that were set aside, and the
// last receipt.
func (l *Log) Evict(ctx context.Context, need state.Room, r *audit.Report) bool {
	if l.e.Store.Free().Covers(need) {
		return false
	}
	_ = trash.Empty(ctx, l.e.Store) // `survivors` names what stays
	if held.Of(l.e).Yield(ctx, need) {
		verdict.WarnAnyone(r, "the disk is full, so files that earlier runs had set aside, and that may have been tasks', were removed")
	}
	if l.e.Saved().Yield(ctx, need) {
		return true
	}
	free := l.e.Store.Free()
	runs, _ := l.endedRuns() // what cannot be listed cannot be removed
	var files, whole []string
	for i, run := range runs {
		contents, setAside := l.evictable(run)
		files = append(files, contents...)
		unbroken := len(whole) == i // a receipt that stays needs all the later ones to vouch for it
		if unbroken && !setAside && i < len(runs)-1 {
			whole = append(whole, run)
			contents = []string{l.path(run, "")}
		}
		for _, path := range contents {
			free = free.Plus(state.Used(path))
		}
		if !free.Covers(need) {
			continue
		}
		for _, path := range files { // first, to make room for the chain's record of the rest
			_ = l.e.Store.Remove(ctx, path) // a failure shows in the write that needed the room
		}
		_ = l.e.Store.RemoveRuns(ctx, whole) // likewise
		verdict.WarnAnyone(r, fmt.Sprintf("the disk is full, so the records and outputs of runs up to %s were removed; keep_size under [task] bounds them", run))
		return true
	}
	return false
}

// evictable returns the paths in a run's folder but for its receipt and its layers, and
// whether it has those.
func (l *Log) evictable(run string) (paths []string, setAside bool) {
	entries, _ := os.ReadDir(l.path(run, "") + "/") // the slash keeps a pipe from being opened
	for _, entry := range entries {
		setAside = setAside || entry.Name() == state.UnsavedLayers
		if !outlastsNames(entry.Name()) {
			paths = append(paths, l.path(run, entry.Name()))
		}
	}
	return paths, setAside
}
