package warm

import (
	"context"

	"github.com/scrub/scrub/internal/saved"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/stage"
	"github.com/scrub/scrub/internal/trash"
	"github.com/scrub/scrub/rules"
)

const stageName = "scrub-tidy"

var tidier = stage.Define(stageName, tidyIdly)

type tidyOrder struct {
	State  string
	Bounds rules.Saved
}

// Tidy syncs the store, merges layers, and deletes what is no longer needed. With later, a
// process of its own does that, if one can be started.
func Tidy(ctx context.Context, store saved.Store, later bool) error {
	if err := store.Trim(); err != nil || !store.Untidy(due) {
		return err
	}
	if later && trash.InBackground(tidier, tidyOrder{store.State.Path(""), store.Bounds}) == nil {
		return nil
	}
	return tidy(ctx, store)
}

func tidyIdly(o tidyOrder) int {
	trash.BeIdle(stageName)
	if tidy(context.Background(), saved.Store{State: state.At(o.State), Bounds: o.Bounds}) != nil {
		return 1
	}
	return 0
}

func tidy(ctx context.Context, store saved.Store) error {
	return store.Tidy(ctx, due, func(w *saved.Work) error { return merge(ctx, store, w) })
}

func due(v *saved.Version) bool { return v.Kind == saved.Warm && mergeable(v.Parts) > 1 }

// mergeable returns how many of the uppermost layers to make one. A layer is merged once those
// above it weigh half as much, so there are few layers, and each file is linked a few times in
// all, however many saves there are.
func mergeable(parts []saved.Part) (count int) {
	const (
		bytesPerFile = 64 << 10 // so that large files which have been replaced do not linger
		fewLayers    = 4        // which are not worth a merge
	)
	var above int64
	for i, p := range parts {
		weight := 1 + p.Files + p.Bytes/bytesPerFile
		if 2*above >= weight {
			count = i + 1
		}
		above += weight
	}
	if count < min(fewLayers, len(parts)) {
		return 0
	}
	return count
}

func merge(ctx context.Context, store saved.Store, w *saved.Work) error {
	count := mergeable(w.Base.Parts)
	upper, lower := w.Base.Parts[:count], w.Base.Parts[count:]
	part, top := w.NewPart()
	b := &builder{ctx: ctx, top: top, base: stackOf(store, lower)}
	if err := b.build(stackOf(store, upper), false); err != nil {
		return err
	}
	if err := store.Flush(); err != nil {
		return err
	}
	part.Files, part.Bytes = b.files, b.bytes
	return w.Replace(upper, part)
}
