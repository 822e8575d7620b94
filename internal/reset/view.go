package reset

import (
	"context"
	"slices"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/source"
)

// Spend is Wipe for a Viewer whose sources are a fresh task's layers, so it needs no
// Engine: it destroys nothing of the machine's. What is kept, and what the caches' check
// has passed, moves out of the layers. beforeFiles gets all that was found.
func (v Viewer) Spend(ctx context.Context, beforeFiles func(found []audit.Finding) error) (*View, error) {
	view := &View{}
	if err := view.add(ctx, source.How{}, files, v.Sources.Files); err != nil {
		return view, err
	}
	failure := beforeFiles(view.Findings) // what is kept is saved all the same
	pruned, left, err := v.wipeStores(ctx)
	if err != nil {
		return view, err
	}
	if len(v.Sources.Stores) > 0 && len(left.Findings)+len(left.Gaps) == 0 {
		v.Sources.VouchForCaches()
	}
	_, err = view.parts[0].residue.Undo(ctx, nil)
	view.Findings = slices.Concat(view.Findings, pruned)
	if failure != nil {
		return view, failure
	}
	return view, err
}

// WipeStores is the part of a wipe that concerns the caches and scrub's own folder. It
// returns what a new look still finds there.
func (e *Engine) WipeStores(ctx context.Context) (left *View, err error) {
	_, left, err = e.viewer.wipeStores(ctx)
	return left, err
}

func (v Viewer) wipeStores(ctx context.Context) (undone []audit.Finding, left *View, err error) {
	view, left := &View{}, &View{}
	if err := view.add(ctx, source.How{Wiping: true}, stores, v.Sources.Stores...); err != nil || len(view.Findings) == 0 && len(view.Gaps) > 0 {
		return nil, view, err
	}
	if _, err := view.undo(ctx, everything, nil); err != nil {
		return nil, nil, err
	}
	return view.Findings, left, left.add(ctx, source.How{}, stores, v.Sources.Stores...)
}
