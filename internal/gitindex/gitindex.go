// Package gitindex reads which files a checkout tracks. It does not run git, which
// would obey settings that a task may have written.
package gitindex

import (
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"path/filepath"
	"strings"

	"github.com/scrub/scrub/internal/sys/tree"
)

// Bounds on what a hostile index can cost.
const (
	largest     = 256 << 20
	longestPath = 4096
)

var errUnknown = errors.New("git's index is damaged, split or of an unknown version")

// Tracked returns the paths, relative to a checkout's top folder, that its index lists.
func Tracked(top string) (map[string]bool, error) {
	folder := filepath.Join(top, ".git")
	if pointer, err := read(folder); err == nil { // of a worktree or a submodule
		folder = strings.TrimSpace(strings.TrimPrefix(string(pointer), "gitdir:"))
		if !filepath.IsAbs(folder) {
			folder = filepath.Join(top, folder)
		}
	}
	index, err := read(filepath.Join(folder, "index"))
	if errors.Is(err, fs.ErrNotExist) { // nothing has been added yet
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

func read(path string) ([]byte, error) {
	f, err := tree.OpenFile(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, largest))
}

// parse follows gitformat-index(5).
func parse(index []byte, hashSize int) (map[string]bool, error) {
	const header, stat, extended, lengthMask = 12, 40, 0x4000, 0xfff
	if len(index) < header || string(index[:4]) != "DIRC" {
		return nil, errUnknown
	}
	version, count := binary.BigEndian.Uint32(index[4:]), binary.BigEndian.Uint32(index[8:])
	if version < 2 || version > 4 {
		return nil, errUnknown
	}
	paths, rest, path, total := map[string]bool{}, index[header:], "", 0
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
		path = path[:len(path)-drop] + string(end)
		at += len(end) + 1
		if version < 4 {
			at = (at + 7) &^ 7
		}
		total += len(path)
		if path == "" || min(len(path), lengthMask) != int(flags&lengthMask) || at > len(rest) || total > largest {
			return nil, errUnknown
		}
		paths[path], rest = true, rest[at:]
	}
	if bytes.HasPrefix(rest, []byte("link")) { // the other entries are in a shared index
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
