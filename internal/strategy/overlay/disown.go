package overlay

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/internal/verdict"
)

// What outlives a view in which a command was root is only what the task user could have left: it is
// that user's, has no set-id bit, and lies where that user can write. All of this works on folders
// that no process of the task's has any more.

// disown gives an entry to the task user.
func (v *view) disown(e *tree.Entry) error {
	gid := e.GID
	if !slices.Contains(v.User.Groups, gid) {
		gid = v.User.GID
	}
	var err error
	if e.UID != v.User.UID || e.GID != gid {
		err = os.Lchown(e.Path(), int(v.User.UID), int(gid))
	}
	if e.IsRegular() && e.Mode&(unix.S_ISUID|unix.S_ISGID) != 0 {
		err = errors.Join(err, unix.Chmod(e.Path(), e.Mode&0o1777))
	}
	return err
}

// disownWhere does that for each entry at and below a folder that choose takes.
func (v *view) disownWhere(ctx context.Context, top string, choose func(*tree.Entry) (take, descend bool)) error {
	var mu sync.Mutex
	var first error
	fail := func(path string, err error) {
		mu.Lock()
		defer mu.Unlock()
		if first == nil && err != nil {
			first = fmt.Errorf("give %s to the task user: %w", path, err)
		}
	}
	err := tree.Walk(ctx, top, func(e *tree.Entry) bool {
		take, descend := choose(e)
		if take {
			fail(e.Path(), v.disown(e))
		}
		return descend
	}, fail)
	return errors.Join(err, first)
}

// disownWarm readies the warm folders for being saved, or else sees to it that they are not.
func (v *view) disownWarm(ctx context.Context, r *audit.Report) {
	if !v.plan.HadOthers() || v.plan.Warm == nil {
		return
	}
	top := v.plan.Warm.Upper
	err := v.disownWhere(ctx, top, func(e *tree.Entry) (take, descend bool) { return e.Path() != top, true })
	if err != nil {
		verdict.Warn(r, "the task's changes to its warm folders were dropped: "+errors.Join(err, v.Store.Remove(ctx, top)).Error())
	}
}

// disownLayers readies them for being held, since `scrub undo` can put their files on the machine.
func (v *view) disownLayers(ctx context.Context) (err error) {
	for i := 0; i < len(v.plan.Layers) && v.plan.HadOthers() && err == nil; i++ {
		upper := v.plan.Upper(i)
		err = v.disownWhere(ctx, upper, func(e *tree.Entry) (take, descend bool) {
			if !e.IsDir() {
				return true, false
			}
			was, _ := tree.Look(filepath.Join(v.plan.Layers[i].Path, e.Path()[len(upper):])) // zero if the machine has nothing there
			return !was.IsDir() || v.User.Owns(was.UID), true
		})
	}
	return err
}

// holdToUser readies a layer for a commit, and narrows that to the task user's own. It returns the
// machine's paths that the commit will therefore leave as they are.
func (v *view) holdToUser(ctx context.Context, layer int, c *tree.Commit) (left []string, err error) {
	if !v.plan.HadOthers() {
		return nil, nil
	}
	var mu sync.Mutex
	upper, lower, globs := v.plan.Upper(layer), v.plan.Layers[layer].Path, pattern.Compile(c.Globs...)
	err = v.disownWhere(ctx, upper, func(e *tree.Entry) (take, descend bool) {
		path := filepath.Join(lower, e.Path()[len(upper):])
		at := globs.At(path)
		was, _ := tree.Look(path) // zero if the machine has nothing there
		switch {
		case !at.Covered() && !at.Open():
			return false, false
		case was.IsDir() && e.IsDir() && (!at.Covered() || path == lower): // the commit only passes through it
			return false, true
		case was.IsDir() && e.IsDir() && v.User.Owns(was.UID), v.userMayReplace(path):
			return true, true
		}
		mu.Lock()
		defer mu.Unlock()
		left = append(left, path)
		return false, false
	})
	permit := c.May
	c.Skip, c.May = slices.Concat(c.Skip, left), func(path string) error {
		if !v.userMayReplace(path) {
			return errors.New("it is not the task user's to delete")
		}
		return permit(path)
	}
	return left, err
}

// userMayReplace reports whether a name on the machine is free or the task user's, in a folder that is new or that this user can write.
func (v *view) userMayReplace(path string) bool {
	if was, err := tree.Look(path); err == nil && !v.User.Owns(was.UID) {
		return false
	}
	folder, err := tree.Look(filepath.Dir(path))
	return err != nil || !folder.IsDir() || (tree.Access{User: v.User}).Writes(filepath.Dir(path))
}
