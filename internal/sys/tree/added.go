package tree

import (
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// Contents sums up an added folder, as far as it can be read.
type Contents struct {
	Files, Bytes int64
	Room         int64 // see Stat.Room
	Newest       int64 // the latest ctime in it
	Parts        []Part
	// Foreign are the entries of other owners that lie in the task user's folders, up to MostForeign.
	Foreign   []Part
	Entangled bool // it holds a file with another name, or something that could not be read

	mu sync.Mutex
}

// MostForeign bounds Contents.Foreign.
const MostForeign = 1000

// Part is an entry of an added folder.
type Part struct {
	Path string
	Seen Stat
}

// added reports an entry that the record lacks as one change, unless it holds
// something that must stay: then its entries are judged one by one.
func (c *comparer) added(root *Root, parent *dir, name string, s Stat, at cursor) {
	change := Change{Root: root, Path: parent.join(name), Seen: s}
	if !s.IsDir() {
		c.found(change)
		return
	}
	if c.leaveIfClaimed(change) {
		c.enterForeign(root, parent, name, s, at, nil)
		return
	}
	carrier := c.shelters(root, parent, name, at)
	d, err := parent.descend(name)
	switch {
	case err != nil && carrier:
		c.blind(change.Path, err)
	case err != nil:
		c.found(change)
	case carrier && root.Zone == Shared && !c.who.Owns(s.UID) && !at.mayShelter():
		c.locked(func() {
			c.out.Foreign = append(c.out.Foreign, Foreign{Path: change.Path, Claim: "it holds what another user needs"})
		})
		c.within(d, func() { c.listing(root, d, at, &Node{}) })
	case carrier:
		c.carrier(change, d)
		c.within(d, func() { c.listing(root, d, at, &Node{}) })
	default:
		change.Tree = &Contents{}
		d.after = func() {
			slices.SortFunc(change.Tree.Parts, func(a, b Part) int { return strings.Compare(a.Path, b.Path) })
			c.found(change)
		}
		c.within(d, func() { c.count(d, c.rule(d.path), change.Tree) })
	}
}

// carrier reports how a new folder that must stay differs from a plain one. Under a
// shared root it keeps its mode, on which other users may depend.
func (c *comparer) carrier(change Change, d *dir) {
	now := &Node{Mode: d.stat.Mode, UID: d.stat.UID, GID: d.stat.GID}
	if err := now.readOpen(d.fd); err != nil {
		c.blind(d.path, err)
		return
	}
	c.locked(func() { c.out.Carriers = append(c.out.Carriers, d.path) })
	want := plainFolder(now, change.Root.nearest(d.path))
	if change.Root.Zone == Shared {
		want.Mode = now.Mode | 0o500
	}
	switch {
	case !c.who.owns(now.UID): // then no task has set any of it
		return
	case !sameXattrs(now.rare().Xattrs, want.Rare.Xattrs) || now.rare().Flags != want.Rare.Flags:
		change.Why = "attributes"
	case now.Mode != want.Mode:
		change.Why = "mode"
	default:
		return
	}
	change.Want = want
	c.found(change)
}

func (c *comparer) rule(abs string) string {
	if c.Rule == nil || len(abs) > unix.PathMax {
		return ""
	}
	return c.Rule(abs)
}

// count passes over errors: the folder is residue whatever is in it.
func (c *comparer) count(d *dir, rule string, sum *Contents) {
	names, err := d.names()
	sum.doubt(err)
	c.each(d, len(names), func(i int) {
		s, err := d.look(names[i])
		sum.doubt(err)
		if err != nil {
			return
		}
		path := d.join(names[i])
		own := c.rule(path)
		sum.add(path, s, own != rule && own != "")
		if !c.who.Owns(s.UID) && c.who.Owns(d.stat.UID) {
			sum.addForeign(Part{path, s})
		}
		if !s.IsDir() {
			return
		}
		below, err := d.descend(names[i])
		sum.doubt(err)
		if err == nil {
			c.within(below, func() { c.count(below, own, sum) })
		}
	})
}

func (sum *Contents) doubt(err error) {
	if err != nil {
		sum.mu.Lock()
		defer sum.mu.Unlock()
		sum.Entangled = true
	}
}

func (sum *Contents) addForeign(p Part) {
	sum.mu.Lock()
	defer sum.mu.Unlock()
	if len(sum.Foreign) < MostForeign {
		sum.Foreign = append(sum.Foreign, p)
	}
}

func (sum *Contents) add(path string, s Stat, named bool) {
	sum.mu.Lock()
	defer sum.mu.Unlock()
	sum.Newest = max(sum.Newest, s.Ctime)
	sum.Room += s.Room()
	if !s.IsDir() {
		sum.Entangled = sum.Entangled || s.Links > 1
		sum.Files++
		sum.Bytes += s.Size
	}
	if named {
		sum.Parts = append(sum.Parts, Part{path, s})
	}
}

// shelters reports whether a folder is pinned, or holds anything that is pinned,
// kept, skipped or claimed. It gives up at a depth that no real pattern needs;
// removal checks each entry again.
func (c *comparer) shelters(root *Root, parent *dir, name string, at cursor) bool {
	if at.pinned() {
		return true
	}
	if !at.mayShelter() && root.Zone != Shared {
		return false
	}
	d, err := parent.openDir(name, unix.O_RDONLY)
	if err != nil {
		return false
	}
	defer d.close()
	names, _ := d.names() // an unreadable folder is residue as a whole
	return slices.ContainsFunc(names, func(name string) bool {
		next := at.step(name)
		if next.protected() {
			return true
		}
		if root.Zone == Shared {
			s, err := d.look(name)
			if claimed := err == nil && c.claimed(root, s) != ""; claimed || !s.IsDir() {
				return claimed
			}
		}
		return d.depth < 4*forkDepth && c.shelters(root, d, name, next)
	})
}
