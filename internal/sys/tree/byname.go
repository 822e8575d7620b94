package tree

import (
	"cmp"
	"context"
	"path"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/sys/step"
)

// These act on one absolute path, in which no name but the last may be a link.

// Look describes an entry.
func Look(abs string) (Stat, error) {
	d, name, err := above(abs)
	if err != nil {
		return Stat{}, err
	}
	defer d.close()
	return d.look(name)
}

// Move renames an entry, if it is still the one that was seen.
func Move(may Permit, seen Stat, from, to string) error {
	if err := may(from); err != nil {
		return err
	}
	source, name, err := above(from)
	if err != nil {
		return err
	}
	defer source.close()
	if now, err := source.look(name); err != nil || !sameInode(now, seen) {
		return cmp.Or(err, ErrChanged)
	}
	target, newName, err := above(to)
	if err != nil {
		return err
	}
	defer target.close()
	return rename(source, name, target, newName)
}

// SetTime sets when an entry was modified.
func SetTime(abs string, to Time) error {
	d, name, err := above(abs)
	if err != nil {
		return err
	}
	defer d.close()
	return setTime(d.fd, name, to)
}

// MakeFolders makes a folder and those above it, as far as they are missing.
func MakeFolders(abs string, mode, uid, gid uint32) error {
	if s, err := Look(abs); err == nil && s.IsDir() {
		return nil
	}
	if err := MakeFolders(path.Dir(abs), mode, uid, gid); err != nil {
		return err
	}
	parent, name, err := above(abs)
	if err != nil {
		return err
	}
	defer parent.close()
	if err := step.Do(func() error { return unix.Mkdirat(parent.fd, name, 0o700) }); err != nil {
		return Failure{abs, err}
	}
	d, err := parent.openDir(name, unix.O_RDONLY)
	if err != nil {
		return err
	}
	defer d.close()
	return setAttributes(d.fd, nil, &Node{Mode: unix.S_IFDIR | mode, UID: uid, GID: gid})
}

// Measure counts the files in a tree, and their bytes, as far as it can be read.
func Measure(abs string) (files, bytes int64) {
	var tally Tally
	_ = Walk(context.Background(), abs, func(e *Entry) bool { // what cannot be read is not counted
		if !e.IsDir() {
			tally.Files.Add(1)
			tally.Bytes.Add(e.Size)
		}
		return true
	}, func(string, error) {})
	return tally.Files.Load(), tally.Bytes.Load()
}
