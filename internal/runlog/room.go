package runlog

import (
	"context"
	"errors"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/handover"
	"github.com/scrub/scrub/internal/state"
)

// Saver saves files: all of them, or if room is set, as much as fits in that.
type Saver func(room *state.Room) error

// SaveWhatFits saves everything if the oldest runs can make way for it, and otherwise
// as much as leaves room for the records.
func (l *Log) SaveWhatFits(ctx context.Context, r *audit.Report, save Saver) error {
	store := l.e.Store
	err := save(nil)
	if full, ok := errors.AsType[*handover.NoRoom](err); ok && l.Evict(ctx, full.Need.Plus(store.Reserve()), r) {
		err = save(nil)
	}
	if !state.IsFull(err) {
		return err
	}
	store.ReleaseReserve()
	free, reserve := store.Free(), store.Reserve()
	room := state.Room{Bytes: max(free.Bytes/2, free.Bytes-reserve.Bytes), Inodes: max(free.Inodes/2, free.Inodes-reserve.Inodes)}
	err = save(&room)
	if state.IsFull(err) && room.Bytes > reserve.Bytes/2 { // a quota is less than what is free
		room.Bytes = reserve.Bytes / 2
		err = save(&room)
	}
	return err
}
