package handover

import (
	"cmp"
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/state"
)

// NoRoom means that files were not saved because the disk is full. They are where
// they were, and no part of a copy is left.
type NoRoom struct {
	Need state.Room // enough for all of them
	Err  error
}

func (e *NoRoom) Error() string { return e.Err.Error() }
func (e *NoRoom) Unwrap() error { return e.Err }

var errNoRoom = errors.New("the disk has no room for it")

func (i item) room() state.Room { return state.FileRoom(i.stat.Size) }

func (l *Listing) room() (total state.Room) {
	for _, i := range l.items {
		total = total.Plus(i.room())
	}
	return total
}

// fit leaves out what a copy would have no room for. Small files have the first claim.
func (l *Listing) fit(room state.Room) {
	size := func(i item) int64 {
		if i.is(unix.S_IFDIR) {
			return -1
		}
		return i.stat.Size
	}
	slices.SortStableFunc(l.items, func(a, b item) int { return cmp.Compare(size(a), size(b)) })
	var used state.Room
	l.items = slices.DeleteFunc(l.items, func(i item) bool {
		used = used.Plus(i.room())
		if room.Covers(used) {
			return false
		}
		l.skip(i.path, errNoRoom)
		return true
	})
	l.sort()
}

// tails returns as much of the logs as fits in an archive of so many bytes even if
// nothing compresses, and the paths that lose something. Each gets an equal share
// of what the shorter ones leave, for its end, which tells how the task ended.
func (l *Listing) tails(bytes int64) (kept *Listing, cut []string) {
	const header, leastTail = 2048, 2048
	kept = &Listing{}
	bySize := slices.SortedStableFunc(slices.Values(l.items), func(a, b item) int { return cmp.Compare(a.stat.Size, b.stat.Size) })
	for n, i := range bySize {
		overhead := header + int64(len(i.path))
		share := max(leastTail, bytes/int64(len(bySize)-n)-overhead)
		i.tail = share
		cost := overhead + min(share, i.stat.Size)
		if cost > bytes || share < i.stat.Size {
			cut = append(cut, i.path)
		}
		if cost <= bytes {
			kept.items, bytes = append(kept.items, i), bytes-cost
		}
	}
	kept.sort()
	return kept, cut
}
