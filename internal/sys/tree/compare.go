package tree

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// Change is one difference between a root and its record. Want is nil for an
// added entry, and Seen is zero for a deleted one.
type Change struct {
	Root *Root
	Path string
	Want *Node
	Seen Stat
	Why  string    // what differs in a modified entry
	Tree *Contents // of an added folder
}

// Added reports whether the record lacks the entry.
func (c *Change) Added() bool { return c.Want == nil }

// Deleted reports whether the machine lacks the entry.
func (c *Change) Deleted() bool { return c.Seen.Mode == 0 }

// Kept is an entry that matches the scope's Keep[Glob].
type Kept struct {
	Path string
	Glob int
}

// Difference is the result of a comparison, with each list in order of path.
type Difference struct {
	Changes []Change
	Kept    []Kept
	Foreign []Foreign
	Blind   []Failure // places that the task could use, and that could not be read
	Retimed []string  // entries whose time is to be put back, though that is no change; in no order
	// Carriers are the new folders that stay for what is in them, in no order.
	Carriers []string
	Entries  int64 // how many recorded entries were compared
	Learned  bool  // a stamp in the record is new
}

// Comparison says how to compare.
type Comparison struct {
	Full bool // trust no stamp
	// Learn renews the stamps of entries that prove unchanged. That is sound
	// only while no task runs: a second write to a mapped page moves no ctime.
	Learn bool
	// Rule names what explains a path, or returns "". An entry of an added
	// folder is one of its Parts if it has another name than its parent.
	Rule func(abs string) string
	// Found hears of each change as soon as it is whole, one at a time.
	Found func(Change)
	// Ignore, if set, picks the changes to pass over. Several goroutines call it.
	Ignore func(*Change) bool
	// Only, if set, holds the recorded folders to enter. What it finds then proves nothing.
	Only map[string]bool
}

// Compare reads the machine and returns how it differs from the scope's record.
func Compare(ctx context.Context, scope *Scope, how Comparison) (*Difference, error) {
	if scope.Layers != nil {
		return compareLayers(ctx, scope, how)
	}
	c := &comparer{pool: newPool(ctx), Comparison: how, scope: scope, who: scope.Who, groups: map[uint32][]Change{}}
	top := scope.top()
	for i := range scope.Roots {
		root := &scope.Roots[i]
		if slices.Contains(scope.Skip, root.Path) {
			continue
		}
		d, name, err := above(root.Path)
		switch {
		case absent(err):
			c.missing(root, root.Path, root.Node)
		case err != nil:
			c.blind(root.Path, err)
		default:
			c.within(d, func() { c.entry(root, d, name, top.at(root.Path), root.Node) })
		}
	}
	if err := c.wait(); err != nil {
		return nil, err
	}
	c.brokenGroups()
	return c.result(), nil
}

func (c *comparer) result() *Difference {
	out := &c.out
	out.Entries, out.Learned = c.entries.Load(), c.learned.Load()
	slices.SortFunc(out.Changes, func(a, b Change) int { return strings.Compare(a.Path, b.Path) })
	slices.SortFunc(out.Kept, func(a, b Kept) int { return strings.Compare(a.Path, b.Path) })
	slices.SortFunc(out.Blind, func(a, b Failure) int { return strings.Compare(a.Path, b.Path) })
	slices.SortFunc(out.Foreign, func(a, b Foreign) int { return strings.Compare(a.Path, b.Path) })
	return out
}

type comparer struct {
	*pool
	Comparison
	scope   *Scope
	who     Access
	entries atomic.Int64
	learned atomic.Bool

	mu     sync.Mutex
	out    Difference
	groups map[uint32][]Change // the unchanged names of each file that has several
}

func (c *comparer) locked(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
}

func (c *comparer) found(change Change) {
	if c.Ignore != nil && c.Ignore(&change) || c.leaveIfClaimed(change) {
		return
	}
	c.locked(func() {
		c.out.Changes = append(c.out.Changes, change)
		if c.Found != nil {
			c.Found(change)
		}
	})
}

func (c *comparer) blind(path string, err error) {
	c.locked(func() { c.out.Blind = append(c.out.Blind, Failure{path, err}) })
}

func (c *comparer) missing(root *Root, path string, want *Node) {
	if want != nil && !want.Foreign && !root.Expired {
		c.found(Change{Root: root, Path: path, Want: want})
	}
}

