package held

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/trash"
)

const (
	defaultAge    = 7 * 24 * time.Hour
	worthTrashing = 1 << 20
	diskShare     = 10 // by default, what is held may take one part in so many of its disk
)

func (s Store) limit() int64 {
	return cmp.Or(int64(s.e.Policy.Task.HoldSize), s.e.Store.Total().Bytes/diskShare)
}

func (s Store) expired(b Batch) bool {
	return time.Since(b.At) > cmp.Or(time.Duration(s.e.Policy.Task.HoldAge), defaultAge)
}

// room returns how much more of a maker's may be held, once all has gone that gives way to that.
func (s Store) room(whose Whose) int64 {
	room := s.limit()
	for _, b := range s.Batches() {
		stays := b.Whose == Another || b.Whose > whose || b.Whose == whose && b.Run == ""
		if stays && !s.expired(b) {
			room -= b.Bytes
		}
	}
	switch store := s.e.Store; {
	case whose == Another || store.Roomy():
		return room
	case store.Low():
		return 0
	default: // the next task needs the disk more
		return min(room, store.Free().Bytes/diskShare)
	}
}

// Trim drops the batches that are too old, and then those that may be a task's until the rest
// are within the policy's size. Another's give way to nothing but their age. It returns the runs
// that have lost early what was perhaps someone else's.
func (s Store) Trim(ctx context.Context) (early []string) {
	over := -s.limit()
	var young []Batch
	for _, b := range s.byGivingWay() {
		if s.expired(b) {
			s.drop(ctx, b)
			continue
		}
		young, over = append(young, b), over+b.Bytes
	}
	for _, b := range young {
		if over <= 0 || b.Whose == Another {
			break
		}
		s.drop(ctx, b)
		over -= b.Bytes
		if b.Whose == Unknown {
			early = append(early, b.Run)
		}
	}
	return early
}

// Yield drops batches that may be a task's until the disk has this much free, and reports whether it dropped any.
func (s Store) Yield(ctx context.Context, need state.Room) (dropped bool) {
	for _, b := range s.byGivingWay() {
		if b.Whose == Another || s.e.Store.Free().Covers(need) {
			break
		}
		_ = s.e.Store.Remove(ctx, s.path(b)) // a failure shows in the write that needed the room
		dropped = true
	}
	return dropped
}

func (s Store) byGivingWay() []Batch {
	all := s.Batches()
	slices.SortStableFunc(all, func(a, b Batch) int { return cmp.Compare(a.Whose, b.Whose) })
	return all
}

func (s Store) drop(ctx context.Context, b Batch) {
	if s.e.Trusted() && b.Bytes > worthTrashing {
		_ = trash.Move(ctx, s.e.Store, s.path(b)) // the next scrub tries again
	} else {
		_ = s.e.Store.Remove(ctx, s.path(b)) // likewise
	}
}
