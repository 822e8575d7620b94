package undo

import (
	"cmp"
	"context"
	"path/filepath"
	"slices"
	"strings"

	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/held"
	"github.com/scrub/scrub/internal/lifecycle"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/sys/tree"
)

// Inner is an entry of a held folder.
type Inner struct {
	Entry
	Folder bool
}

// Look returns what a run holds at a path, with at most limit bytes of a file, and a folder's
// own entries in order of name. Those are of all makers, as Restore would bring them back.
// The path is as List gives it, or lies inside such a one: no link on the machine bears on it.
func Look(ctx context.Context, e *enrolment.Enrolment, run, path string, limit int64) (top *tree.Glimpse, entries []Inner, err error) {
	if run == "" || !filepath.IsAbs(path) {
		return nil, nil, fault.New("`scrub undo --list` shows both", "a look at what is held needs a run and an absolute path")
	}
	s, err := find(ctx, lifecycle.Of(e), Request{Run: run})
	if err != nil {
		return nil, nil, err
	}
	path = filepath.Clean(path)
	for _, p := range s.parts {
		g, inside, err := p.look(ctx, s.store, path, limit)
		if err != nil {
			return nil, nil, err
		}
		top, entries = cmp.Or(top, g), append(entries, inside...)
	}
	if top == nil {
		s.paths = []string{path}
		return nil, nil, s.errNothing()
	}
	slices.SortStableFunc(entries, func(a, b Inner) int { return strings.Compare(a.Path, b.Path) })
	return top, slices.CompactFunc(entries, func(a, b Inner) bool { return a.Path == b.Path }), nil
}

// look counts among a folder's entries the items that were taken out of it.
func (p part) look(ctx context.Context, store held.Store, path string, limit int64) (g *tree.Glimpse, entries []Inner, err error) {
	add := func(item held.Item, folder bool) {
		entries = append(entries, Inner{Entry{item, p.batch.Run, p.batch.At, p.batch.Whose}, folder})
	}
	for _, item := range p.Items {
		if filepath.Dir(item.Path) == path {
			add(item, item.Files > 0 || item.Kind == held.Attributes)
		}
		if g != nil || item.Path != path && (item.Kind != held.Whole || !pattern.Within(item.Path, path)) {
			continue
		}
		g, err = store.Peek(ctx, p.batch, item, path, limit)
		if err != nil {
			return nil, nil, err
		}
	}
	if g == nil {
		return nil, entries, nil
	}
	for _, inner := range g.Entries {
		add(held.Item{Path: path + "/" + inner.Name, Kind: held.Whole, Bytes: inner.Size}, inner.Folder)
	}
	return g, entries, nil
}
