package tree

import "maps"

// Guarded knows the guarded entries that are missing from their places. If one
// was moved into another root, it is still someone's data. A nil Guarded knows none.
type Guarded struct {
	inodes map[uint64]bool
	// A move to another filesystem makes a new inode, but keeps size and time.
	files map[likeness]bool
}

type likeness struct {
	size  int64
	mtime Time
}

// MovedFromGuard returns nil if the changes take nothing from a guarded root.
func MovedFromGuard(changes []Change) (g *Guarded) {
	for _, c := range changes {
		if c.Root.Zone != Guard || c.Added() || !c.Deleted() && c.Seen.Ino == c.Want.Stamp.Ino {
			continue
		}
		if g == nil {
			g = &Guarded{map[uint64]bool{}, map[likeness]bool{}}
		}
		c.Want.Each(func(n *Node) {
			g.inodes[n.Stamp.Ino] = true
			if n.IsRegular() && n.Size > 0 {
				g.files[likeness{n.Size, Time{n.MtimeSec, n.MtimeNsec}}] = true
				g.files[likeness{n.Size, Time{Sec: n.MtimeSec}}] = true // as an image keeps it
			}
		})
	}
	return g
}

// With returns a Guarded that knows one more entry.
func (g *Guarded) With(s Stat) *Guarded {
	more := &Guarded{inodes: map[uint64]bool{s.Ino: true}}
	if g != nil {
		maps.Copy(more.inodes, g.inodes)
		more.files = g.files
	}
	return more
}

// Holds reports whether an entry is one of them.
func (g *Guarded) Holds(s Stat) bool {
	return g != nil && (g.inodes[s.Ino] || s.IsRegular() && g.files[likeness{s.Size, s.Mtime}])
}
