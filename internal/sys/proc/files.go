package proc

import (
	"fmt"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// File identifies an inode.
type File struct{ Disk, Ino uint64 }

// Held is a file that a process is using.
type Held struct {
	File
	UID uint32 // its owner; 0 for one that is only mapped
}

// BoundSockets returns the path of each Unix socket of this network namespace
// that has one, by the name that a descriptor gives it.
func BoundSockets() map[string]string {
	table, _ := ReadFile("/proc/net/unix") // a kernel without it has no such sockets
	paths := map[string]string{}
	for line := range strings.Lines(string(table)) {
		row := strings.Fields(line)
		if _, path, named := strings.Cut(strings.TrimSuffix(line, "\n"), " /"); named && len(row) >= 8 {
			paths["socket:["+row[6]+"]"] = "/" + path
		}
	}
	return paths
}

// OpenFiles returns what a process has open, has mapped to share, is bound to, or
// works in. A dead network mount cannot make it hang.
func OpenFiles(pid int, sockets map[string]string) (held []Held, err error) {
	add := func(path string) {
		var x unix.Statx_t
		if unix.Statx(unix.AT_FDCWD, path, unix.AT_STATX_DONT_SYNC|unix.AT_NO_AUTOMOUNT, unix.STATX_INO|unix.STATX_UID, &x) == nil {
			held = append(held, Held{File{unix.Mkdev(x.Dev_major, x.Dev_minor), x.Ino}, x.Uid})
		}
	}
	open, err := Descriptors(pid)
	if err != nil {
		return nil, err
	}
	for fd, target := range open {
		if strings.HasPrefix(target, "/") {
			add(DescriptorPath(pid, fd))
		} else if path := sockets[target]; path != "" {
			add(path)
		}
	}
	add(Path(pid, "cwd"))
	mappings, err := ReadFile(Path(pid, "maps"))
	for line := range strings.Lines(string(mappings)) {
		var major, minor uint32
		if row := strings.Fields(line); len(row) >= 6 && strings.HasSuffix(row[1], "s") {
			ino, _ := strconv.ParseUint(row[4], 10, 64) // the kernel wrote it
			_, _ = fmt.Sscanf(row[3], "%x:%x", &major, &minor)
			held = append(held, Held{File: File{unix.Mkdev(major, minor), ino}})
		}
	}
	return held, err
}
