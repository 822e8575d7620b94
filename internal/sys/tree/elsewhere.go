package tree

import (
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/scrub/scrub/internal/pattern"
)

// KeptElsewhere finds what the scope keeps outside its roots, where Compare
// does not look, and the places there that it could not search. A pattern that
// starts with a wildcard only applies in the roots.
func KeptElsewhere(ctx context.Context, scope *Scope) (kept []Kept, blind []Failure) {
	var bases []string
	for _, glob := range scope.Keep {
		for _, base := range pattern.Bases(glob) {
			if base != "/" && Innermost(scope.Roots, base) == nil {
				bases = append(bases, base)
			}
		}
	}
	var mu sync.Mutex
	top := scope.top()
	wanted := func(at cursor) bool { return !at.skipped() && (at.kept() || at.keep.Open()) }
	visit := func(e *Entry) bool {
		at := top.at(e.Path())
		if wanted(at) && at.kept() {
			mu.Lock()
			defer mu.Unlock()
			kept = append(kept, Kept{e.Path(), at.keep.Glob()})
		}
		return wanted(at) && !at.kept()
	}
	fail := func(abs string, err error) {
		if err != nil && !absent(err) && wanted(top.at(abs)) {
			mu.Lock()
			defer mu.Unlock()
			blind = append(blind, Failure{abs, err})
		}
	}
	slices.Sort(bases)
	for _, base := range slices.Compact(bases) {
		fail(base, Walk(ctx, base, visit, fail))
	}
	slices.SortFunc(kept, func(a, b Kept) int { return strings.Compare(a.Path, b.Path) })
	slices.SortFunc(blind, func(a, b Failure) int { return strings.Compare(a.Path, b.Path) })
	return slices.Compact(kept), blind
}
