package held

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/tree"
)

// leftOut reports whether a baseline has left a path out, and nothing in it has changed
// since. Then it is the work of no task that scrub has answered for.
func leftOut(ctx context.Context, baseline *state.Manifest, d *Doomed) bool {
	if _, listed := slices.BinarySearch(baseline.LeftOut, d.Path); !listed || !d.Added {
		return false
	}
	var touched atomic.Bool
	err := tree.Walk(ctx, d.source(), func(e *tree.Entry) bool {
		if e.Ctime > baseline.Recorded.UnixNano() {
			touched.Store(true)
		}
		return !touched.Load()
	}, func(string, error) { touched.Store(true) })
	return err == nil && !touched.Load()
}
