package ask

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/pattern"
)

// Glob returns the paths that match scrub's own globs.
func Glob(globs ...string) (paths []string) {
	for _, glob := range globs {
		for _, plain := range pattern.Alternatives(glob) {
			matches, _ := filepath.Glob(plain) // it objects only to a malformed glob
			paths = append(paths, matches...)
		}
	}
	return paths
}

// Exists follows no final link, and is false of what cannot be looked at.
func Exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// Names lists a folder, unsorted.
func Names(path string) ([]string, error) {
	dir, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	return dir.Readdirnames(-1)
}

// OpenFolder returns a handle on a folder, following no link on the way.
func OpenFolder(path string) (int, error) {
	const flags = unix.O_PATH | unix.O_DIRECTORY | unix.O_NOFOLLOW | unix.O_CLOEXEC
	fd, err := unix.Open("/", flags, 0)
	for name := range strings.SplitSeq(path, "/") {
		if err == nil && name != "" {
			parent := fd
			fd, err = unix.Openat(parent, name, flags, 0)
			unix.Close(parent)
		}
	}
	return fd, err
}

// HandlePath returns a name that leads to what a handle is open on.
func HandlePath(fd int) string { return fmt.Sprint("/proc/self/fd/", fd) }

// Denied reports whether the kernel lacks a call or a seccomp filter refuses it.
func Denied(err error) bool {
	return errors.Is(err, unix.ENOSYS) || errors.Is(err, unix.EPERM) || errors.Is(err, unix.EOPNOTSUPP)
}
