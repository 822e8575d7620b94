package reset

import (
	"context"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/source"
	"github.com/scrub/scrub/rules"
)

// LookAtFiles is Look for the files alone.
func (v Surveyor) LookAtFiles(ctx context.Context) (*Survey, error) {
	return v.lookAtFiles(ctx, source.How{})
}

func (v Surveyor) lookAtFiles(ctx context.Context, how source.How) (*Survey, error) {
	survey := &Survey{}
	return survey, survey.add(ctx, how, files, v.Sources.Files)
}

// PruneInView is WipeStores for sources that are a fresh task's layers. It needs no Engine,
// since what it deletes there stays on the machine. It also returns what it has undone.
func (v Surveyor) PruneInView(ctx context.Context) (undone []audit.Finding, left *Survey, err error) {
	return wipeStores(ctx, v.Sources.Stores...)
}

// PruneWarm is PruneInView for some caches in a task's own copy of the warm folders.
func (v Surveyor) PruneWarm(ctx context.Context, caches []rules.Cache) (undone []audit.Finding, left *Survey, err error) {
	return wipeStores(ctx, v.Sources.WarmCaches(caches))
}

// WipeStores is the part of a wipe that concerns the caches and scrub's own folder. It
// returns what a new look still finds there.
func (e *Engine) WipeStores(ctx context.Context) (left *Survey, err error) {
	_, left, err = wipeStores(ctx, e.surveyor.Sources.Stores...)
	return left, err
}

func wipeStores(ctx context.Context, sources ...source.Source) (undone []audit.Finding, left *Survey, err error) {
	survey, left := &Survey{}, &Survey{}
	if err := survey.add(ctx, source.How{Wiping: true}, stores, sources...); err != nil || len(survey.Findings) == 0 && len(survey.Gaps) > 0 {
		return nil, survey, err
	}
	if _, err := survey.undo(ctx, everything, nil); err != nil {
		return nil, nil, err
	}
	return survey.Findings, left, left.add(ctx, source.How{}, stores, sources...)
}
