package tree

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/pattern"
)

// Guide steers a trace through one folder, and hears what it finds there. A trace looks for the
// files and links whose content, type or owner's right to execute has changed: all that git would
// see. old says that the entry was there before. Several goroutines call a guide.
type Guide interface {
	// Enter returns the guide for a folder, or nil to pass over it.
	Enter(name string, old bool) Guide
	// Wants is asked about a file or a link that may have changed, before it is read.
	Wants(name string, old bool) bool
	// Found hears of one that has.
	Found(name string, old bool)
	// Fail hears of an entry that could not be compared. The name "." is the folder itself.
	Fail(name string, old bool, err error)
}

// Trace compares a folder of the root with its record. With full, it trusts no stamp.
func (r *Root) Trace(ctx context.Context, top string, full bool, g Guide) error {
	t, at := &tracer{pool: newPool(ctx), full: full}, sides{node: r.Find(top)}
	if at.node != nil && !at.node.IsDir() {
		at.node = nil
	}
	d, name, err := above(top)
	if err == nil {
		at.merged, err = d.openDir(name, unix.O_RDONLY)
		d.close()
	}
	if err != nil && !absent(err) {
		g.Fail(".", true, err)
		return nil
	}
	t.folder(at, g)
	return t.wait()
}

// Trace compares a folder of the layer with what lies below it, at the cost of what the task has
// touched there. It may find an entry twice.
func (l Layer) Trace(ctx context.Context, top string, g Guide) error {
	t := &tracer{pool: newPool(ctx)}
	err := t.layer(l, top, g)
	if err != nil || !t.linked.Load() {
		return err
	}
	t.full = true // a write through one name shows under the others, which the upper folder lacks
	return t.layer(l, top, g)
}

type tracer struct {
	*pool
	full   bool        // take no shortcut: no recorded stamp, and no upper folder
	linked atomic.Bool // a lower file with several names was touched
}

// sides is one folder, now and before. The past is lower or node. Either side may lack the folder.
type sides struct {
	stack
	node  *Node
	depth int
}

func (t *tracer) layer(l Layer, top string, g Guide) error {
	s, err := l.open()
	if t.full && s.upper != nil {
		s.upper.close()
		s.upper = nil
	}
	at := sides{stack: s}
	for _, name := range pattern.Names(top[len(l.Path):]) {
		if err != nil {
			break
		}
		if at.untouched(name) {
			at.close()
			return nil
		}
		outer := at
		at, err = outer.enter(name)
		outer.close()
	}
	if err != nil {
		at.close()
		g.Fail(".", true, err)
		return nil
	}
	t.folder(at, g)
	return t.wait()
}

func (s sides) untouched(name string) bool {
	if s.upper == nil {
		return false
	}
	_, err := s.upper.look(name)
	return errors.Is(err, unix.ENOENT)
}

// folder closes at. What it starts on other workers has handles of its own.
func (t *tracer) folder(at sides, g Guide) {
	defer at.close()
	names, err := t.names(at)
	if err != nil && !absent(err) {
		g.Fail(".", at.node != nil || at.lower != nil, err)
		return
	}
	for _, name := range names {
		if t.ctx.Err() != nil {
			return
		}
		t.entry(at, name, g)
	}
}

// names lists those that may differ.
func (t *tracer) names(at sides) (names []string, err error) {
	switch {
	case at.merged == nil && at.lower != nil:
		return at.lower.names()
	case at.merged != nil && at.node == nil:
		return at.names()
	case at.node == nil:
		return nil, nil
	}
	recorded := at.node.Children()
	for i := range recorded {
		names = append(names, recorded[i].Name)
	}
	if at.merged == nil || !t.full && at.node.Trusted && at.node.Stamp == at.merged.stat.stamp() {
		return names, nil
	}
	present, err := at.merged.names()
	names = append(names, present...)
	slices.Sort(names)
	return slices.Compact(names), err
}

