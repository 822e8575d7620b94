// Package undo brings back what package held has: to where it was, or into a folder.
package undo

import (
	"cmp"
	"context"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/held"
	"github.com/scrub/scrub/internal/lifecycle"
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
	run   string
	paths []string
	parts []part
}

type part struct {
	batch      held.Batch
	held.Index // with only the items that hold any of the paths
}

// wants reports whether a path is at or below one that was asked for.
func (s selection) wants(path string) bool {
	return len(s.paths) == 0 || slices.ContainsFunc(s.paths, func(asked string) bool { return pattern.Within(asked, path) })
}

func (s selection) holdsWanted(item held.Item) bool {
	inside := func(asked string) bool { return item.Kind == held.Whole && pattern.Within(item.Path, asked) }
	return s.wants(item.Path) || slices.ContainsFunc(s.paths, inside)
}

// newSelection makes the paths real, as far as their folders exist.
func newSelection(c *lifecycle.Controller, asked Request) (s selection, err error) {
	if err := c.Log.MayUnseal(); err != nil {
		return s, err
	}
	for _, given := range asked.Paths {
		if given == "" {
			return s, fault.New("name a file or a folder; a variable may be unset", "a path is empty%s", enrolment.NothingDone)
		}
		path, err := filepath.Abs(c.User.Expand(given))
		if err != nil {
			return s, err
		}
		s.paths = append(s.paths, filepath.Join(enrolment.Resolved(filepath.Dir(path)), filepath.Base(path)))
	}
	if asked.Run == "" {
		return s, nil
	}
	for _, b := range held.Of(c.Enrolment).Batches() { // what is held may outlast its run's record
		if b.Run != "" && state.SameRun(asked.Run, b.Run) {
			s.run = b.Run
			return s, nil
		}
	}
	s.run, err = state.FindRun(c.StateDir(), asked.Run)
	return s, err
}

// each visits the selected part of each batch, newest first, until visit returns false.
func (s selection) each(store held.Store, visit func(part) bool) error {
	for _, b := range slices.Backward(store.Batches()) {
		if b.Run == "" || s.run != "" && b.Run != s.run {
			continue
		}
		index, err := store.Index(b)
		if err != nil {
			return err
		}
		index.Items = slices.DeleteFunc(index.Items, func(item held.Item) bool { return !s.holdsWanted(item) })
		if len(index.Items) > 0 && !visit(part{b, index}) {
			break
		}
	}
	return nil
}

// find settles on one run, whose parts may be none.
func find(c *lifecycle.Controller, asked Request) (selection, error) {
	s, err := newSelection(c, asked)
	if err != nil {
		return s, err
	}
	store := held.Of(c.Enrolment)
	if s.run == "" {
		err = s.each(store, func(p part) bool {
			s.run = p.batch.Run
			return false
		})
	}
	if err != nil || s.run == "" {
		return s, err
	}
	err = s.each(store, func(p part) bool {
		s.parts = append(s.parts, p) // so a task's folder comes back before another's file in it
		return true
	})
	return s, err
}

func (s selection) errNothing() error {
	const cure = "`scrub undo --list` shows what is held; hold_age and hold_size under [task] bound that"
	switch {
	case len(s.paths) > 0:
		return fault.New(cure, "%s holds nothing at %s", cmp.Or(s.run, "scrub"), strings.Join(s.paths, ", "))
	case s.run != "":
		return fault.New(cure, "run %s holds nothing", s.run)
	}
	return fault.New(cure, "nothing is held")
}

// List returns what is held, newest first: by the run that is named, or by all.
func List(e *enrolment.Enrolment, asked Request) (entries []Entry, err error) {
	s, err := newSelection(lifecycle.Of(e), asked)
	if err != nil {
		return nil, err
	}
	err = s.each(held.Of(e), func(p part) bool {
		for _, item := range p.Items {
			entries = append(entries, Entry{item, p.batch.Run, p.batch.At, p.batch.Whose})
		}
		return true
	})
	return entries, err
}

// Result says how each path has fared.
type Result struct {
	Run      string
	Done     []string
	Failed   []tree.Failure
	InTheWay []string // something newer lies there, which was left alone
	Aside    string   // the run that holds what was replaced, if anything was
	Tasks    bool     // some of what is done may be a task's work
}

func (r *Result) note(path string, err error) {
	if err != nil {
		r.Failed = append(r.Failed, tree.Failure{Path: path, Err: err})
	} else {
		r.Done = append(r.Done, path)
	}
}

// extract offers target each uppermost entry of a part that is wanted, and notes what comes of it.
func (s selection) extract(ctx context.Context, store held.Store, p part, target func(path string, alone bool) (*tree.Target, error), r *Result) error {
	listed := map[string]bool{}
	for _, item := range p.Items {
		listed[item.Path] = true
	}
	passed := "" // the last that was offered, and not taken
	choose := func(path string, alone bool) *tree.Target {
		if !s.wants(path) || !under(listed, path) || passed != "" && pattern.Within(passed, path) {
			return nil
		}
		to, err := target(path, alone)
		if err != nil {
			r.note(path, err)
		}
		if to == nil && !alone {
			passed = path
		}
		return to
	}
	return store.Read(ctx, p.batch, p.Items, func(archive io.Reader) error { return tree.Extract(ctx, archive, choose, r.note) })
}

// under reports whether a path, or a folder above it, is in a set.
func under(set map[string]bool, path string) bool {
	for ; path != "/"; path = filepath.Dir(path) {
		if set[path] {
			return true
		}
	}
	return false
}
