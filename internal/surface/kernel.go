package surface

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/pattern"
)

// Abridged returns the start of a list, and a count of the rest.
func Abridged(list []string) []string {
	const mostListed = 8
	if len(list) <= mostListed {
		return list
	}
	return append(list[:mostListed:mostListed], fmt.Sprintf("and %d more", len(list)-mostListed))
}

// Expand returns the paths that match scrub's own globs.
func Expand(globs ...string) (paths []string) {
	for _, glob := range globs {
		for _, plain := range pattern.Alternatives(glob) {
			matches, _ := filepath.Glob(plain) // it objects only to a malformed glob
			paths = append(paths, matches...)
		}
	}
	return paths
}

func Exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func Itoa(id uint32) string { return strconv.FormatUint(uint64(id), 10) }

// Denied reports whether the kernel lacks a call or a seccomp filter refuses it.
func Denied(err error) bool {
	return errors.Is(err, unix.ENOSYS) || errors.Is(err, unix.EPERM) || errors.Is(err, unix.EOPNOTSUPP)
}

// Number reads a decimal that the kernel wrote. Any other text is 0.
func Number(text string) int {
	n, _ := strconv.Atoi(text)
	return n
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
