package tree

import (
	"errors"

	"golang.org/x/sys/unix"
)

// mostSyncs is how many files and folders are synced one by one. That spares a small commit the wait
// for all else that the task has written, and a large one is quicker with one wait for the whole disk.
const mostSyncs = 64

// syncer puts a commit on the disk, since a view is volatile and ignores the task's own syncs.
// It waits for nothing unless it is given something.
type syncer struct {
	upper, lower *dir // the tops
	count        int
	whole        bool // the upper folder is on the disk, and finish will see to the rest
}

// file is for an entry that is kept, and comes before that is moved.
func (s *syncer) file(d *dir, name string, now Stat) error {
	if s.whole || !now.IsRegular() {
		return nil
	}
	fd, _, err := d.openRegular(name, unix.O_RDONLY)
	if err != nil { // its mode may shut its owner out
		return s.all()
	}
	defer unix.Close(fd)
	return s.one(fd)
}

// one is for an open file or folder.
func (s *syncer) one(fd int) error {
	s.count++
	switch {
	case s.whole:
		return nil
	case s.count > mostSyncs:
		return s.all()
	}
	err := unix.Fsync(fd)
	if errors.Is(err, unix.EINVAL) { // its filesystem has no such thing
		return nil
	}
	return err
}

// all makes the upper folder safe. A copy that a power cut then leaves empty is made again from there.
func (s *syncer) all() error {
	err := unix.Syncfs(s.upper.fd)
	s.whole = err == nil
	return err
}

// finish must come before the upper folder is removed.
func (s *syncer) finish() error {
	if !s.whole {
		return nil
	}
	return unix.Syncfs(s.lower.fd)
}
