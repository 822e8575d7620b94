// Package tree walks, hashes, removes and restores files through directory
// handles. It follows no link and crosses no mount: every step opens a single
// name below a handle, and then checks which mount it has landed on.
package tree

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/sys/mounts"
)

// Time is a file's timestamp. A task can set one that int64 nanoseconds cannot hold.
type Time struct {
	Sec  int64
	Nsec uint32
}

func (t Time) nanoseconds() int64 { return t.Sec*1e9 + int64(t.Nsec) }

// Stat is what the kernel says of one entry.
type Stat struct {
	Mode, UID, GID, Links uint32
	Size                  int64
	Blocks                int64 // of 512 bytes
	Mtime                 Time
	Ctime                 int64 // in nanoseconds
	Ino, Mount            uint64
	Disk                  uint64 // the device of its filesystem
	Device                uint64 // the device that it stands for
}

// IsDir reports whether the entry is a folder.
func (s Stat) IsDir() bool { return s.Mode&unix.S_IFMT == unix.S_IFDIR }

// IsRegular reports whether the entry is an ordinary file.
func (s Stat) IsRegular() bool { return s.Mode&unix.S_IFMT == unix.S_IFREG }

// IsLink reports whether the entry is a symbolic link.
func (s Stat) IsLink() bool { return s.Mode&unix.S_IFMT == unix.S_IFLNK }

// Room is about what the entry, or a copy of it, takes of a disk. Each counts for a block beside
// its content, so that a bound on room also bounds inodes.
func (s Stat) Room() int64 {
	const block = 4096
	switch {
	case !s.IsRegular():
		return block
	case s.Size >= sparseFrom:
		return block + min(s.Size, s.Blocks*512)
	}
	return block + s.Size
}

// isEndpoint reports whether the entry is a pipe or a socket, which its users
// know by its inode.
func (s Stat) isEndpoint() bool {
	return s.Mode&unix.S_IFMT == unix.S_IFIFO || s.Mode&unix.S_IFMT == unix.S_IFSOCK
}

// Stamp changes whenever its inode does, on a filesystem that keeps it honestly.
type Stamp struct {
	Ino   uint64
	Ctime int64
}

func (s Stat) stamp() Stamp { return Stamp{s.Ino, s.Ctime} }

// withoutStatx is set once the kernel proves too old for statx's mount id or
// flags, as gVisor was until 2023, or a seccomp filter denies the call.
var withoutStatx atomic.Bool

// statAt describes name in dir, or dir itself if name is empty.
func statAt(dir int, name string) (Stat, error) {
	// DONT_SYNC keeps a dead network mount from hanging the look at its mount point.
	const flags = unix.AT_SYMLINK_NOFOLLOW | unix.AT_NO_AUTOMOUNT | unix.AT_EMPTY_PATH | unix.AT_STATX_DONT_SYNC
	if withoutStatx.Load() {
		return statTheOldWay(dir, name)
	}
	var x unix.Statx_t
	err := statx(dir, name, flags, &x)
	switch {
	case err == nil && x.Mask&unix.STATX_MNT_ID != 0:
	case errors.Is(err, unix.EINTR):
		return statAt(dir, name)
	case errors.Is(err, unix.ENOSYS), errors.Is(err, unix.EPERM), errors.Is(err, unix.EINVAL), err == nil:
		withoutStatx.Store(true)
		return statTheOldWay(dir, name)
	default:
		return Stat{}, err
	}
	return Stat{
		Mode: uint32(x.Mode), UID: x.Uid, GID: x.Gid, Links: x.Nlink, Size: int64(x.Size), Blocks: int64(x.Blocks),
		Mtime: Time{x.Mtime.Sec, x.Mtime.Nsec}, Ctime: x.Ctime.Sec*1e9 + int64(x.Ctime.Nsec),
		Ino: x.Ino, Mount: x.Mnt_id, Disk: unix.Mkdev(x.Dev_major, x.Dev_minor), Device: unix.Mkdev(x.Rdev_major, x.Rdev_minor),
	}, nil
}

