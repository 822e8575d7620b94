package tree

import (
	"encoding/binary"
	"errors"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/sys/account"
)

// The rights that Entry.Allows takes.
const (
	Search = 1
	Write  = 2
)

// Access judges what the task user could do to an entry.
type Access struct{ *account.User }

// owns is true of everything for root, who can take or give away any file.
func (a Access) owns(uid uint32) bool { return a.UID == 0 || a.Owns(uid) }

// may follows the kernel's rules, except that an owner may do anything, since
// it can change the mode.
func (a Access) may(d *dir, name string, s Stat, rights uint32) bool {
	if a.owns(s.UID) {
		return true
	}
	// With an ACL the group's bits are its mask, so without them no entry of
	// it can grant the rights.
	if s.Mode>>3&rights == rights {
		acl := buffers.Get().(*[blockSize]byte) // the kernel's limit for a value
		defer buffers.Put(acl)
		if n, err := readACL(procPath(d.fd, name), acl[:]); err == nil {
			if granted, decided := a.byACL(acl[:n], s, rights); decided {
				return granted
			}
			return s.Mode&rights == rights
		}
	}
	if slices.Contains(a.Groups, s.GID) {
		return s.Mode>>3&rights == rights
	}
	return s.Mode&rights == rights
}

// readACL offers little room first, since the kernel allocates all that it is offered.
func readACL(path string, room []byte) (int, error) {
	n, err := unix.Lgetxattr(path, accessACL, room[:1024])
	if errors.Is(err, unix.ERANGE) {
		return unix.Lgetxattr(path, accessACL, room)
	}
	return n, err
}

func (a Access) byACL(acl []byte, s Stat, rights uint32) (granted, decided bool) {
	const header, size, namedUser, owningGroup, namedGroup = 4, 8, 2, 4, 8
	for i := header; i+size <= len(acl); i += size {
		tag, id := binary.LittleEndian.Uint16(acl[i:]), binary.LittleEndian.Uint32(acl[i+4:])
		grants := uint32(binary.LittleEndian.Uint16(acl[i+2:]))&rights == rights
		switch {
		case tag == namedUser && id == a.UID:
			return grants, true
		case tag == owningGroup && slices.Contains(a.Groups, s.GID), tag == namedGroup && slices.Contains(a.Groups, id):
			granted, decided = granted || grants, true
		}
	}
	return granted, decided
}

// edits reports whether the task could have made or changed an entry of a
// shared folder. A write to a socket or a pipe leaves nothing behind, and only
// its owner can mark a sticky folder.
func (a Access) edits(d *dir, name string, s Stat) bool {
	if a.owns(s.UID) || !d.outside && a.owns(d.stat.UID) {
		return true
	}
	return (s.IsRegular() || s.IsDir() && s.Mode&unix.S_ISVTX == 0) && a.may(d, name, s, Write)
}

// unlinks reports whether the task could delete an entry of d with this owner.
func (a Access) unlinks(d *dir, owner uint32) bool {
	return a.owns(owner) || a.owns(d.stat.UID) || d.stat.Mode&unix.S_ISVTX == 0 && a.may(d, ".", d.stat, Write|Search)
}

// Enters reports whether the task can get to an absolute path's folder.
func (a Access) Enters(abs string) bool {
	for folder := path.Dir(abs); folder != "/"; folder = path.Dir(folder) {
		if !test(folder, func(d *dir, name string, s Stat) bool { return a.may(d, name, s, Search) }) {
			return false
		}
	}
	return true
}

// Controls reports whether the task could change what an absolute path holds,
// by writing to it or by replacing it or a folder above it.
func (a Access) Controls(abs string) bool {
	for first := true; abs != "/"; abs, first = path.Dir(abs), false {
		if test(abs, func(d *dir, name string, s Stat) bool {
			sticky := !first && s.Mode&unix.S_ISVTX != 0 && !a.owns(s.UID)
			return !sticky && !s.IsLink() && a.may(d, name, s, Write)
		}) {
			return true
		}
	}
	return false
}

// Writes reports whether the task may write to what is at an absolute path.
func (a Access) Writes(abs string) bool {
	return test(abs, func(d *dir, name string, s Stat) bool { return !s.IsLink() && a.may(d, name, s, Write) })
}

// test is false where there is nothing to test.
func test(abs string, holds func(*dir, string, Stat) bool) bool {
	d, name, err := above(abs)
	if err != nil {
		return false
	}
	defer d.close()
	s, err := d.look(name)
	return err == nil && holds(d, name, s)
}
