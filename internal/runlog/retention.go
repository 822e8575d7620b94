package runlog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/trash"
	"github.com/scrub/scrub/internal/verdict"
)

const defaultKeepRuns = 100

// prune removes the oldest runs until the rest are within the policy's bounds.
// The newest always stays: the next is numbered by it.
func (l *Log) prune(ctx context.Context) error {
	runs, err := state.Runs(l.e.StateDir())
	t, unreadable := l.ledger.Read()
	if unreadable != nil {
		return unreadable
	}
	for _, run := range runs[:l.surplus(runs)] {
		if t.Task(run) == nil {
			err = errors.Join(err, l.e.Store.NotePruning(run), l.e.Store.Remove(ctx, l.path(run, "")))
		}
	}
	return err
}

// surplus counts the oldest runs that are beyond the policy's bounds.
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

// age is the time since a run ended, or 0 if its receipt does not say.
func (l *Log) age(run string) time.Duration {
	receipt, err := state.ReadReceipt(l.e.StateDir(), run)
	if err != nil || receipt.Ended.IsZero() {
		return 0
	}
	return time.Since(receipt.Ended)
}

// Evict removes the oldest runs until the disk has this much free, and reports
// whether it removed any. It removes none if all of them would not be enough, since
// then they are not what fills the disk. The open run stays, and so does the newest receipt.
func (l *Log) Evict(ctx context.Context, need state.Room, r *audit.Report) bool {
	if l.e.Store.Free().Covers(need) {
		return false
	}
	_ = trash.Empty(ctx, l.e.Store) // `survivors` names what stays
	free := l.e.Store.Free()
	if free.Covers(need) {
		return true
	}
	t, err := l.ledger.Read()
	if err != nil {
		return false
	}
	runs, _ := state.Runs(l.e.StateDir()) // what cannot be listed cannot be removed
	var doomed []string
	for i, run := range runs {
		if t.Task(run) != nil {
			continue
		}
		for _, path := range l.evictable(run, i == len(runs)-1) {
			doomed, free = append(doomed, path), free.Plus(state.Used(path))
		}
		if !free.Covers(need) {
			continue
		}
		for _, path := range doomed {
			_ = l.e.Store.Remove(ctx, path) // a failure shows in the write that needed the room
		}
		_ = l.e.Store.NotePruning(run) // without it, `log --check` names the hole
		verdict.WarnAnyone(r, fmt.Sprintf("the disk is full, so the records and outputs of runs up to %s were removed; keep_size under [task] bounds them", run))
		return true
	}
	return false
}

func (l *Log) evictable(run string, newest bool) (paths []string) {
	entries, _ := os.ReadDir(l.path(run, "") + "/") // the slash keeps a pipe from being opened
	setAside := slices.ContainsFunc(entries, func(e os.DirEntry) bool { return e.Name() == state.UnsavedLayers })
	if !newest && !setAside {
		return []string{l.path(run, "")}
	}
	for _, entry := range entries {
		if !outlastsNames(entry.Name()) {
			paths = append(paths, l.path(run, entry.Name()))
		}
	}
	return paths
}
