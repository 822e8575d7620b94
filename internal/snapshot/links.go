package snapshot

import (
	"context"
	"errors"
	"os"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/layer"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/sys/tree"
)

// GatherLinks gives the upper folders every name of each file that had several as the task began,
// and that it has changed or moved under one of them. The view shows that change under all, but
// an upper folder has only the names that were used. It runs with the view mounted, and searches a
// whole layer only if there is such a file. What the globs cover is left alone.
func GatherLinks(ctx context.Context, p *layer.Plan, omit []string) error {
	g := gatherer{ctx, pattern.Compile(omit...)}
	for i, l := range p.Layers {
		if _, err := os.Lstat(p.Index(i)); err != nil { // the kernel tracks no links there
			continue
		}
		moved, err := renamedFolders(ctx, p.Upper(i))
		for _, folder := range moved {
			err = errors.Join(err, g.copyUp(l.Path+"/"+folder, func(s tree.Stat) bool { return s.Links > 1 }))
		}
		parted, failure := withLowerNames(p.Index(i))
		if err := errors.Join(err, failure); err != nil {
			return err
		}
		if len(parted) == 0 {
			continue
		}
		if err := g.copyUp(l.Path, func(s tree.Stat) bool { return parted[likeness{s.Ctime, s.Size}] }); err != nil {
			return err
		}
	}
	return nil
}

// renamedFolders returns their paths from the upper folder.
func renamedFolders(ctx context.Context, upper string) (folders []string, err error) {
	var mu sync.Mutex
	err = tree.WalkFolders(ctx, upper, func(e *tree.Entry) bool {
		if _, err := unix.Lgetxattr(e.Path(), "trusted.overlay.redirect", nil); err != nil || !e.IsDir() {
			return true
		}
		mu.Lock()
		defer mu.Unlock()
		folders = append(folders, e.Path()[len(upper):])
		return false
	}, func(string, error) {}) // the builder meets that too
	return folders, err
}

// likeness is the same under each name of a file. Another file that has it is saved needlessly.
type likeness struct{ ctime, size int64 }

// withLowerNames returns the files in an overlay's index that still have a name below its upper folder.
func withLowerNames(index string) (map[likeness]bool, error) {
	entries, err := os.ReadDir(index)
	parted := map[likeness]bool{}
	for _, entry := range entries {
		path, count := index+"/"+entry.Name(), make([]byte, 32)
		var s unix.Stat_t
		if entry.IsDir() || unix.Lstat(path, &s) != nil {
			continue
		}
		// "U-1" says that the view shows the index's own links, less the one in the index.
		n, _ := unix.Lgetxattr(path, "trusted.overlay.nlink", count) // without it, the layer is searched
		more, unclear := strconv.Atoi(strings.TrimPrefix(string(count[:max(n, 0)]), "U"))
		if unclear != nil || more >= 0 {
			parted[likeness{s.Ctim.Nano(), s.Size}] = true
		}
	}
	return parted, err
}

type gatherer struct {
	ctx  context.Context
	omit pattern.State
}

// copyUp finds all the names first, since each that is copied up changes the ctime of the rest.
func (g gatherer) copyUp(top string, wanted func(tree.Stat) bool) error {
	var mu sync.Mutex
	found := map[string]tree.Time{}
	err := tree.Walk(g.ctx, top, func(e *tree.Entry) bool {
		if !e.IsDir() && wanted(e.Stat) && !g.omit.At(e.Path()).Covered() {
			mu.Lock()
			defer mu.Unlock()
			found[e.Path()] = e.Mtime
		}
		return true
	}, func(string, error) {}) // a mount point, which is no part of the layer
	for path, mtime := range found {
		times := []unix.Timespec{{Nsec: unix.UTIME_OMIT}, {Sec: mtime.Sec, Nsec: int64(mtime.Nsec)}}
		err = errors.Join(err, unix.UtimesNanoAt(unix.AT_FDCWD, path, times, unix.AT_SYMLINK_NOFOLLOW)) // any change makes the kernel copy it
	}
	return err
}
