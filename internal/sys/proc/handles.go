package proc

import (
	"errors"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Handle is a process's hold on a regular file or a named pipe.
type Handle struct {
	File
	PID int
	// FD is the descriptor, or -1 for a mapping, of which only Ino and Path are known.
	FD                int
	Path              string // its name, or the last one that it had
	Deleted           bool   // that name is gone, though it may have others
	Writes, WriteOnly bool   // how it was opened

	Mode, UID, GID, Links uint32
	Size                  int64
}

// Link returns a path that leads to the very inode, whatever its names.
func (h Handle) Link() string { return DescriptorPath(h.PID, h.FD) }

// IsPipe reports whether it holds a named pipe.
func (h Handle) IsPipe() bool { return h.Mode&unix.S_IFMT == unix.S_IFIFO }

const deletedSuffix = " (deleted)"

// Handles returns a process's descriptors of regular files and named pipes. A dead
// network mount cannot make it hang.
func Handles(pid int) (handles []Handle, err error) {
	open, err := Descriptors(pid)
	for fd, target := range open {
		var x unix.Statx_t
		var link unix.Stat_t // its own mode says how the file was opened
		h := Handle{PID: pid, FD: fd}
		if !strings.HasPrefix(target, "/") || describeTarget(h.Link(), &x) != nil || unix.Lstat(h.Link(), &link) != nil {
			continue
		}
		h.File, h.Size = File{unix.Mkdev(x.Dev_major, x.Dev_minor), x.Ino}, int64(x.Size)
		h.Mode, h.UID, h.GID, h.Links = uint32(x.Mode), x.Uid, x.Gid, x.Nlink
		h.Path, h.Deleted = strings.CutSuffix(target, deletedSuffix)
		h.Writes, h.WriteOnly = link.Mode&0o200 != 0, link.Mode&0o600 == 0o200
		if h.IsPipe() || h.Mode&unix.S_IFMT == unix.S_IFREG {
			handles = append(handles, h)
		}
	}
	return handles, err
}

// describeTarget falls back on stat where the kernel lacks statx or its flags.
func describeTarget(link string, x *unix.Statx_t) error {
	err := unix.Statx(unix.AT_FDCWD, link, unix.AT_STATX_DONT_SYNC, unix.STATX_BASIC_STATS, x)
	if !errors.Is(err, unix.ENOSYS) && !errors.Is(err, unix.EPERM) && !errors.Is(err, unix.EINVAL) {
		return err
	}
	var s unix.Stat_t
	err = unix.Stat(link, &s)
	*x = unix.Statx_t{
		Dev_major: unix.Major(s.Dev), Dev_minor: unix.Minor(s.Dev), Ino: s.Ino, Size: uint64(s.Size),
		Mode: uint16(s.Mode), Uid: s.Uid, Gid: s.Gid, Nlink: uint32(s.Nlink), // Nlink's width varies by platform
	}
	return err
}

// SharedMappings returns the files that a process has mapped to share.
func SharedMappings(pid int) (handles []Handle, err error) {
	mappings, err := ReadFile(Path(pid, "maps"))
	for line := range strings.Lines(string(mappings)) {
		numbers, path, named := strings.Cut(strings.TrimSuffix(line, "\n"), " /")
		if row := strings.Fields(numbers); named && len(row) == 5 && strings.HasSuffix(row[1], "s") {
			h := Handle{PID: pid, FD: -1}
			h.Ino, _ = strconv.ParseUint(row[4], 10, 64) // the kernel wrote it
			h.Path, h.Deleted = strings.CutSuffix("/"+path, deletedSuffix)
			handles = append(handles, h)
		}
	}
	return handles, err
}

// HeldPaths returns the folders that processes are in, and all that they have open.
func HeldPaths() (paths []string) {
	pids, _ := PIDs() // what cannot be read is no way in for a task either
	for _, pid := range pids {
		open, _ := Descriptors(pid)
		folder, _ := os.Readlink(Path(pid, "cwd"))
		paths = append(slices.AppendSeq(paths, maps.Values(open)), folder)
	}
	return paths
}
