package tree

import (
	"crypto/sha256"
	"path"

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

// Rewrite gives a recorded file another content, of less than 1 MiB, and returns its digest. If
// the file has that content now, its time is recorded too, so that it is no change.
func (r *Root) Rewrite(abs string, content []byte) Digest {
	n := r.Find(abs)
	n.Digest, n.Size, n.Trusted = sha256.Sum256(content), int64(len(content)), false
	n.regroup(func(uint32) uint32 { return 0 }) // its other names keep the old content
	if now, err := Look(abs); err == nil && Head(abs, n.Size+1) == string(content) {
		n.MtimeSec, n.MtimeNsec = now.Mtime.Sec, now.Mtime.Nsec
	}
	return n.Digest
}
