// Package gitindex reads which files a checkout tracks. It does not run git, which
// would obey settings that a task may have written.
package gitindex

import (
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/scrub/scrub/internal/sys/tree"
)

// Bounds on what a hostile index can cost.
const (
	largest     = 256 << 20
	longestPath = 4096
)

var errUnknown = errors.New("git's index is damaged, split or of an unknown version")

// Reader returns a file, by its absolute path. Its error is fs.ErrNotExist for none,
// syscall.EISDIR for a folder, and any other for a file of more than limit bytes.
type Reader func(path string, limit int64) ([]byte, error)

// Checkout is git's own record of a working tree.
type Checkout struct {
	read   Reader
	folder string
	linked bool  // a file names the folder, as in a worktree or a submodule
	err    error // why the folder is unknown
}

// At returns the checkout whose top folder is the given one, or nil.
func At(top string, read Reader) *Checkout {
	c := &Checkout{read: read, folder: filepath.Join(top, ".git")}
	switch pointer, err := read(c.folder, longestPath); {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err == nil:
		c.folder, c.linked = resolve(top, strings.TrimPrefix(string(pointer), "gitdir:")), true
	case !errors.Is(err, syscall.EISDIR):
		c.err = err
	}
	return c
}

func resolve(from, line string) string {
	path := strings.TrimSpace(line)
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(from, path)
}

// ExcludeFile returns the path of the ignore rules that are not in the working tree.
func (c *Checkout) ExcludeFile() string {
	folder := c.folder
	if common, err := c.read(filepath.Join(folder, "commondir"), longestPath); err == nil {
		folder = resolve(folder, string(common))
	}
	return filepath.Join(folder, "info/exclude")
}

// Tracked returns what the index lists.
func (c *Checkout) Tracked() (Paths, error) {
	if c.err != nil {
		return nil, c.err
	}
	index, err := c.read(filepath.Join(c.folder, "index"), largest)
	if errors.Is(err, fs.ErrNotExist) && !c.linked { // nothing has been added yet
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	paths, err := parse(index, sha1.Size)
	if err != nil { // the index does not name its hash
		return parse(index, sha256.Size)
	}
	return paths, nil
}

// Paths are relative to a checkout's top folder, and in order. Most share the memory of the index.
type Paths [][]byte

// Has reports whether the path is one of them.
func (p Paths) Has(path string) bool {
	_, found := slices.BinarySearchFunc(p, []byte(path), bytes.Compare)
	return found
}

// HasBelow reports whether one of them lies in the folder.
func (p Paths) HasBelow(folder string) bool {
	prefix := []byte(folder + "/")
	i, _ := slices.BinarySearchFunc(p, prefix, bytes.Compare)
	return i < len(p) && bytes.HasPrefix(p[i], prefix)
}

// Tracked returns what the checkout at a folder of this machine tracks now.
func Tracked(top string) (Paths, error) {
	if c := At(top, readPresent); c != nil {
		return c.Tracked()
	}
	return nil, nil
}

func readPresent(path string, limit int64) (content []byte, err error) {
	err = tree.Visit(path, func(e *tree.Entry) error {
		content, err = e.Content(limit)
		return err
	})
	return content, err
}

// parse follows gitformat-index(5).
func parse(index []byte, hashSize int) (Paths, error) {
	const header, stat, extended, lengthMask = 12, 40, 0x4000, 0xfff
	if len(index) < header || string(index[:4]) != "DIRC" {
		return nil, errUnknown
	}
	version, count := binary.BigEndian.Uint32(index[4:]), binary.BigEndian.Uint32(index[8:])
	if version < 2 || version > 4 {
		return nil, errUnknown
	}
	paths := make(Paths, 0, min(int64(count), int64(len(index)/(stat+hashSize))))
	rest, path, total := index[header:], []byte{}, 0
	for range count {
		at := stat + hashSize + 2
		if len(rest) < at+2 {
			return nil, errUnknown
		}
		flags := binary.BigEndian.Uint16(rest[at-2:])
		if flags&extended != 0 {
			at += 2
		}
		drop := len(path) // only version 4 shares a start with the path before
		if version == 4 {
			var width int
			drop, width = offset(rest[at:])
			at += width
		}
		end, _, ended := bytes.Cut(rest[at:], []byte{0})
		if !ended || drop > len(path) {
			return nil, errUnknown
		}
		if start := path[:len(path)-drop]; len(start) > 0 {
			path = slices.Concat(start, end)
		} else {
			path = end
		}
		at += len(end) + 1
		if version < 4 {
			at = (at + 7) &^ 7
		}
		total += len(path)
		if len(path) == 0 || min(len(path), lengthMask) != int(flags&lengthMask) || at > len(rest) || total > largest {
			return nil, errUnknown
		}
		paths, rest = append(paths, path), rest[at:]
	}
	if bytes.HasPrefix(rest, []byte("link")) { // the other entries are in a shared index
		return nil, errUnknown
	}
	if !slices.IsSortedFunc(paths, bytes.Compare) {
		return nil, errUnknown
	}
	return paths, nil
}

// offset reads git's own form of a number of variable width.
func offset(data []byte) (value, width int) {
	value = -1
	for _, b := range data {
		value = (value+1)<<7 | int(b&0x7f)
		width++
		if b&0x80 == 0 || value > longestPath {
			break
		}
	}
	return max(value, 0), width
}
