package tree

import (
	"cmp"
	"context"
	"errors"
	"path"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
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

// SetTime sets when a folder, a link, a pipe or a socket was modified. It leaves alone whatever
// else has taken the name, which may be a file from anywhere.
func SetTime(abs string, to Time) error {
	d, name, err := above(abs)
	if err != nil {
		return err
	}
	defer d.close()
	fd, s, err := d.openEntry(name, unix.O_PATH)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if s.IsRegular() {
		return ErrChanged
	}
	return setHandleTime(fd, to)
}

func setHandleTime(fd int, to Time) error {
	return unix.UtimesNanoAt(unix.AT_FDCWD, procPath(fd, ""), []unix.Timespec{{Nsec: unix.UTIME_OMIT}, {Sec: to.Sec, Nsec: int64(to.Nsec)}}, 0)
}

// MakeFolders makes a folder and those above it, as far as they are missing.
func MakeFolders(abs string, mode, uid, gid uint32) error {
	switch s, err := Look(abs); {
	case err == nil && s.IsDir():
		return nil
	case err == nil:
		return Failure{abs, errors.New("what lies there is no folder")}
	}
	if err := MakeFolders(path.Dir(abs), mode, uid, gid); err != nil {
		return err
	}
	h := &header{Path: abs, Mode: unix.S_IFDIR | mode, UID: uid, GID: gid, Mtime: Time{Sec: time.Now().Unix()}}
	if err := new(Extractor).placeEmpty(h, abs); err != nil {
		return Failure{abs, err}
	}
	return nil
}

// Measure sums up what lies below a folder, as far as it can be read.
func Measure(ctx context.Context, abs string) *Contents {
	sum := &Contents{}
	visit := func(e *Entry) bool {
		if e.Path() != abs {
			sum.add("", e.Stat, false)
		}
		return true
	}
	sum.doubt(Walk(ctx, abs, visit, func(_ string, err error) { sum.doubt(err) }))
	return sum
}

// Unlock lets this process change a folder's entries, whatever its mode and flags, until relock.
// A failure shows in whatever is tried next.
func Unlock(abs string) (relock func()) {
	parent, name, err := above(abs)
	if err != nil {
		return func() {}
	}
	defer parent.close()
	d, lockAgain, err := parent.force(name)
	if err != nil {
		return func() {}
	}
	return func() {
		lockAgain()
		d.close()
	}
}

// OpenUp lets the owner of a tree read all of it, until shut. Root has no need of that.
func OpenUp(ctx context.Context, abs string) (shut func()) {
	var mu sync.Mutex
	var opened []Part
	visit := func(e *Entry) bool {
		need := map[uint32]uint32{unix.S_IFREG: 0o400, unix.S_IFDIR: 0o500}[e.Mode&unix.S_IFMT]
		if e.Mode&need != need && setMode(e.Path(), e.Stat, e.Mode|need) == nil {
			mu.Lock()
			defer mu.Unlock()
			opened = append(opened, Part{e.Path(), e.Stat})
		}
		return true
	}
	_ = Walk(ctx, abs, visit, func(string, error) {}) // what stays shut, the reader meets
	return func() {
		for _, part := range slices.Backward(opened) {
			_ = setMode(part.Path, part.Seen, part.Seen.Mode) // it has just worked
		}
	}
}

func setMode(abs string, seen Stat, mode uint32) error {
	d, name, err := above(abs)
	if err != nil {
		return err
	}
	defer d.close()
	fd, now, err := d.openEntry(name, unix.O_PATH)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if !sameInode(now, seen) {
		return ErrChanged
	}
	return unix.Chmod(procPath(fd, ""), mode&0o7777)
}

// IsDraft reports whether a path has the name of an entry that scrub had not finished making.
func IsDraft(abs string) bool { return isTempName(path.Base(abs)) }
