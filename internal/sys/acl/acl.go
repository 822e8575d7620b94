// Package acl shuts one user out of a file or a folder, and leaves everyone else's rights as they are.
package acl

import (
	"cmp"
	"encoding/binary"
	"errors"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// The kernel's form of an access ACL; see linux/posix_acl_xattr.h.
const (
	attribute  = "system.posix_acl_access"
	version    = 2
	headerSize = 4
	entrySize  = 8
	noID       = ^uint32(0)

	owner, namedUser, owningGroup, namedGroup, mask, others = 0x01, 0x02, 0x04, 0x08, 0x10, 0x20
)

type entry struct {
	Tag, Rights uint16
	ID          uint32
}

// Deny gives a user an entry without rights, which outranks those of its groups. No final link is followed.
func Deny(path string, uid uint32) error {
	entries, err := read(path)
	denial := entry{namedUser, 0, uid}
	if err != nil || slices.Contains(entries, denial) {
		return err
	}
	entries = slices.DeleteFunc(entries, func(e entry) bool { return e.Tag == namedUser && e.ID == uid })
	if find(entries, mask) < 0 {
		entries = append(entries, entry{mask, entries[find(entries, owningGroup)].Rights, noID})
	}
	return write(path, append(entries, denial))
}

// Readmit takes away the entry that Deny has made, if it is there.
func Readmit(path string, uid uint32) error {
	entries, err := read(path)
	i := slices.Index(entries, entry{namedUser, 0, uid})
	if err != nil || i < 0 {
		return err
	}
	entries = slices.Delete(entries, i, i+1)
	if find(entries, namedUser) < 0 && find(entries, namedGroup) < 0 { // the kernel folds the rest into the mode
		i := find(entries, mask)
		entries[find(entries, owningGroup)].Rights &= entries[i].Rights
		entries = slices.Delete(entries, i, i+1)
	}
	return write(path, entries)
}

func find(entries []entry, tag uint16) int {
	return slices.IndexFunc(entries, func(e entry) bool { return e.Tag == tag })
}

// read gives a file without an ACL the one that its mode stands for.
func read(path string) ([]entry, error) {
	data := make([]byte, 64<<10) // the kernel's limit for a value
	size, err := unix.Lgetxattr(path, attribute, data)
	if errors.Is(err, unix.ENODATA) || errors.Is(err, unix.EOPNOTSUPP) {
		info, err := os.Lstat(path)
		if err != nil {
			return nil, err
		}
		mode := uint16(info.Mode().Perm())
		return []entry{{owner, mode >> 6, noID}, {owningGroup, mode >> 3 & 7, noID}, {others, mode & 7, noID}}, nil
	}
	if err != nil {
		return nil, &os.PathError{Op: "read the ACL of", Path: path, Err: err}
	}
	entries := make([]entry, (size-headerSize)/entrySize)
	_, err = binary.Decode(data[headerSize:], binary.LittleEndian, entries)
	return entries, err
}

func write(path string, entries []entry) error {
	slices.SortFunc(entries, func(a, b entry) int { return cmp.Or(cmp.Compare(a.Tag, b.Tag), cmp.Compare(a.ID, b.ID)) })
	data, err := binary.Append(binary.LittleEndian.AppendUint32(nil, version), binary.LittleEndian, entries)
	if err == nil {
		err = unix.Lsetxattr(path, attribute, data, 0)
	}
	if err != nil {
		return &os.PathError{Op: "set the ACL of", Path: path, Err: err}
	}
	return nil
}
