package lifecycle

import (
	"context"
	"errors"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/handover"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/reset"
	"github.com/scrub/scrub/internal/scope"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/internal/trash"
	"github.com/scrub/scrub/rules"
)

// A task cannot block the wipe by filling the disk. What gives way, in this order, is
// its residue, the oldest runs, the reserve, and the part of its logs and outputs
// that still does not fit.

// beforeWipe saves what has to outlive the wipe, and leaves room for the proof. It
// returns what it had to undo for that.
func (l Ledger) beforeWipe(ctx context.Context, r *audit.Report) (undone []audit.Finding, err error) {
	if !l.e.Store.Roomy() {
		_ = trash.Empty(ctx, l.e.Store) // `survivors` names what stays
	}
	atOnce := func(save saver) error { return save(nil) }
	if l.e.Store.Low() || l.save(ctx, r, atOnce) != nil || l.e.Store.Low() {
		if err := l.endTask(ctx, r); err != nil {
			return nil, err
		}
		if undone, err = l.wipeAllButUnsaved(ctx); err != nil {
			return nil, err
		}
		if err := l.save(ctx, r, func(save saver) error { return l.saveWhatFits(ctx, r, save) }); err != nil {
			return nil, err
		}
		l.evict(ctx, l.e.Store.Reserve(), r)
	}
	if l.e.Store.Low() || l.unsaved.record != nil { // a quota does not show as a low disk
		l.e.Store.ReleaseReserve()
	}
	return undone, l.changeSoon(func(*record) {})
}

// saver saves files: all of them, or if room is set, as much as fits in that.
type saver func(room *state.Room) error

// save does all that the open task and the logs are owed. It can be called twice.
func (l Ledger) save(ctx context.Context, r *audit.Report, attempt func(saver) error) error {
	if err := attempt(func(room *state.Room) error { return l.rescueOutputs(ctx, room) }); err != nil {
		return err
	}
	if err := l.endTask(ctx, r); err != nil {
		return err
	}
	return attempt(func(room *state.Room) error { return l.shipLogs(ctx, r, room) })
}

// wipeAllButUnsaved undoes everything but the logs to ship and the open task's outputs.
func (l Ledger) wipeAllButUnsaved(ctx context.Context) ([]audit.Finding, error) {
	t, err := l.read()
	if err != nil {
		return nil, err
	}
	now, err := l.e.Scope()
	if err != nil {
		return nil, err
	}
	var globs []string
	for _, rule := range l.e.Policy.Ship {
		globs = append(globs, now.RealGlobs(rule.Paths...)...)
	}
	if t.Open != nil && t.Open.Output != "" {
		globs = append(globs, rules.QuoteGlob(t.Open.Output))
	}
	var unsaved scope.Job
	for _, glob := range globs {
		unsaved.Live = append(unsaved.Live, rules.Keep{Path: glob, Why: "it is yet to be saved"})
	}
	sparing := l.e.Sparing(unsaved)
	sparing.Options.Job.Stale = nil // those would go although a glob matches
	engine, err := Ledger{sparing, l.unsaved, l.view}.engine()
	if err != nil {
		return nil, err
	}
	matcher := pattern.Compile(globs...)
	wiped, err := engine.Wipe(ctx, reset.WipeOptions{SpareInStores: func(path string) bool {
		at := matcher.At(path)
		return at.Covered() || at.Open()
	}})
	return slices.DeleteFunc(wiped.Findings, audit.Finding.Remains), err
}

// saveWhatFits saves everything if the oldest runs can make way for it, and otherwise
// as much as leaves room for the records.
func (l Ledger) saveWhatFits(ctx context.Context, r *audit.Report, save saver) error {
	store := l.e.Store
	err := save(nil)
	if full, ok := errors.AsType[*handover.NoRoom](err); ok && l.evict(ctx, full.Need.Plus(store.Reserve()), r) {
		err = save(nil)
	}
	if !state.IsFull(err) {
		return err
	}
	store.ReleaseReserve()
	free, reserve := store.Free(), store.Reserve()
	room := state.Room{Bytes: max(free.Bytes/2, free.Bytes-reserve.Bytes), Inodes: max(free.Inodes/2, free.Inodes-reserve.Inodes)}
	if err = save(&room); state.IsFull(err) && room.Bytes > reserve.Bytes/2 { // a quota is less than what is free
		room.Bytes = reserve.Bytes / 2
		err = save(&room)
	}
	return err
}

// withReserve writes a record, out of the reserve if it must.
func (l Ledger) withReserve(write func() error) error {
	if err := write(); !state.IsFull(err) {
		return err
	}
	l.e.Store.ReleaseReserve()
	defer l.e.Store.HoldReserve()
	return write()
}

// unrestored returns the room on the state folder's disk that a wipe lacked to put
// recorded files back.
func (l Ledger) unrestored(r *audit.Report) (need state.Room) {
	for _, f := range r.Findings {
		if f.Surface != audit.File || !strings.HasSuffix(f.Error, unix.ENOSPC.Error()) {
			continue
		}
		root := tree.Innermost(l.e.Baseline.Roots, f.Name)
		if root == nil || root.Find(f.Name) == nil || !l.e.Store.SharesDisk(root.Path) {
			continue
		}
		root.Find(f.Name).EachPath(f.Name, func(_ string, n *tree.Node) bool {
			need = need.Plus(state.FileRoom(n.Size))
			return true
		})
	}
	return need
}
