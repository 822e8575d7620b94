package snapshot

import (
	"context"
	"errors"
	"os"
	"slices"

	"github.com/scrub/scrub/internal/layer"
	"github.com/scrub/scrub/internal/saved"
	"github.com/scrub/scrub/internal/strata"
	"github.com/scrub/scrub/internal/sys/step"
)

const (
	// manyLayers are worth a merge, which copies them: other snapshots may go on using each.
	manyLayers = 16
	// mostLayers are fewer than the options of a mount have room for.
	mostLayers = 128
)

// flatten merges the uppermost layers of a tall stack, so that checkpoints can follow one another
// without end. The merge is only needed once the stack could no longer be mounted.
func (d *Draft) flatten(ctx context.Context, p *layer.Plan) error {
	parts := d.version.Parts
	if len(parts) <= manyLayers {
		return nil
	}
	count := strata.Mergeable(parts)
	if count < 2 {
		return nil // their sizes fall too fast for there to be many more
	}
	merged, top := d.work.NewPart()
	b := &strata.Builder{Top: top, Exact: &strata.Exact{}}
	err := merge(ctx, b, p, d.stackOf(parts[:count]), d.stackOf(parts[count:]))
	switch {
	case err == nil:
		merged.Files, merged.Bytes = b.Files, b.Bytes
		d.version.Parts = slices.Concat([]saved.Part{merged}, parts[count:])
	case len(parts) <= mostLayers:
		return errors.Join(ctx.Err(), d.e.Store.Remove(ctx, top))
	}
	return err
}

// stackOf finds a part in the work until it is committed.
func (d *Draft) stackOf(parts []saved.Part) strata.Stack {
	stack := strata.Of(d.e.Saved(), parts)
	for i, part := range parts {
		if !slices.Contains(d.work.Base.Parts, part) {
			stack[i] = d.work.Path(part.ID)
		}
	}
	return stack
}

func merge(ctx context.Context, b *strata.Builder, p *layer.Plan, upper, lower strata.Stack) error {
	if err := step.Do(func() error { return os.Mkdir(b.Top, 0o755) }); err != nil {
		return err
	}
	for _, l := range p.Layers {
		own, errOwn := upper.Look(folderOf(l))
		base, errBase := lower.Look(folderOf(l))
		if err := errors.Join(errOwn, errBase); err != nil {
			return err
		}
		if !own.IsFolder() {
			continue
		}
		rest := layer.Plan{Layers: p.Layers, Base: map[string][]string{l.Path: base.Inside}}
		if err := b.Graft(ctx, folderOf(l), own.Inside, rest.Below(l), rest.Began(l.Path)); err != nil {
			return err
		}
	}
	return nil
}
