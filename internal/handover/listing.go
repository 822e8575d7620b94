// Package handover moves files into and out of a task: inputs, outputs,
// bundles and logs. Whatever a task could write is hostile, so it follows no
// link and crosses no mount.
package handover

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/sys/tree"
)

// The limits on one set of outputs or one bundle.
const (
	MaxBytes   = 1 << 30
	MaxEntries = 200_000
	maxDepth   = 256
)

// ErrTooLarge means that a limit was passed.
var ErrTooLarge = errors.New("over the limit on size or on the number of files")

// item is a file, folder or link, as it was when listed.
type item struct {
	path, link string
	stat       tree.Stat
	tail       int64 // if set, only so many of its last bytes are packed
}

func (i item) is(format uint32) bool { return i.stat.Mode&unix.S_IFMT == format }

// Listing is a set of files, parents first, and those that had to be left out.
type Listing struct {
	items   []item
	Skipped []string // path and reason
}

// list lists everything at and below root that take accepts.
func list(ctx context.Context, root string, limit int, take func(path string) bool) (*Listing, error) {
	var mu sync.Mutex
	var full bool
	l := &Listing{}
	skip := func(path string, err error) {
		mu.Lock()
		defer mu.Unlock()
		if !errors.Is(err, fs.ErrNotExist) {
			l.skip(path, err)
		}
	}
	err := tree.Walk(ctx, root, func(e *tree.Entry) bool {
		found := item{path: e.Path(), stat: e.Stat}
		var err error
		switch {
		case strings.Count(found.path[len(root):], "/") >= maxDepth:
			err = errors.New("too deep")
		case take != nil && !take(found.path):
			return true
		case found.is(unix.S_IFLNK):
			found.link, err = e.Readlink()
		case !found.is(unix.S_IFREG) && !found.is(unix.S_IFDIR):
			return false // a socket or a pipe holds no data
		}
		if err != nil {
			skip(found.path, err)
			return false
		}
		mu.Lock()
		defer mu.Unlock()
		full = full || len(l.items) == limit
		if !full {
			l.items = append(l.items, found)
		}
		return !full
	}, skip)
	if err != nil {
		skip(root, err)
	}
	if full {
		l.skip(root, ErrTooLarge)
	}
	l.sort()
	return l, ctx.Err()
}

// Glob lists the files that absolute globs match, with all below them.
// Of mounts, it enters only the given ones.
func Glob(ctx context.Context, globs []string, mounts ...string) (*Listing, error) {
	all := &Listing{}
	matcher := pattern.Compile(globs...)
	var bases []string
	for _, glob := range globs {
		bases = append(bases, pattern.Bases(glob)...)
	}
	for _, point := range mounts {
		if at := matcher.At(point); at.Covered() || at.Open() {
			bases = append(bases, point)
		}
	}
	for _, base := range bases {
		l, err := list(ctx, base, -1, func(path string) bool { return matcher.At(path).Covered() || path == base && isLink(base) })
		if err != nil {
			return nil, err
		}
		for _, i := range l.items {
			if i.is(unix.S_IFLNK) {
				l.skip(i.path, errors.New("it is a link, and scrub follows none"))
			}
		}
		all.items, all.Skipped = append(all.items, l.items...), append(all.Skipped, l.Skipped...)
	}
	for _, point := range mounts {
		all.Skipped = slices.DeleteFunc(all.Skipped, func(text string) bool { return text == skipped(point, tree.ErrMounted) })
	}
	all.items = slices.DeleteFunc(all.items, func(i item) bool { return !i.is(unix.S_IFREG) })
	all.sort()
	all.items = slices.CompactFunc(all.items, func(a, b item) bool { return a.path == b.path })
	return all, nil
}

func isLink(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.Mode()&fs.ModeSymlink != 0
}

// Empty reports whether nothing was found.
func (l *Listing) Empty() bool { return len(l.items) == 0 }

// Stamp returns a digest that changes when any of the files does.
func (l *Listing) Stamp() string {
	sum := sha256.New()
	for _, i := range l.items {
		fmt.Fprintf(sum, "%q %d %d %v\n", i.path, i.stat.Ino, i.stat.Size, i.stat.Ctime)
	}
	return hex.EncodeToString(sum.Sum(nil))
}

func (l *Listing) sort() {
	slices.SortFunc(l.items, func(a, b item) int { return cmp.Compare(a.path, b.path) })
}

func (l *Listing) skip(path string, err error) {
	l.Skipped = append(l.Skipped, skipped(path, err))
}

func skipped(path string, err error) string { return fmt.Sprintf("%s: %v", path, err) }

// measure counts the regular files and their bytes.
func (l *Listing) measure() (files int, bytes int64) {
	for _, i := range l.items {
		if i.is(unix.S_IFREG) {
			files, bytes = files+1, bytes+min(i.stat.Size, 1<<44) // sparse files must not overflow the sum
		}
	}
	return files, bytes
}
