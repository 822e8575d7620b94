package tree

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

const fiemap = 0xc020660b

// holdsRoomPastItsEnd reports whether an open file has blocks beyond its content, as
// `fallocate --keep-size` leaves them. They take from the disk, and show in no attribute.
func holdsRoomPastItsEnd(fd int, s Stat) bool {
	var stat unix.Stat_t
	var fs unix.Statfs_t
	if unix.Fstat(fd, &stat) != nil || unix.Fstatfs(fd, &fs) != nil {
		return false
	}
	unit := max(int64(stat.Blksize), 1) //nolint:unconvert // its width varies by platform
	end := (s.Size + unit - 1) / unit * unit
	if fs.Type == unix.TMPFS_MAGIC { // it counts no blocks but those of content
		return s.Blocks*512 > end
	}
	beyond := [4]uint64{uint64(end), 1<<63 - 1 - uint64(end)}
	if ioctlWords(fd, fiemap, &beyond) != nil {
		return false
	}
	flagsAndExtents := (*[2]uint32)(unsafe.Pointer(&beyond[2]))
	return flagsAndExtents[1] > 0
}