func (t *tracer) entry(at sides, name string, g Guide) {
	now, was, err := at.both(name)
	old := was.Mode != 0
	switch {
	case errors.Is(err, ErrMounted):
		return
	case err != nil:
		if g.Wants(name, old) {
			g.Fail(name, old, err)
		}
		return
	case was.Opaque && was.Stamp == now.stamp():
		return
	case now.IsDir() || was.IsDir():
		t.below(at, name, was, g)
	}
	is, wasOne := gitMode(now.Mode), gitMode(was.Mode)
	stamped := was.Stamp == now.stamp() && (at.lower != nil || was.Trusted && !t.full)
	if is == 0 && wasOne == 0 || is == wasOne && stamped {
		return
	}
	if !g.Wants(name, wasOne != 0) {
		return
	}
	if at.lower != nil && was.rare().Links > 1 {
		t.linked.Store(true)
	}
	if is != wasOne || !t.sameContent(at, name, now, was) {
		g.Found(name, wasOne != 0)
	}
}

func (t *tracer) below(at sides, name string, was *Node, g Guide) {
	inner := g.Enter(name, was.IsDir())
	if inner == nil {
		return
	}
	if was.IsDir() && was.Opaque {
		inner.Fail(".", true, unix.EACCES)
		return
	}
	next, err := at.enter(name)
	if err != nil {
		inner.Fail(".", was.IsDir(), err)
		return
	}
	t.fork(func() { t.folder(next, inner) })
}

// gitMode is 0 for what git does not store.
func gitMode(mode uint32) uint32 {
	switch mode & unix.S_IFMT {
	case unix.S_IFREG:
		return mode & (unix.S_IFMT | 0o100)
	case unix.S_IFLNK:
		return unix.S_IFLNK
	}
	return 0
}

// sameContent is false of what it cannot read. Whoever reads that next learns why.
func (t *tracer) sameContent(at sides, name string, now Stat, was *Node) bool {
	if was.Opaque || now.IsRegular() && now.Size != was.Size {
		return false
	}
	is, err := readNode(t.ctx, at.merged, name, now, true)
	if err == nil && at.lower != nil {
		was, err = readNode(t.ctx, at.lower, name, Stat{Mode: was.Mode}, true)
	}
	return err == nil && is.Size == was.Size && is.Digest == was.Digest && is.Target() == was.Target()
}

var noNode Node

// both describes an entry now and before. An absent one has no mode.
func (s sides) both(name string) (now Stat, was *Node, err error) {
	was = &noNode
	if s.node != nil {
		if i, found := s.node.index(name); found {
			was = &s.node.Children()[i]
		}
	} else if s.lower != nil {
		var lower Stat
		lower, err = s.lower.look(name)
		was = &Node{Rare: &Rare{Links: lower.Links}}
		was.describe(lower)
	}
	if s.merged == nil {
		return now, was, unlessAbsent(err)
	}
	now, failure := s.merged.look(name)
	return now, was, cmp.Or(unlessAbsent(err), unlessAbsent(failure))
}

// enter opens a name on each side on which it is a folder.
func (s sides) enter(name string) (below sides, err error) {
	if s.depth >= maxDepth {
		return below, ErrTooDeep
	}
	below.depth = s.depth + 1
	below.merged, err = folderIn(s.merged, name)
	if err == nil {
		below.lower, err = folderIn(s.lower, name)
	}
	if err == nil && below.merged != nil && below.lower != nil {
		below.upper, _ = folderIn(s.upper, name) // without it, every name is compared
	}
	if err != nil {
		below.close()
		return sides{}, err
	}
	if below.upper != nil && !showsLower(below.upper) {
		below.upper.close()
		below.upper = nil
	}
	if s.node != nil {
		if i, found := s.node.index(name); found && s.node.Children()[i].IsDir() {
			below.node = &s.node.Children()[i]
		}
	}
	return below, nil
}

// folderIn returns nil if there is no such folder, or no parent.
func folderIn(parent *dir, name string) (*dir, error) {
	if parent == nil {
		return nil, nil
	}
	d, err := parent.openDir(name, unix.O_RDONLY)
	if absent(err) {
		return nil, nil
	}
	return d, err
}
