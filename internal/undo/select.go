// Package undo brings back what package held has: to where it was, or into a folder.
package undo

import (
	"cmp"
	"context"
	"errors"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/held"
	"github.com/scrub/scrub/internal/lifecycle"
	"github.com/scrub/scrub/internal/outfile"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/tree"
)

// Request says what to bring back.
type Request struct {
	Run   string   // a number, or "last"; by default the newest that holds the paths
	Paths []string // by default all that it holds
}

// Entry is one path that a run holds.
type Entry struct {
	held.Item
	Run   string
	At    time.Time
	Whose held.Whose
}

// selection is the part of one run's batches that a request means.
type selection struct {
	store   held.Store
	run     string
	paths   []string
	parts   []part   // in the order in which they come back
	missing []string // the paths that none of those has
}

type part struct {
	batch      held.Batch
	held.Index // with only the items that may hold any of the paths
}

// wants reports whether a path is at or below one that was asked for.
func (s selection) wants(path string) bool {
	return len(s.paths) == 0 || slices.ContainsFunc(s.paths, func(asked string) bool { return pattern.Within(asked, path) })
}

// leadsOn reports whether a path is at or above one that was asked for.
func (s selection) leadsOn(path string) bool {
	return slices.ContainsFunc(s.paths, func(asked string) bool { return pattern.Within(path, asked) })
}

func (s selection) omits(path string) bool { return !s.wants(path) && !s.leadsOn(path) }

func newSelection(c *lifecycle.Controller, asked Request) (s selection, err error) {
	if err := c.Log.MayUnseal(); err != nil {
		return s, err
	}
	s.store = held.Of(c.Enrolment)
	for _, given := range asked.Paths {
		if given == "" {
			return s, fault.New("name a file or a folder; a variable may be unset", "a path is empty%s", enrolment.NothingDone)
		}
		path, err := filepath.Abs(c.User.Expand(given))
		if err != nil {
			return s, err
		}
		s.paths = append(s.paths, realPath(c.Enrolment, path))
	}
	if asked.Run == "" {
		return s, nil
	}
	for _, b := range s.store.Batches() { // what is held may outlast its run's record
		if b.Run != "" && state.SameRun(asked.Run, b.Run) {
			s.run = b.Run
			return s, nil
		}
	}
	s.run, err = state.FindRun(c.StateDir(), asked.Run)
	return s, err
}

// realPath follows the links among a path's folders, but none that a task can have made.
func realPath(e *enrolment.Enrolment, path string) string {
	folder, err := outfile.TasksAt(e.Site).Resolve(filepath.Dir(path))
	if err != nil {
		return path
	}
	return filepath.Join(folder, filepath.Base(path))
}

// runs lists those that the request may mean, newest first.
func (s selection) runs() (runs []string) {
	for _, b := range slices.Backward(s.store.Batches()) {
		if b.Run != "" && (s.run == "" || b.Run == s.run) && !slices.Contains(runs, b.Run) {
			runs = append(runs, b.Run)
		}
	}
	return runs
}

// of returns the selection within one run. A task's folder comes back before another's file in
// it, and a tree before what a killed wipe had left of it.
func (s selection) of(ctx context.Context, run string) (selection, error) {
	s.run, s.missing = run, slices.Clone(s.paths)
	for _, b := range s.store.Batches() {
		if b.Run != run {
			continue
		}
		index, err := s.store.Index(b)
		if err != nil {
			return s, err
		}
		p := part{b, index}
		if err := s.narrow(ctx, &p); err != nil {
			return s, err
		}
		if len(p.Items) > 0 {
			s.parts = append(s.parts, p)
		}
	}
	slices.SortStableFunc(s.parts, func(a, b part) int { return cmp.Compare(a.batch.Whose, b.batch.Whose) })
	return s, nil
}

// narrow leaves a part only the items that hold any of the paths, which are then no longer missing.
func (s *selection) narrow(ctx context.Context, p *part) (err error) {
	around := slices.DeleteFunc(slices.Clone(p.Items), func(item held.Item) bool {
		return item.Kind != held.Whole || s.wants(item.Path) || !s.leadsOn(item.Path)
	})
	var inside []string
	if len(around) > 0 {
		listed := held.Covering(around)
		err = s.store.Read(ctx, p.batch, around, func(path string) bool { return !s.leadsOn(path) }, func(archive io.Reader) error {
			return tree.ListArchive(ctx, archive, func(path string) {
				if slices.Contains(s.paths, path) && listed.Covers(path, false) {
					inside = append(inside, path)
				}
			})
		})
	}
	p.Items = slices.DeleteFunc(p.Items, func(item held.Item) bool {
		has := func(path string) bool { return item.Kind == held.Whole && pattern.Within(item.Path, path) }
		return !s.wants(item.Path) && !slices.ContainsFunc(inside, has)
	})
	s.missing = slices.DeleteFunc(s.missing, func(asked string) bool {
		return slices.Contains(inside, asked) || slices.ContainsFunc(p.Items, func(item held.Item) bool { return pattern.Within(asked, item.Path) })
	})
	return err
}

// find settles on the newest run that holds all of the paths, or else the most. Its parts may be none.
func find(ctx context.Context, c *lifecycle.Controller, asked Request) (selection, error) {
	all, err := newSelection(c, asked)
	if err != nil {
		return all, err
	}
	best := all
	for _, run := range all.runs() {
		s, err := all.of(ctx, run)
		if err != nil {
			return s, err
		}
		if len(s.parts) > 0 && (len(best.parts) == 0 || len(s.missing) < len(best.missing)) {
			best = s
		}
		if len(best.parts) > 0 && len(best.missing) == 0 {
			break
		}
	}
	return best, nil
}

func (s selection) errNothing() error {
	cure := "`scrub undo --list` shows what is held; hold_age and hold_size under [task] bound that"
	if s.store.Pending() {
		cure = "a scrub is running, or was stopped; what it has set aside shows once `scrub --verify` has finished"
	}
	switch {
	case len(s.paths) > 0 && s.run != "":
		return fault.New(cure, "run %s holds nothing at %s", s.run, strings.Join(s.paths, ", "))
	case len(s.paths) > 0:
		return fault.New(cure, "nothing is held at %s", strings.Join(s.paths, ", "))
	case s.run != "":
		return fault.New(cure, "run %s holds nothing", s.run)
	}
	return fault.New(cure, "nothing is held")
}

// List returns what is held, newest first: by the run that is named, or by all. A run that
// cannot be read hides no other.
func List(e *enrolment.Enrolment, asked Request) (entries []Entry, err error) {
	all, err := newSelection(lifecycle.Of(e), asked)
	if err != nil {
		return nil, err
	}
	for _, run := range all.runs() {
		s, damage := all.of(context.Background(), run)
		err = errors.Join(err, damage)
		for _, p := range s.parts {
			for _, item := range p.Items {
				entries = append(entries, Entry{item, run, p.batch.At, p.batch.Whose})
			}
		}
	}
	return entries, err
}
