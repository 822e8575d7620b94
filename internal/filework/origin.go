package filework

import (
	"context"
	"errors"
	"io/fs"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/sys/tree"
)

var (
	errIrregular  = errors.New("it is not a regular file")
	errUnrecorded = errors.New("it could not be read for the baseline")
)

// origin is the files that a task began with, which it cannot have changed.
type origin interface {
	version(path string) (version, error)
	// trace finds what has changed in a folder, short of the roots and the mounts in that.
	trace(ctx context.Context, top string, g tree.Guide) error
}

func (r *runner) origin() (origin, error) {
	if len(r.layers) > 0 {
		return lowerFolders(r.layers), nil
	}
	if err := r.e.Fill(); err != nil {
		return nil, err
	}
	return baseline{r.e.PresentRoots(), r.e.Copies(), r.e.DoubtsShortcuts()}, nil
}

// readFile is a gitindex.Reader of an origin.
func readFile(o origin, path string, limit int64) ([]byte, error) {
	switch v, err := o.version(path); {
	case err != nil:
		return nil, err
	case v.mode == 0:
		return nil, fs.ErrNotExist
	case v.is(unix.S_IFDIR):
		return nil, unix.EISDIR
	case !v.is(unix.S_IFREG):
		return nil, errIrregular
	case v.size > limit:
		return nil, unix.EFBIG
	default:
		return v.read()
	}
}

// baseline is the origin of a task in place.
type baseline struct {
	roots      []tree.Root
	copies     tree.Store
	hashingAll bool
}

func (b baseline) version(path string) (version, error) {
	root := tree.Innermost(b.roots, path)
	if root == nil || root.Zone == tree.Guard { // that has no copies
		return version{}, nil
	}
	n := root.Find(path)
	if n == nil {
		return version{}, nil
	}
	return version{n.Mode, n.Size + int64(len(n.Target())), func() ([]byte, error) {
		switch {
		case n.Opaque:
			return nil, errUnrecorded
		case n.IsRegular():
			return n.Content(b.copies, n.Size)
		}
		return []byte(n.Target()), nil
	}}, nil
}

func (b baseline) trace(ctx context.Context, top string, g tree.Guide) error {
	return tree.Innermost(b.roots, top).Trace(ctx, top, b.hashingAll, g)
}

// lowerFolders is the origin of a task in a view. Outside its layers, the task can write nothing.
type lowerFolders []tree.Layer

func (layers lowerFolders) around(path string) (innermost *tree.Layer) {
	for i, l := range layers {
		if pattern.Within(l.Path, path) && (innermost == nil || len(l.Path) > len(innermost.Path)) {
			innermost = &layers[i]
		}
	}
	return innermost
}

func (layers lowerFolders) version(path string) (version, error) {
	if l := layers.around(path); l != nil {
		return visitor(l.VisitLower).version(path)
	}
	return version{}, nil
}

func (layers lowerFolders) trace(ctx context.Context, top string, g tree.Guide) error {
	if l := layers.around(top); l != nil {
		return l.Trace(ctx, top, g)
	}
	return nil
}
