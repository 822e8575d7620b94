package warm

import (
	"context"

	"github.com/scrub/scrub/internal/saved"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/strata"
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
	if !store.State.Roomy() { // or the next gate would drop versions for room that an idle process is slowly freeing
		_ = store.Empty(ctx) // tidying tries again
	}
	if !later {
		return tidy(ctx, store)
	}
	_, err := trash.InBackground(tidier, tidyOrder{store.State.Path(""), store.Bounds})
	if err != nil {
		return tidy(ctx, store)
	}
	return nil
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

func due(v *saved.Version) bool { return v.Kind == saved.Warm && strata.Mergeable(v.Parts) > 1 }

func merge(ctx context.Context, store saved.Store, w *saved.Work) error {
	count := strata.Mergeable(w.Base.Parts)
	upper, lower := w.Base.Parts[:count], w.Base.Parts[count:]
	part, top := w.NewPart()
	b := &strata.Builder{Top: top, Base: strata.Of(store, lower)}
	if err := b.Build(ctx, strata.Of(store, upper), false); err != nil {
		return err
	}
	if err := store.Flush(); err != nil {
		return err
	}
	part.Files, part.Bytes = b.Files, b.Bytes
	return w.Replace(upper, part)
}
