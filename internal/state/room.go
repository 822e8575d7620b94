package state

import (
	"errors"
	"io/fs"
	"math"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

// Room is an amount of a disk. Either part can run out.
type Room struct{ Bytes, Inodes int64 }

// ample stands for the room on a disk that gives no figure.
const ample = math.MaxInt64 / 4

// FileRoom is about what one more file or folder of this size takes.
func FileRoom(size int64) Room {
	const block = 4096
	return Room{(min(size, 1<<44) + block - 1) / block * block, 1} // sparse files must not overflow a sum
}

// Plus returns the sum.
func (r Room) Plus(more Room) Room { return Room{r.Bytes + more.Bytes, r.Inodes + more.Inodes} }

// Covers reports whether r is enough.
func (r Room) Covers(need Room) bool { return r.Bytes >= need.Bytes && r.Inodes >= need.Inodes }

// IsFull reports whether an error is for want of room.
func IsFull(err error) bool { return errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) }

// Free returns the room that is left on the folder's disk, for any user.
func (d *Dir) Free() Room {
	free, _ := d.disk()
	return free
}

// Total returns the size of the folder's disk.
func (d *Dir) Total() Room {
	_, total := d.disk()
	return total
}

// Roomy reports whether a tenth of the disk is free, so that nothing waits for more.
func (d *Dir) Roomy() bool {
	free, total := d.disk()
	return free.Covers(Room{total.Bytes / 10, total.Inodes / 10}) && !d.Low()
}

func (d *Dir) disk() (free, total Room) {
	free, total = Room{ample, ample}, Room{ample, ample}
	var s unix.Statfs_t
	if unix.Statfs(d.path, &s) != nil {
		return free, total
	}
	if unit := uint64(s.Bsize); s.Blocks > 0 && unit > 0 {
		free.Bytes, total.Bytes = int64(min(s.Bavail, ample/unit)*unit), int64(min(s.Blocks, ample/unit)*unit)
	}
	if s.Files > 0 {
		free.Inodes, total.Inodes = int64(min(s.Ffree, ample)), int64(min(s.Files, ample))
	}
	return free, total
}

// SharesDisk reports whether a path lies on the folder's disk.
func (d *Dir) SharesDisk(path string) bool {
	var own, other unix.Stat_t
	return unix.Stat(d.path, &own) == nil && unix.Lstat(path, &other) == nil && own.Dev == other.Dev
}

// Used returns the room that a file or a tree of scrub's takes, as far as it can be read.
func Used(path string) (used Room) {
	_ = filepath.WalkDir(path, func(_ string, entry fs.DirEntry, _ error) error { // the function never fails
		if entry == nil {
			return nil
		}
		if info, err := entry.Info(); err == nil {
			used = used.Plus(Room{info.Sys().(*syscall.Stat_t).Blocks * 512, 1})
		}
		return nil
	})
	return used
}
