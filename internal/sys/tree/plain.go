package tree

import (
	"encoding/binary"
	"path"
	"slices"

	"golang.org/x/sys/unix"
)

// Some entries stay although no record says how they should be: new folders above
// a kept path, and what is in a cache. A task could leave a message in their modes
// and attributes, so they are made plain.

// PlainFolderMode returns the one of three usual modes that opens a folder to the
// readers that a mode does, and to no other writer than its owner.
func PlainFolderMode(mode uint32) uint32 {
	switch {
	case mode&0o005 == 0o005:
		return 0o755
	case mode&0o050 == 0o050:
		return 0o750
	}
	return 0o700
}

// plainFolder returns how a new folder should be, below a recorded one.
func plainFolder(now *Node, above *Node) *Node {
	want := &Node{Mode: unix.S_IFDIR | PlainFolderMode(now.Mode) | above.Mode&unix.S_ISGID, UID: now.UID, GID: now.GID, Rare: &Rare{}}
	want.Rare.Flags = now.rare().Flags & above.rare().Flags &^ lockFlags
	for _, x := range now.rare().Xattrs {
		if label(x.Name) {
			want.Rare.Xattrs = append(want.Rare.Xattrs, x)
		}
	}
	if i := slices.IndexFunc(above.rare().Xattrs, func(x Xattr) bool { return x.Name == defaultACL }); i >= 0 {
		inherited := above.Rare.Xattrs[i]
		mode, extended := modeOfACL([]byte(inherited.Value))
		want.Mode = want.Mode&^0o777 | mode
		if extended {
			want.Rare.Xattrs = append(want.Rare.Xattrs, Xattr{accessACL, inherited.Value})
		}
		want.Rare.Xattrs = append(want.Rare.Xattrs, inherited)
	}
	return want
}

// modeOfACL returns the mode that goes with an ACL, and whether the ACL says more.
func modeOfACL(acl []byte) (mode uint32, extended bool) {
	const header, size, owner, group, mask, other = 4, 8, 0x1, 0x4, 0x10, 0x20
	for i := header; i+size <= len(acl); i += size {
		switch rights := uint32(binary.LittleEndian.Uint16(acl[i+2:])); binary.LittleEndian.Uint16(acl[i:]) {
		case owner:
			mode |= rights << 6
		case group, mask: // a mask comes later, and stands for the group
			mode = mode&^0o070 | rights<<3
		case other:
			mode |= rights
		}
	}
	return mode, len(acl) > header+3*size
}

// IsPlain reports whether an entry has these permissions, and no attribute but labels.
func (e *Entry) IsPlain(permissions uint32) (bool, error) {
	all, err := e.Xattrs()
	return e.Mode&0o7777 == permissions && sameXattrs(all, nil), err
}

// MakePlain gives the folder or file at an absolute path these permissions, and
// takes its attributes away. It refuses a file that has another name.
func MakePlain(abs string, permissions uint32) error {
	d, name, err := reach(path.Dir(abs), abs)
	if err != nil {
		return err
	}
	defer d.close()
	fd, s, err := d.openEntry(name, unix.O_RDONLY)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if !s.IsDir() && (!s.IsRegular() || s.Links > 1) {
		return ErrChanged
	}
	have, err := xattrsOf(fd, "")
	if err != nil {
		return err
	}
	want := &Node{Mode: s.Mode&unix.S_IFMT | permissions, UID: s.UID, GID: s.GID, MtimeSec: s.Mtime.Sec, MtimeNsec: s.Mtime.Nsec}
	return setAttributes(fd, have, want)
}
