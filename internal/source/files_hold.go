package source

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/scrub/scrub/internal/held"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/scope"
	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/internal/sys/tree"
)

// setAside has the holder take what it wants. It returns the changes that may then be undone,
// and a failure for each that must stay.
func (r fileResidue) setAside(ctx context.Context, changes []*tree.Change) (rest []*tree.Change, spared []tree.Failure) {
	if r.holder == nil || len(changes) == 0 {
		return changes, nil
	}
	walk, may := r.subject.Files, r.scope.Permit(scope.Wipe)
	wipe := held.Wipe{Findings: r.found.Findings, Retimed: r.found.Retimed, May: may, Stays: walk.Protected()}
	detachable, inUse := walk.Detachable(), sync.OnceValue(proc.HeldPaths)
	// The next task could follow a spared process's handle to wherever its tree is moved.
	reachable := func(top string) bool {
		return slices.ContainsFunc(inUse(), func(path string) bool { return pattern.Within(top, path) })
	}
	around := map[string]string{} // of each foreign entry, the added folder that it lies in
	for _, c := range changes {
		if may(c.Path) != nil || r.guarded.Holds(c.Seen) {
			continue
		}
		d := r.doomed(c)
		plain := r.guarded == nil && detachable(c)
		d.Movable = plain && !reachable(c.Path)
		if c.Tree != nil && len(c.Tree.Foreign) == tree.MostForeign {
			d.Foreign = true
		}
		wipe.Doomed = append(wipe.Doomed, d)
		if c.Tree == nil || d.Foreign {
			continue
		}
		for _, part := range c.Tree.Foreign {
			inner := r.doomed(&tree.Change{Path: part.Path, Seen: part.Seen})
			inner.Movable, around[part.Path] = d.Movable, c.Path
			wipe.Doomed = append(wipe.Doomed, inner)
		}
	}
	stay := map[string]bool{}
	for path, why := range r.holder.Hold(ctx, wipe) {
		stay[cmp.Or(around[path], path)] = true
		spared = append(spared, tree.Failure{Path: path, Err: why})
	}
	return slices.DeleteFunc(changes, func(c *tree.Change) bool { return stay[c.Path] }), spared
}

func (r fileResidue) doomed(c *tree.Change) held.Doomed {
	d := held.Doomed{Item: held.Item{Path: c.Path, Kind: held.Whole}, Seen: c.Seen, Added: c.Added(), Foreign: !r.e.User.Owns(c.Seen.UID)}
	switch {
	case c.Deleted():
		d.Kind, d.Foreign = held.Absence, false
	case c.Seen.IsDir() && !c.Added() && c.Want.IsDir():
		d.Kind, d.Foreign = held.Attributes, false
	case c.Tree != nil:
		d.Files, d.Bytes = c.Tree.Files, c.Tree.Bytes
	case c.Seen.IsDir():
		d.Files, d.Bytes = tree.Measure(c.Path)
	default:
		d.Bytes = c.Seen.Size
	}
	return d
}