// entry compares one name with its record, which may be nil.
func (c *comparer) entry(root *Root, d *dir, name string, at cursor, want *Node) {
	if at.skipped() && !d.outside {
		return
	}
	s, err := d.look(name)
	switch {
	case err != nil && errors.Is(err, unix.ENOENT):
		if !at.kept() && want != nil && c.comesBack(root, d, want) {
			c.missing(root, d.join(name), want)
		}
	case at.kept():
		c.locked(func() { c.out.Kept = append(c.out.Kept, Kept{d.join(name), at.keep.Glob()}) })
	case err != nil:
		c.blind(d.join(name), err)
	case root.Zone == Shared && c.takenOver(d, s, want):
		theirs := *root
		theirs.Expired = true // nothing is brought back into their folder
		c.foreign(&theirs, d, name, s, at, want)
	case root.Zone == Shared && !c.answersFor(d, name, s, want):
		c.foreign(root, d, name, s, at, want)
	case want == nil || want.Foreign:
		c.added(root, d, name, s, at)
	case s.IsDir() && want.IsDir():
		c.noteTime(root, d, name, s, want)
		c.folder(root, d, name, s, at, want)
	default:
		c.noteTime(root, d, name, s, want)
		c.file(root, d, name, s, want)
	}
}

func (c *comparer) folder(root *Root, parent *dir, name string, s Stat, at cursor, want *Node) {
	change := Change{Root: root, Want: want, Seen: s, Why: ownership(s, want)}
	report := func() {
		if change.Why != "" {
			change.Path = parent.join(name)
			c.found(change)
		}
	}
	if c.Only != nil && !c.Only[parent.join(name)] {
		return
	}
	if want.Opaque {
		report()
		c.opaque(parent, name, s, want)
		return
	}
	d, err := parent.descend(name)
	if err != nil {
		report()
		c.blind(parent.join(name), err)
		return
	}
	c.within(d, func() {
		c.entries.Add(int64(len(want.Children())))
		if !c.Full && want.Trusted && want.Stamp == d.stat.stamp() && change.Why == "" {
			c.each(d, len(want.Children()), func(i int) {
				child := &want.Children()[i]
				c.entry(root, d, child.Name, at.step(child.Name), child)
			})
			return
		}
		if change.Why == "" {
			change.Why, err = openAttributes(d.fd, want)
			if err != nil {
				c.blind(d.path, err)
			}
		}
		report()
		if c.listing(root, d, at, want) && change.Why == "" && err == nil {
			c.learn(d.fd, d.stat, want)
		} else {
			c.unlearn(d.stat, want)
		}
	})
}

// listing compares the folder's entries, and reports whether all are recorded.
func (c *comparer) listing(root *Root, d *dir, at cursor, want *Node) (allRecorded bool) {
	names, err := d.names()
	if err != nil {
		if !absent(err) {
			c.blind(d.path, err)
		}
		return false
	}
	names = slices.DeleteFunc(names, func(name string) bool { _, ok := want.index(name); return ok })
	c.each(d, len(want.Children())+len(names), func(i int) {
		if i < len(names) {
			c.entry(root, d, names[i], at.step(names[i]), nil)
		} else {
			child := &want.Children()[i-len(names)]
			c.entry(root, d, child.Name, at.step(child.Name), child)
		}
	})
	return len(names) == 0
}

// opaque deals with an entry that was unreadable when it was recorded. Its
// owner cannot get in without changing its mode, and so its ctime.
func (c *comparer) opaque(d *dir, name string, s Stat, want *Node) {
	sealed := s.stamp() == want.Stamp && (!s.IsDir() || s.Mode&0o100 == 0)
	if !sealed && c.who.may(d, name, s, Write) {
		c.blind(d.join(name), unix.EACCES)
	}
}

func (c *comparer) learn(fd int, s Stat, want *Node) {
	known := want.Trusted && want.Stamp == s.stamp()
	if c.Learn && !known && settled(s, c.began) && honest(fd, s) {
		want.Stamp, want.Trusted = s.stamp(), true
		c.learned.Store(true)
	}
}

// unlearn withdraws the trust in a stamp that an entry has kept although it
// differs, or the next comparison would pass over what a full one found.
func (c *comparer) unlearn(s Stat, want *Node) {
	if c.Learn && want.Trusted && want.Stamp == s.stamp() {
		want.Trusted = false
		c.learned.Store(true)
	}
}

// brokenGroups finds names that were one file and are now several.
func (c *comparer) brokenGroups() {
	for _, names := range c.groups {
		for _, name := range names[1:] {
			if name.Seen.Ino != names[0].Seen.Ino {
				name.Why = LinksDiffer
				c.found(name)
			}
		}
	}
}
