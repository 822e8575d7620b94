package filework

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/handover"
	"github.com/scrub/scrub/internal/patch"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/tree"
)

// mostPatch bounds the files in one patch, together.
const mostPatch = 64 << 20

// walkOf is the workspace alone, without git's own folders, which no patch can hold.
func (r *runner) walkOf(node *tree.Node) *tree.Scope {
	walk := r.scope.Walk()
	walk.Skip = append(walk.Skip, slices.DeleteFunc(tree.Paths(walk.Roots), func(root string) bool { return root == r.Workspace })...)
	walk.Skip = append(walk.Skip, r.scope.WarmFolders()...)
	if r.Output != "" {
		walk.Skip = append(walk.Skip, r.Output)
	}
	walk.Roots, walk.Keep = []tree.Root{{Path: r.Workspace, Zone: tree.Restore, Node: node}}, append(walk.Keep, pattern.Quote(r.Workspace)+"/**/.git")
	return walk
}

func (r *runner) snapshotFolder() *state.Dir {
	return state.At(filepath.Join(state.RunPath(r.e.StateDir(), r.Receipt.Run, state.EvidenceFolder), cmp.Or(r.Since, "snapshot")))
}

func (r *runner) snapshot(ctx context.Context) error {
	walk, store := r.walkOf(nil), r.snapshotFolder()
	err := errors.Join(r.e.Store.Remove(ctx, store.Path("")), tree.Record(ctx, walk, nil, &tree.Tally{}))
	if err == nil {
		err = store.Save(ctx, state.Baseline, &state.Manifest{Roots: walk.Roots, Surfaces: []byte("{}"), Key: r.e.Baseline.Key}, nil, &tree.Tally{})
	}
	if err != nil {
		return fault.New("make room in "+r.e.StateDir()+", or leave --diff out", "cannot record the workspace for the diff: %w", err)
	}
	return nil
}

// before returns the workspace as the diff starts from it, and its files' content.
func (r *runner) before() (*tree.Node, tree.Store, error) {
	if store := r.snapshotFolder(); r.Since != "" {
		m, err := store.Load(state.Baseline)
		if err != nil {
			return nil, nil, err
		}
		return m.Roots[0].Node, store.Store(m, nil), nil
	}
	if err := r.e.Fill(); err != nil {
		return nil, nil, err
	}
	return tree.Innermost(r.e.PresentRoots(), r.Workspace).Find(r.Workspace), r.e.Copies(), nil
}

func (r *runner) diff(ctx context.Context) (err error) {
	defer func() { err = errors.Join(err, r.e.Store.Remove(ctx, r.snapshotFolder().Path(""))) }()
	node, copies, err := r.before()
	if err != nil {
		return err
	}
	d := &differ{runner: r, copies: copies, room: min(mostPatch, r.store().Limit()), old: map[string]*tree.Node{}, now: map[string]bool{}}
	if err := d.list(ctx, r.walkOf(node)); err != nil {
		return err
	}
	path, err := r.store().EvidencePath(r.Receipt.Run, "diff")
	if err != nil {
		return err
	}
	f, err := state.OpenRecord(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL)
	if err != nil {
		return err
	}
	out := bufio.NewWriter(f)
	d.write(out)
	if err := errors.Join(out.Flush(), f.Close()); err != nil {
		return err
	}
	incomplete := ""
	if len(d.leftOut) > 0 {
		incomplete = fmt.Sprintf("%d files were left out, such as %s", len(d.leftOut), d.leftOut[0])
		r.warn([]string{"the diff is incomplete: " + incomplete})
	}
	described, warnings, err := r.store().Describe(ctx, path, incomplete)
	r.result.Diff = described
	r.warn(warnings)
	return err
}

// differ is the work on one patch.
type differ struct {
	*runner
	copies tree.Store
	room   int64

	mu      sync.Mutex
	old     map[string]*tree.Node // the files and links that may have changed, by path
	now     map[string]bool
	leftOut []string
}

func (d *differ) leave(path string, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.leftOut = append(d.leftOut, path+": "+err.Error())
}

func (d *differ) list(ctx context.Context, walk *tree.Scope) error {
	found, err := tree.Compare(ctx, walk, tree.Comparison{})
	if err != nil {
		return err
	}
	for _, blind := range found.Blind {
		d.leave(blind.Path, blind.Err)
	}
	for _, c := range found.Changes {
		if c.Want != nil && c.Want.IsDir() && c.Seen.IsDir() {
			continue
		}
		if c.Want != nil {
			c.Want.EachPath(c.Path, func(path string, n *tree.Node) bool {
				if n.IsRegular() || n.Target() != "" {
					d.old[path] = n
				}
				return !strings.EqualFold(n.Name, ".git")
			})
		}
		if !c.Deleted() {
			d.listNew(ctx, c.Path)
		}
	}
	return ctx.Err()
}

func (d *differ) listNew(ctx context.Context, top string) {
	err := tree.Walk(ctx, top, func(e *tree.Entry) bool {
		if strings.EqualFold(e.Name, ".git") {
			return false
		}
		private := e.IsRegular() && !d.e.User.Owns(e.UID) && e.Mode&0o004 == 0 // a task can move what it cannot read
		d.mu.Lock()
		defer d.mu.Unlock()
		if full := len(d.now) >= handover.MaxEntries; private || full {
			d.leftOut = append(d.leftOut, e.Path()+": another user's private file, or one too many")
			delete(d.old, e.Path())
			return false
		}
		if e.IsRegular() || e.IsLink() {
			d.now[e.Path()] = e.IsLink()
		}
		return true
	}, d.leave)
	if err != nil {
		d.leave(top, err)
	}
}

// write takes recorded files first, so that a flood of new ones cannot crowd out an edit.
func (d *differ) write(out io.Writer) {
	added := slices.DeleteFunc(slices.Sorted(maps.Keys(d.now)), func(path string) bool { return d.old[path] != nil })
	for _, path := range append(slices.Sorted(maps.Keys(d.old)), added...) {
		was, errOld := d.recorded(path)
		is, errNew := d.present(path)
		if err := cmp.Or(errOld, errNew); err != nil {
			d.leave(path, err)
			continue
		}
		d.room -= int64(len(was.Content) + len(is.Content))
		patch.Write(out, path[len(strings.TrimSuffix(d.Workspace, "/"))+1:], was, is)
	}
}

func (d *differ) recorded(path string) (patch.File, error) {
	switch n := d.old[path]; {
	case n == nil:
		return patch.File{}, nil
	case !n.IsRegular():
		return patch.Link(n.Target()), nil
	case n.Size > d.room:
		return patch.File{}, handover.ErrTooLarge
	default:
		content, err := n.Content(d.copies, n.Size)
		return patch.Regular(content, n.Mode&0o100 != 0), err
	}
}

func (d *differ) present(path string) (patch.File, error) {
	if link, exists := d.now[path]; !exists {
		return patch.File{}, nil
	} else if link {
		target, err := os.Readlink(path)
		return patch.Link(target), err
	}
	f, err := tree.OpenFile(path)
	if err != nil {
		return patch.File{}, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil || info.Size() > d.room {
		return patch.File{}, cmp.Or(err, handover.ErrTooLarge)
	}
	content, err := io.ReadAll(io.LimitReader(f, info.Size()))
	return patch.Regular(content, info.Mode()&0o100 != 0), err
}
