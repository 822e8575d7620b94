package outfile

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/sys/proc"
)

// descriptorAt returns the descriptor of this process that a path stands for.
func descriptorAt(path string) (fd int, named bool) {
	switch folder, name := filepath.Split(path); {
	case path == "/dev/stdout":
		return unix.Stdout, true
	case path == "/dev/stderr":
		return unix.Stderr, true
	case folder == "/dev/fd/", folder == "/proc/self/fd/":
		fd, err := strconv.Atoi(name)
		return fd, err == nil
	}
	return 0, false
}

// isCallersPipe reports whether a path is /proc/PID/fd/N, for a nameless pipe that an ancestor of
// this process has open to write. That is how a descriptor gets past sudo.
func isCallersPipe(path string) bool {
	folder := filepath.Dir(path)
	isCallers := func(p proc.Process) bool { return folder == proc.Path(p.PID, "fd") }
	if !strings.HasPrefix(folder, "/proc/") || !slices.ContainsFunc(proc.Ancestors(), isCallers) {
		return false
	}
	target, _ := os.Readlink(path) // "" is no pipe
	link, err := os.Lstat(path)    // its own mode says how the file was opened
	return strings.HasPrefix(target, "pipe:") && err == nil && link.Mode()&0o200 != 0
}

// takeDescriptor returns a copy, and keeps the original from children unless it is a standard stream.
func takeDescriptor(fd int, name string) (*os.File, error) {
	flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
	if err != nil || flags&unix.O_ACCMODE == unix.O_RDONLY {
		return nil, errors.New("it is not open for writing")
	}
	if fd > unix.Stderr {
		unix.CloseOnExec(fd)
	}
	return Duplicate(fd, name)
}

// Duplicate returns a copy of a descriptor that no child inherits. Go ends a program whose own
// first descriptors lose their reader, but not for a copy of one.
func Duplicate(fd int, name string) (*os.File, error) {
	const pastStreams = 3
	copied, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, pastStreams)
	if err != nil {
		return nil, os.NewSyscallError("dup", err)
	}
	return os.NewFile(uintptr(copied), name), nil
}
