package source

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/scrub/scrub/internal/layer"
	"github.com/scrub/scrub/internal/scope"
	"github.com/scrub/scrub/internal/sys/tree"
)

// InView returns the sources of a fresh task, for a process that has its view mounted.
// The layers stand in for the roots, and nothing runs in them.
func (s *Set) InView(plan *layer.Plan, view *layer.View, now *scope.Scope) *Set {
	s.verified = new(bool)
	inside := *s
	inside.Running, inside.Stores = nil, nil
	inside.Files = layers{s, plan, view, now}
	_, globs := s.e.Lasting(now)
	if slices.ContainsFunc(view.Layers, func(l tree.Layer) bool { return l.Touches(globs) }) {
		inside.Stores = []Source{caches{Set: s}}
	}
	return &inside
}

// VouchForCaches lets what is in a view's caches move out of it.
func (s *Set) VouchForCaches() { *s.verified = true }

// layers is the source for what a fresh task has written.
type layers struct {
	*Set
	plan  *layer.Plan
	view  *layer.View
	scope *scope.Scope // of the machine, not of the view
}

func (s layers) Look(ctx context.Context, how How) (*Observation, error) {
	subject, seen := s.subject, &Observation{}
	subject.Files = s.scope.Walk()
	subject.Files.Skip, subject.Files.Layers = append(subject.Files.Skip, s.plan.MountPoints()...), s.view.Layers
	for _, entry := range s.scope.Entries() {
		subject.KeepWhy = append(subject.KeepWhy, entry.Why)
	}
	found, err := subject.FindFiles(ctx, seen, tree.Comparison{}, how.Found)
	if err != nil {
		return nil, err
	}
	for _, gap := range seen.Gaps { // it goes with the layer all the same
		seen.Warnings = append(seen.Warnings, "the findings leave out "+gap.Name+", since "+gap.Why)
	}
	seen.Gaps, seen.Rows = nil, nil
	seen.Findings, seen.Residue = found.Findings, layerResidue{s}
	return seen, nil
}

type layerResidue struct{ layers }

// Undo takes out of the layers what is to outlive them. All else goes when they are dropped.
func (r layerResidue) Undo(ctx context.Context, _ []int) (Undone, error) {
	kept, caches := r.e.Lasting(r.scope)
	own, _ := r.e.Facts(nil, nil) // the mounts are not needed
	var failures []tree.Failure
	for _, l := range r.view.Layers {
		if len(kept) > 0 {
			skip := slices.Concat(own.Own, r.cacheFolders())
			failures = append(failures, tree.Promote(ctx, l, tree.Promotion{Globs: kept, Skip: skip, Since: r.plan.Made()})...)
		}
		if *r.verified && len(caches) > 0 { // another task may be reading what this one has deleted
			failures = append(failures, tree.Promote(ctx, l, tree.Promotion{Globs: caches, Skip: own.Own})...)
		}
	}
	if len(failures) > 0 {
		return Undone{}, fmt.Errorf("%d of the paths to keep could not be saved, such as %w", len(failures), failures[0])
	}
	return Undone{}, nil
}

func (s layers) cacheFolders() (folders []string) {
	for _, c := range cachesOf(s.e, s.scope) {
		folders = append(folders, c.Path)
	}
	return folders
}

func (layerResidue) Accept(int, *Amendment) error { return errors.New("it lies in a task's view") }

// InLayer reports whether a path of a view lies in a layer, so that removing it leaves
// the machine as it is.
func (s *Set) InLayer(path string) bool {
	view, ok := s.Files.(layers)
	return ok && slices.ContainsFunc(view.view.Layers, func(l tree.Layer) bool { return l.Holds(path) })
}
