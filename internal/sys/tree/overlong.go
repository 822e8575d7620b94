package tree

import (
	"errors"
	"fmt"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// errOverlong marks a folder whose attributes have over 64 KiB of names. Linux
// lets a task set that many, but lists none of them, so they go only with the inode.
var errOverlong = errors.New("it has more extended attributes than Linux can list")

// renew replaces such a folder with its record, if that loses nothing.
func (u *undoer) renew(c Change) error {
	parent, name, err := reach(c.Root.Path, c.Path)
	if err != nil {
		return err
	}
	parent.after = parent.unlock()
	u.within(parent, func() {
		if obstacle := u.bindsFolder(parent, name, c); obstacle != "" {
			err = fmt.Errorf("%w, and %s; put a new folder in its place by hand", errOverlong, obstacle)
		} else {
			err = u.makeFolder(parent, c.Root, name, c.Want)
		}
	})
	u.busy.Wait()
	return err
}

// bindsFolder says why a folder cannot be removed and made again, or returns "".
func (u *undoer) bindsFolder(parent *dir, name string, c Change) string {
	switch {
	case c.Seen.Mount != parent.stat.Mount:
		return "it is a mount point"
	case c.Root.Zone != Restore && (c.Path == c.Root.Path || u.holdsOthers(c)):
		return "other users share it"
	case (&comparer{scope: u.scope, who: u.scope.Who}).shelters(c.Root, parent, name, u.top.at(c.Path)):
		return "it holds what has to stay"
	}
	whole := true
	c.Want.EachPath(c.Path, func(_ string, n *Node) bool {
		whole = whole && u.canRemake(n)
		return whole
	})
	if !whole {
		return "the baseline has no copy of something in it"
	}
	return ""
}

// holdsOthers reports whether a folder holds anything that its record lacks. The task's own
// entries have gone by now.
func (u *undoer) holdsOthers(c Change) bool {
	var some atomic.Bool
	err := Walk(u.ctx, c.Path, func(e *Entry) bool {
		if c.Root.Find(e.Path()) == nil {
			some.Store(true)
		}
		return !some.Load()
	}, func(string, error) { some.Store(true) })
	return err != nil || some.Load()
}

func (u *undoer) canRemake(n *Node) bool {
	switch {
	case n.Opaque, n.Foreign, !n.mine():
		return false
	case n.IsRegular():
		return Unpack(u.store, n, discard) == nil
	}
	return n.IsDir() || n.Mode&unix.S_IFMT == unix.S_IFLNK
}
