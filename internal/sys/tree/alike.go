package tree

import (
	"cmp"
	"context"
)

// sameFolder reports whether a folder with an entry's owner, mode and attributes lies at a path.
func sameFolder(h *header, abs string) bool {
	parent, name, err := above(abs)
	if err != nil {
		return false
	}
	defer parent.close()
	s, err := parent.look(name)
	if err != nil || !s.IsDir() || ownership(s, h.node()) != "" {
		return false
	}
	have, err := xattrsOf(parent.fd, name)
	return err == nil && sameXattrs(have, h.Rare.Xattrs)
}

// sameEntry reports whether two entries, of which neither is a folder, are copies of each other.
func sameEntry(d *dir, a, b string) bool {
	one, err := d.look(a)
	if err != nil || one.IsDir() {
		return false
	}
	other, err := d.look(b)
	if err != nil || other.Mode != one.Mode || other.Size != one.Size || other.Mtime != one.Mtime {
		return false
	}
	if sameInode(one, other) {
		return true
	}
	facts := func(name string, s Stat) (*Node, error) {
		n := &Node{UID: s.UID, GID: s.GID}
		if !s.IsRegular() {
			return n, n.readSpecial(d, name, s)
		}
		return n, d.readAnyway(name, func(fd int, _ Stat) (err error) {
			n.Digest, _, err = digestOf(context.Background(), fd, s.Size)
			return cmp.Or(err, n.readOpen(fd))
		})
	}
	m, errOne := facts(a, one)
	n, errOther := facts(b, other)
	alike := m.UID == n.UID && m.GID == n.GID && m.Digest == n.Digest && m.rare().Target == n.rare().Target && m.rare().Device == n.rare().Device
	return cmp.Or(errOne, errOther) == nil && alike && sameXattrs(m.rare().Xattrs, n.rare().Xattrs)
}
