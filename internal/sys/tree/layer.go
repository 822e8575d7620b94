package tree

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/pattern"
)

// Layer is one mount of a task's view, by handles of the folders that it is made from.
type Layer struct {
	Path   string
	Merged *os.File // what the task saw
	Upper  *os.File // what it wrote
	Lower  *os.File // what it began with: the machine's folder, with any snapshot over it; nil for an empty one
	// Screened says that Merged opens no file of the machine's that the task user cannot read, whoever asks.
	Screened bool
}

// stack is the same folder in each part of a layer. Without upper, nothing says which
// names have changed. Without lower, all are new.
type stack struct{ merged, upper, lower *dir }

func (l Layer) open() (s stack, err error) {
	s.merged, err = dirOf(l.Merged, l.Path)
	if err != nil || l.Lower == nil {
		return s, err
	}
	s.upper, err = dirOf(l.Upper, l.Path)
	if err == nil {
		s.lower, err = dirOf(l.Lower, l.Path)
	}
	return s, err
}

// dirOf opens a handle's folder anew, for listing.
func dirOf(handle *os.File, path string) (*dir, error) {
	d, err := (&dir{fd: int(handle.Fd()), path: path, outside: true}).openDir(".", unix.O_RDONLY)
	if err == nil {
		d.parent, d.depth = nil, 0
	}
	return d, err
}

func (s stack) close() {
	for _, d := range []*dir{s.merged, s.upper, s.lower} {
		if d != nil {
			d.close()
		}
	}
}

// names lists those that may differ between the merged folder and the lower one.
func (s stack) names() ([]string, error) {
	if s.upper != nil {
		return s.upper.names()
	}
	names, err := s.merged.names()
	if err != nil || s.lower == nil {
		return names, err
	}
	old, err := s.lower.names()
	return slices.Compact(slices.Sorted(slices.Values(append(names, old...)))), err
}

// look describes an entry as the task left it, and as the machine has it. An absent one is zero.
func (s stack) look(name string) (now, was Stat, err error) {
	now, err = s.merged.look(name)
	if err != nil && !errors.Is(err, unix.ENOENT) || s.lower == nil {
		return now, was, unlessAbsent(err)
	}
	was, err = s.lower.look(name)
	return now, was, unlessAbsent(err)
}

func unlessAbsent(err error) error {
	if errors.Is(err, unix.ENOENT) {
		return nil
	}
	return err
}

// descend enters a folder of the merged one, which the lower one has too if wasFolder.
func (s stack) descend(name string, wasFolder bool) (below stack, err error) {
	below.merged, err = s.merged.descend(name)
	if err != nil {
		return below, err
	}
	below.merged.parent, below.merged.depth = nil, s.merged.depth+1
	if wasFolder {
		below.lower, err = s.lower.openDir(name, unix.O_RDONLY)
		if err != nil {
			below.close()
			return stack{}, err
		}
	}
	if wasFolder && s.upper != nil {
		if upper, err := s.upper.openDir(name, unix.O_RDONLY); err == nil && showsLower(upper) {
			below.upper = upper
		} else if err == nil {
			upper.close()
		}
	}
	return below, nil
}

// showsLower reports whether an upper folder lies over the lower one of its own name.
func showsLower(upper *dir) bool {
	all, err := xattrsOf(upper.fd, "")
	return err == nil && !slices.ContainsFunc(all, func(x Xattr) bool {
		return isOverlays(x) && (strings.HasSuffix(x.Name, ".opaque") || strings.HasSuffix(x.Name, ".redirect"))
	})
}

func isOverlays(x Xattr) bool {
	return strings.HasPrefix(x.Name, "trusted.overlay.") || strings.HasPrefix(x.Name, "user.overlay.")
}

// compareLayers needs no record, and reads only what the task has touched. The scope
// must skip each layer's path.
func compareLayers(ctx context.Context, scope *Scope, how Comparison) (*Difference, error) {
	rootless := *scope
	rootless.Roots = nil // one layer may hold several
	c := &comparer{pool: newPool(ctx), Comparison: how, scope: &rootless, who: scope.Who}
	for _, l := range scope.Layers {
		s, err := l.open()
		if err != nil {
			c.blind(l.Path, err)
		} else {
			c.layered(&Root{Path: l.Path, Zone: Restore}, s, rootless.top().at(l.Path))
		}
		defer s.close()
	}
	if err := c.wait(); err != nil {
		return nil, err
	}
	for i, change := range c.out.Changes {
		if root := Innermost(scope.Roots, change.Path); root != nil {
			c.out.Changes[i].Root = root
		}
	}
	return c.result(), nil
}