// statx is unix.Statx without its allocation, since it runs once for each file.
func statx(dir int, name string, flags uintptr, x *unix.Statx_t) error {
	var terminated [unix.NAME_MAX + 1]byte
	if len(name) > unix.NAME_MAX {
		return unix.Statx(dir, name, int(flags), statxFields, x)
	}
	copy(terminated[:], name)
	_, _, errno := syscall.Syscall6(unix.SYS_STATX, uintptr(dir), uintptr(unsafe.Pointer(&terminated)), flags, statxFields, uintptr(unsafe.Pointer(x)), 0)
	if errno != 0 {
		return errno
	}
	return nil
}

const statxFields = unix.STATX_BASIC_STATS | unix.STATX_MNT_ID

// statTheOldWay takes the mount id from /proc, since st_dev is the same on both
// sides of a bind mount. On an overlay it even differs between a file and its folder.
func statTheOldWay(fd int, name string) (s Stat, err error) {
	if name != "" {
		fd, err = openAt(fd, name, unix.O_PATH)
		if err != nil {
			return s, err
		}
		defer unix.Close(fd)
	}
	var old unix.Stat_t
	if err := unix.Fstat(fd, &old); err != nil {
		return s, err
	}
	s = Stat{
		Mode: old.Mode, UID: old.Uid, GID: old.Gid, Links: uint32(old.Nlink), Size: old.Size, Blocks: old.Blocks, // Nlink's width varies by platform
		Mtime: Time{old.Mtim.Sec, uint32(old.Mtim.Nsec)}, Ctime: old.Ctim.Nano(),
		Ino: old.Ino, Mount: old.Dev, Disk: old.Dev, Device: old.Rdev,
	}
	info, err := os.ReadFile("/proc/self/fdinfo/" + strconv.Itoa(fd))
	if err != nil {
		return s, fmt.Errorf("cannot tell mounts apart: %s", err.Error()) // not wrapped: the entry does exist
	}
	if _, rest, ok := bytes.Cut(info, []byte("mnt_id:")); ok {
		_, err = fmt.Sscan(string(rest), &s.Mount)
		return s, err
	}
	s.Mount, err = mountByPath(fd)
	if err != nil {
		return s, fmt.Errorf("cannot tell mounts apart: %s", err.Error()) // likewise
	}
	return s, nil
}

// mountByPath is for gVisor, which gives a mount's id only in the table. It reads that
// each time, since a mount that it missed could be entered.
func mountByPath(fd int) (uint64, error) {
	abs, err := os.Readlink(procPath(fd, ""))
	if err != nil {
		return 0, err
	}
	visible, err := mounts.Visible()
	if mount := mounts.Of(visible, abs); mount != nil {
		return uint64(mount.ID), err
	}
	return 0, err // the root of a chroot is in no table
}

func openAt(dir int, name string, flags int) (int, error) {
	for {
		fd, err := unix.Openat(dir, name, flags|unix.O_NOFOLLOW|unix.O_CLOEXEC|unix.O_NONBLOCK|unix.O_NOCTTY, 0o600)
		if !errors.Is(err, unix.EINTR) {
			return fd, err
		}
	}
}

// Now returns the earliest ctime that a change from now on can get. The kernel's clock for
// files may be behind the usual one.
func Now() time.Time {
	var now unix.Timespec
	if unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &now) != nil {
		return time.Now()
	}
	return time.Unix(now.Unix())
}

// settled reports whether a change after the given moment must get another
// ctime, though the kernel's clock for files is coarse.
func settled(s Stat, since time.Time) bool {
	margin := 30 * time.Millisecond
	if s.Ctime%1e9 == 0 {
		margin = 2100 * time.Millisecond
	}
	return s.Ctime < since.Add(-margin).UnixNano()
}

// honest reports whether every change to the open entry moves its ctime. On
// tmpfs a write through a mapping does not. An overlay hides what it stands
// on, but passes FIEMAP down, which only filesystems on disks answer.
func honest(fd int, s Stat) bool {
	const zfsMagic = 0x2fc12fc1
	var fs unix.Statfs_t
	if unix.Fstatfs(fd, &fs) != nil {
		return false
	}
	switch fs.Type {
	case unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.F2FS_SUPER_MAGIC, unix.BCACHEFS_SUPER_MAGIC, zfsMagic:
		return true
	case unix.OVERLAYFS_SUPER_MAGIC:
		return s.IsDir() || ioctlWords(fd, fiemap, &[4]uint64{1: 1}) == nil
	}
	return false
}
