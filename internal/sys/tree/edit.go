package tree

import (
	"context"
	"crypto/sha256"
	"path"
	"slices"

	"golang.org/x/sys/unix"
)

// Lacks reports whether a recorded entry is known to be gone from its path: nothing is there, or
// something of another type.
func Lacks(abs string, n *Node) bool {
	now, err := Look(abs)
	return absent(err) || err == nil && now.Mode&unix.S_IFMT != n.Mode&unix.S_IFMT
}

// Forget takes an entry out of the record.
func (r *Root) Forget(abs string) {
	if abs == r.Path || r.Find(path.Dir(abs)) != nil {
		r.adopt(&Root{Path: r.Path}, abs)
	}
}

// Rewrite gives a recorded file another content, and returns what a store must hold for that. If
// the file has that content now, its time is recorded too, so that it is no change.
func (r *Root) Rewrite(abs string, content []byte) (digest Digest, stream []byte) {
	n, stream := r.Find(abs), streamOf(content)
	n.Digest, n.Size, n.Trusted = sha256.Sum256(stream), int64(len(content)), false
	n.regroup(func(uint32) uint32 { return 0 }) // its other names keep the old content
	if now, err := Look(abs); err == nil && Head(abs, n.Size+1) == string(content) {
		n.MtimeSec, n.MtimeNsec = now.Mtime.Sec, now.Mtime.Nsec
	}
	return n.Digest, stream
}

// RecordChanges reads only what some changes are about, and returns for each the record that Adopt takes.
func RecordChanges(ctx context.Context, scope *Scope, exclude []string, changes []Change) ([]*Root, error) {
	part := *scope
	part.Roots, part.Skip = nil, slices.Concat(scope.Skip, Paths(scope.Roots))
	at, index := make([]int, len(changes)), map[string]int{}
	for i, c := range changes {
		top := c.Path
		for top != c.Root.Path && c.Root.Find(path.Dir(top)) == nil { // a new folder around something that stays
			top = path.Dir(top)
		}
		if _, known := index[top]; !known {
			index[top] = len(part.Roots)
			part.Roots = append(part.Roots, Root{Path: top, Zone: c.Root.Zone})
		}
		at[i] = index[top]
	}
	err := Record(ctx, &part, exclude, &Tally{})
	records := make([]*Root, len(changes))
	for i := range changes {
		records[i] = &part.Roots[at[i]]
	}
	return records, err
}