func (c *comparer) layered(root *Root, s stack, at cursor) {
	if s.lower != nil {
		c.layeredFolder(root, s)
	}
	names, err := s.names()
	if err != nil {
		c.blind(s.merged.path, err)
	}
	for _, name := range names {
		if next := at.step(name); !next.skipped() && c.ctx.Err() == nil {
			if err := c.layeredEntry(root, s, name, next); err != nil && !errors.Is(err, ErrMounted) {
				c.blind(s.merged.join(name), err)
			}
		}
	}
}

// layeredFolder compares a folder's own attributes. A layer's top has the owner that
// scrub could give it.
func (c *comparer) layeredFolder(root *Root, s stack) {
	want := &Node{}
	want.describe(s.lower.stat)
	if s.merged.path == root.Path {
		want.UID, want.GID = s.merged.stat.UID, s.merged.stat.GID
	}
	why, err := ownership(s.merged.stat, want), want.readOpen(s.lower.fd)
	if why == "" && err == nil {
		why, err = openAttributes(s.merged.fd, want)
	}
	if why != "" || err != nil {
		c.found(Change{Root: root, Path: s.merged.path, Want: want, Seen: s.merged.stat, Why: why})
	}
}

func (c *comparer) layeredEntry(root *Root, s stack, name string, at cursor) error {
	now, was, err := s.look(name)
	switch {
	case err != nil || now.Mode == 0 && was.Mode == 0:
		return err
	case at.kept():
		if now.Mode != 0 {
			c.locked(func() { c.out.Kept = append(c.out.Kept, Kept{s.merged.join(name), at.keep.Glob()}) })
		}
	case was.Mode == 0:
		c.addedInLayer(root, s.merged, name, now, at)
	case now.IsDir() && was.IsDir():
		below, err := s.descend(name, true)
		if err != nil {
			return err
		}
		defer below.close()
		c.layered(root, below, at)
	case now.stamp() != was.stamp():
		want, err := readNode(c.ctx, s.lower, name, was, now.IsRegular() && now.Size == was.Size)
		if err != nil {
			return err
		}
		change := Change{Root: root, Path: s.merged.join(name), Want: want, Seen: now}
		if now.Mode != 0 {
			change.Why, err = c.differs(s.merged, name, now, want)
		}
		if change.Why == "" && now.Mode != 0 && now.Links < was.Links {
			change.Why = "links"
		}
		if change.Why != "" || now.Mode == 0 {
			c.found(change)
		}
		return err
	}
	return nil
}

// addedInLayer gives the pool a handle of its own, which may outlive the caller's.
func (c *comparer) addedInLayer(root *Root, parent *dir, name string, now Stat, at cursor) {
	own, err := parent.openDir(".", unix.O_RDONLY)
	if err != nil {
		c.blind(parent.path, err)
		return
	}
	own.parent, own.depth = nil, 0
	c.within(own, func() { c.added(root, own, name, now, at) })
}

// readNode records one entry, without what is below it. It reads a file only if asked to.
func readNode(ctx context.Context, d *dir, name string, s Stat, content bool) (*Node, error) {
	n := &Node{Name: name}
	n.describe(s)
	var err error
	switch {
	case s.IsRegular() && content:
		err = (&recorder{pool: &pool{ctx: ctx}}).file(&Root{Zone: Guard}, d, name, n)
	case !s.IsRegular() && !s.IsDir():
		err = n.readSpecial(d, name, s)
	}
	if !s.IsDir() && s.Links > 1 {
		rare := *n.rare()
		rare.Links, n.Rare = s.Links, &rare
	}
	n.Trusted = false
	return n, err
}

// Touches reports whether the task may have written at one of these folders, given as globs.
func (l Layer) Touches(globs []string) bool {
	return l.Upper != nil && slices.ContainsFunc(globs, func(glob string) bool {
		folder := pattern.Bases(glob)[0]
		var s unix.Stat_t
		return pattern.Within(l.Path, folder) && unix.Fstatat(int(l.Upper.Fd()), "./"+folder[len(l.Path):], &s, unix.AT_SYMLINK_NOFOLLOW) == nil
	})
}

// Screens reports whether the layer is Screened, and an open file lies in it.
func (l Layer) Screens(f *os.File) bool {
	if !l.Screened {
		return false
	}
	top, errTop := statAt(int(l.Merged.Fd()), "")
	file, errFile := statAt(int(f.Fd()), "")
	return errTop == nil && errFile == nil && top.Mount == file.Mount
}

// Holds reports whether an absolute path leads into the layer now.
func (l Layer) Holds(abs string) bool {
	d, _, err := above(abs)
	if err != nil {
		return false
	}
	defer d.close()
	top, err := statAt(int(l.Merged.Fd()), "")
	return err == nil && top.Mount == d.stat.Mount
}
