package source

import (
	"context"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/scrub/scrub/internal/held"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/scope"
	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/leakcheck"
)

// holdAndUndo has the holder take what it wants, and then undoes the changes but for what must
// stay. It returns those that it has tried, and a failure for each path that is left.
func (r fileResidue) holdAndUndo(ctx context.Context, changes []*tree.Change) (tried []*tree.Change, left []tree.Failure, err error) {
	may, guarded := r.scope.Permit(scope.Wipe), r.guarded
	var stay map[string]error
	if r.holder != nil && len(changes) > 0 {
		wipe := r.wipe(ctx, changes, may)
		stay = r.holder.Hold(ctx, wipe)
		for _, d := range wipe.Doomed {
			if stay[d.Path] != nil && d.Inside != "" {
				guarded = guarded.With(d.Seen)
			}
		}
	}
	tried = slices.DeleteFunc(changes, func(c *tree.Change) bool { return stay[c.Path] != nil })
	left, err = tree.Undo(ctx, may, r.subject.Files, r.subject.Store, tried, guarded)
	left = slices.DeleteFunc(left, func(f tree.Failure) bool { return stay[f.Path] != nil })
	for path, why := range stay {
		left = append(left, tree.Failure{Path: path, Err: why})
	}
	slices.SortStableFunc(left, func(a, b tree.Failure) int { return strings.Compare(a.Path, b.Path) })
	return tried, left, err
}

// wipe describes what undoing the changes would destroy.
func (r fileResidue) wipe(ctx context.Context, changes []*tree.Change, may tree.Permit) held.Wipe {
	walk := r.subject.Files
	wipe := held.Wipe{Findings: r.found.Findings, Retimed: r.found.Retimed, May: may, Stays: walk.Protected()}
	wipe.Destroy = func(paths map[string]bool) {
		first := slices.DeleteFunc(slices.Clone(changes), func(c *tree.Change) bool { return !paths[c.Path] })
		_, _ = tree.Undo(ctx, may, walk, r.subject.Store, first, r.guarded) // the wipe comes to them again
	}
	detachable, inUse := walk.Detachable(), sync.OnceValue(pathsInUse)
	for _, c := range slices.Concat(changes, otherNames(walk, changes)) {
		marker := leakcheck.IsMarker(c.Path) && r.e.User.Owns(c.Seen.UID)
		ofAKilledScrub := c.Added() && (marker || tree.IsDraft(c.Path))
		if ofAKilledScrub || may(c.Path) != nil || r.guarded.Holds(c.Seen) {
			continue
		}
		d := r.doomed(ctx, c)
		plain := r.guarded == nil && detachable(c)
		d.Movable = plain && !inUse()(c.Path) // the next task could follow a spared process's handle to wherever it is moved
		d.Foreign = d.Foreign || c.Tree != nil && len(c.Tree.Foreign) == tree.MostForeign
		wipe.Doomed = append(wipe.Doomed, d)
		if c.Tree == nil || d.Foreign {
			continue
		}
		for _, part := range uppermost(c.Tree.Foreign) {
			inner := r.doomed(ctx, &tree.Change{Path: part.Path, Seen: part.Seen})
			inner.Movable, inner.Inside = d.Movable, c.Path
			wipe.Doomed = append(wipe.Doomed, inner)
		}
	}
	return wipe
}

// pathsInUse returns a function that reports whether a process holds anything at or below a path.
func pathsInUse() func(top string) bool {
	used := map[string]bool{}
	for _, path := range proc.HeldPaths() {
		for ; filepath.IsAbs(path) && !used[path]; path = filepath.Dir(path) {
			used[path] = true
		}
	}
	return func(top string) bool { return used[top] }
}

func uppermost(parts []tree.Part) []tree.Part {
	return slices.DeleteFunc(slices.Clone(parts), func(inner tree.Part) bool {
		return slices.ContainsFunc(parts, func(outer tree.Part) bool { return outer.Path != inner.Path && pattern.Within(outer.Path, inner.Path) })
	})
}

// otherNames returns the unchanged names of each recorded file of which another is to be restored,
// if they still have company. The wipe makes them one file again, and so parts them from that.
func otherNames(walk *tree.Scope, changes []*tree.Change) (others []*tree.Change) {
	groups, changed := map[uint32]bool{}, map[string]bool{}
	for _, c := range changes {
		changed[c.Path] = true
		if c.Added() || c.Want.IsDir() && c.Seen.IsDir() {
			continue
		}
		c.Want.Each(func(n *tree.Node) {
			if n.Rare != nil && n.Rare.Group != 0 {
				groups[n.Rare.Group] = true
			}
		})
	}
	for i := range walk.Roots {
		root := &walk.Roots[i]
		if len(groups) == 0 || root.Node == nil {
			continue
		}
		root.Node.EachPath(root.Path, func(path string, n *tree.Node) bool {
			if n.Rare == nil || !groups[n.Rare.Group] || changed[path] {
				return true
			}
			if seen, err := tree.Look(path); err == nil && !seen.IsDir() && seen.Links > 1 {
				others = append(others, &tree.Change{Root: root, Path: path, Want: n, Seen: seen, Why: tree.LinksDiffer})
			}
			return true
		})
	}
	return others
}

func (r fileResidue) doomed(ctx context.Context, c *tree.Change) *held.Doomed {
	d := &held.Doomed{Item: held.Item{Path: c.Path, Kind: held.Whole}, Seen: c.Seen, Added: c.Added(), Foreign: !r.e.User.Owns(c.Seen.UID)}
	switch {
	case c.Deleted():
		d.Kind, d.Foreign, d.Recorded = held.Absence, false, true
	case c.Seen.IsDir() && !c.Added() && c.Want.IsDir():
		d.Kind, d.Foreign, d.Recorded = held.Attributes, false, true
	case c.Why == tree.LinksDiffer:
		d.Foreign, d.Recorded = false, true
	}
	d.Measure(ctx, c.Tree)
	return d
}
