package tree

import (
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/sys/proc"
)

// Scope is the part of a machine that is recorded, compared and restored, in the
// form that a walk can carry down. Package scope decides what goes into it.
type Scope struct {
	Roots []Root
	Who   Access
	Keep  []string // absolute globs: what matches is left alone, with all below it
	Skip  []string // absolute paths that are not looked at

	// Earlier is another record that stays in memory. Record shares its unchanged folders.
	Earlier []Root

	// Hashes, if set, makes the record a sketch, and says which of its files are hashed.
	Hashes func(folder, name string, size int64) bool

	Pinned []string // folders that stay, though their entries do not
	Stale  []string // absolute paths that are not kept, though a glob matches them
	// Claim, if set, says why another user needs an entry under a shared root, or
	// returns "". It is asked only about entries that differ from their record.
	Claim func(Stat) string
	// Attribute, if set, says whether another user's new entry under a shared root is
	// the task's after all, and if not, may say why it stays.
	Attribute func(path string, entry Stat, can Rights) (tasks bool, why string)
	// Elevated says that the task could enter any folder under a shared root.
	Elevated bool
	// Handles, if set, lists the files that processes have open. It is asked only
	// when a file is to be restored.
	Handles func() []proc.Handle
	// Trash, if set, returns a folder into which an added tree may be moved instead of
	// being deleted, or "".
	Trash func(path string) string
	// Layers, if set, are compared with what lies below them, in place of the roots with their record.
	Layers []Layer
}

// place is a node in the tree of the scope's literal paths.
type place struct {
	below               map[string]*place
	skip, pinned, stale bool
}

// cursor says what the scope has to do with one path. For nearly every path it
// is the zero value, which costs nothing to carry down.
type cursor struct {
	place *place
	keep  pattern.State
}

func (c cursor) skipped() bool   { return c.place != nil && c.place.skip }
func (c cursor) pinned() bool    { return c.place != nil && c.place.pinned }
func (c cursor) kept() bool      { return c.keep.Covered() }
func (c cursor) protected() bool { return c.kept() || c.skipped() }

// mayShelter reports whether anything at or below the path may have to stay.
func (c cursor) mayShelter() bool { return c.place != nil || c.keep.Open() }

// top returns the cursor for "/". Each root is skipped by those around it.
func (s *Scope) top() cursor {
	top := &place{}
	for _, root := range s.Roots {
		top.add(root.Path).skip = true
	}
	for _, path := range s.Skip {
		top.add(path).skip = true
	}
	for _, path := range s.Pinned {
		top.add(path).pinned = true
	}
	for _, path := range s.Stale {
		top.add(path).stale = true
	}
	return cursor{top, pattern.Compile(s.Keep...)}
}

// claim is Claim for an entry of a root.
func (s *Scope) claim(root *Root, stat Stat) string {
	if root.Zone != Shared || s.Claim == nil {
		return ""
	}
	return s.Claim(stat)
}

func (p *place) add(abs string) *place {
	for _, name := range pattern.Names(abs) {
		if p.below[name] == nil {
			if p.below == nil {
				p.below = map[string]*place{}
			}
			p.below[name] = &place{}
		}
		p = p.below[name]
	}
	return p
}

func (c cursor) step(name string) (next cursor) {
	if c.place != nil {
		next.place = c.place.below[name]
	}
	if next.place != nil && next.place.stale {
		next.keep = c.keep.Dropped()
	} else {
		next.keep = c.keep.Step(name)
	}
	return next
}

func (c cursor) at(abs string) cursor {
	for _, name := range pattern.Names(abs) {
		c = c.step(name)
	}
	return c
}
