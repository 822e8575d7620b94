package baseline

import (
	"context"
	"maps"
	"path/filepath"
	"slices"

	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/scope"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/internal/sys/tree"
)

// carrier takes a record's files over to the roots of another policy. Wherever the record has
// looked, it is believed and the machine is not read, so no residue there can join it.
type carrier struct {
	old    *state.Manifest
	roots  []tree.Root  // the new ones, which it fills
	now    *scope.Scope // of the new policy, with all of its roots
	omit   []string     // globs for what the new policy leaves out
	gone   []string     // the mount points of disks that are missing
	was    *account.User
	user   *account.User
	tally  *tree.Tally
	gained []tree.Root // what it has read from the machine into the new roots

	// since, unless it is 0, is when a task that has not been scrubbed began. What that task may
	// have written in a new root is not recorded, and is listed in withheld.
	since    int64
	withheld []string
}

// carry fills the new roots. exposed are the paths that the old record left out.
func (c *carrier) carry(ctx context.Context, exposed []string) error {
	for _, border := range union(tree.Paths(c.old.Roots), tree.Paths(c.roots)) { // the outer ones come first
		if err := c.carryPiece(ctx, border); err != nil {
			return err
		}
	}
	c.leaveOut()
	for _, path := range union(exposed, c.gone) {
		root := tree.Innermost(c.roots, path)
		if root == nil || c.isGained(path) || root.Find(path) != nil && !slices.Contains(c.gone, path) {
			continue
		}
		if !c.now.Decide(path).Compared() {
			continue
		}
		node, err := c.read(ctx, path)
		if err != nil {
			return err
		}
		c.gain(path, node)
		if err := c.put(ctx, root, path, node); err != nil {
			return err
		}
	}
	return nil
}

// carryPiece settles what lies between a root of either policy and the next root inside it.
func (c *carrier) carryPiece(ctx context.Context, path string) (err error) {
	to, from := tree.Innermost(c.roots, path), tree.Innermost(c.old.Roots, path)
	if to == nil || to.Path != path && !c.now.Decide(path).Compared() {
		return nil
	}
	var node *tree.Node
	switch {
	case !c.lookedAt(from, path):
		node, err = c.read(ctx, path)
		node = c.withoutTasksWork(path, node)
		c.gain(path, node)
	case from.Zone != to.Zone || c.idsChanged():
		node, err = c.read(ctx, path)
		node = c.reconcile(path, c.recorded(from, path), node, from.Zone, to.Zone)
	case from.Path != path && from.Find(path) == nil: // the policy names the folder, and nothing in it
		node, err = c.readFolder(ctx, path)
	default:
		node = c.recorded(from, path)
	}
	if err != nil {
		return err
	}
	if outer := tree.Innermost(c.roots, filepath.Dir(path)); to.Path == path && outer != nil && outer != to {
		outer.Graft(path, nil)
	}
	return c.put(ctx, to, path, node)
}

// recorded returns the old record of a path, less the copies that have gone out of date.
func (c *carrier) recorded(from *tree.Root, path string) *tree.Node {
	return from.Find(path).Without(pattern.Compile(c.old.Reach.Outdated...).At(path))
}

// lookedAt reports whether the old record says what belongs at a path, which is in from.
func (c *carrier) lookedAt(from *tree.Root, path string) bool {
	switch {
	case from == nil || below(c.gone, path):
		return false
	case from.Path == path:
		return true
	}
	mounted := slices.ContainsFunc(c.now.Mounts(), func(point string) bool {
		return point != from.Path && pattern.Within(from.Path, point) && pattern.Within(point, path)
	})
	// What a service has written since is no residue, which is why no scrub would touch it.
	return !mounted && !below(c.old.Reach.ServiceData, path) && !pattern.Compile(c.old.Reach.Lasting...).At(path).Covered()
}

func (c *carrier) idsChanged() bool {
	return c.was.UID != c.user.UID || !slices.Equal(c.was.SubUIDs, c.user.SubUIDs)
}

// reconcile is for a path that both policies cover, but in different ways. was is the old record
// of it, and is a new one. Only what the old way could not tell is taken from the new.
func (c *carrier) reconcile(path string, was, is *tree.Node, from, to tree.Zone) *tree.Node {
	lacksCopy := from == tree.Guard && to != tree.Guard && was != nil && was.HasContent()
	switch {
	case was == nil && (is == nil || from != tree.Shared || c.was.Owns(is.UID)):
		return nil
	case was == nil && !is.IsDir(), lacksCopy && (is == nil || is.Digest != was.Digest):
		c.gain(path, is)
		return is
	case was == nil:
		was = is.With(nil)
	case is == nil && to == tree.Shared && from != tree.Shared && !c.was.Owns(was.UID):
		return nil // another user's, which a shared root leaves alone
	case is != nil && is.IsDir() && was.IsDir() && is.Foreign != was.Foreign:
		was = is.With(was.Children())
	}
	entries := map[string][2]*tree.Node{}
	for side, folder := range []*tree.Node{was, is} {
		for i := 0; folder != nil && was.IsDir() && i < len(folder.Children()); i++ {
			child := &folder.Children()[i]
			pair := entries[child.Name]
			pair[side] = child
			entries[child.Name] = pair
		}
	}
	var children []tree.Node
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		if child := c.reconcile(filepath.Join(path, name), entries[name][0], entries[name][1], from, to); child != nil {
			children = append(children, *child)
		}
	}
	node := was.With(children)
	if node.UID == c.was.UID && c.was.UID != c.user.UID {
		node.UID = c.user.UID
		if is != nil {
			node.GID = is.GID
		}
	}
	return node
}

// withoutTasksWork returns a record that has just been read, less what since rules out.
func (c *carrier) withoutTasksWork(path string, n *tree.Node) *tree.Node {
	if n == nil || c.since == 0 {
		return n
	}
	return n.Filter(func(child *tree.Node) *tree.Node {
		abs := filepath.Join(path, child.Name)
		child = c.withoutTasksWork(abs, child)
		if len(child.Children()) > 0 || !c.user.Owns(child.UID) || child.Stamp.Ctime < c.since {
			return child
		}
		if modified := child.MtimeSec*1e9 + int64(child.MtimeNsec); max(modified, tree.Birth(abs)) < c.since {
			return child // a chown or a chmod is no work
		}
		c.withheld = append(c.withheld, abs)
		return nil
	})
}

// leaveOut drops the copies of what the new policy keeps or excludes.
func (c *carrier) leaveOut() {
	for i := range c.roots {
		root := &c.roots[i]
		around := func(glob string) bool { // as system_state may be around a root
			return pattern.Compile(glob).At(root.Path).Covered() && c.now.Decide(root.Path).Compared()
		}
		globs := slices.DeleteFunc(slices.Clone(c.omit), around)
		root.Node = root.Node.Without(pattern.Compile(globs...).At(root.Path))
	}
}

func (c *carrier) gain(path string, n *tree.Node) {
	c.gained = append(c.gained, tree.Root{Path: path, Node: n})
}

func (c *carrier) isGained(path string) bool {
	gained, old := tree.Innermost(c.gained, path), tree.Innermost(c.old.Roots, path)
	return gained != nil && (old == nil || pattern.Within(old.Path, gained.Path))
}

// put grafts a node, and before it those folders above it that the record lacks.
func (c *carrier) put(ctx context.Context, root *tree.Root, path string, n *tree.Node) error {
	if above := filepath.Dir(path); n != nil && path != root.Path && root.Find(above) == nil {
		folder, err := c.readFolder(ctx, above)
		if err != nil {
			return err
		}
		if err := c.put(ctx, root, above, folder); err != nil {
			return err
		}
	}
	root.Graft(path, n)
	return nil
}

// readFolder records a folder without its entries, and returns nil for anything else.
func (c *carrier) readFolder(ctx context.Context, path string) (*tree.Node, error) {
	n, err := c.read(ctx, path, pattern.Quote(path)+"/*")
	if n == nil || !n.IsDir() {
		return nil, err
	}
	return n, err
}

// read records the machine at a path, as far as the next root of either policy.
func (c *carrier) read(ctx context.Context, path string, exclude ...string) (*tree.Node, error) {
	walk := c.now.Walk()
	walk.Skip = slices.Concat(walk.Skip, tree.Paths(walk.Roots), tree.Paths(c.old.Roots))
	root := *c.now.Root(path)
	walk.Roots = []tree.Root{{Path: path, Zone: root.Zone, InPlace: root.InPlace}}
	omit := slices.DeleteFunc(slices.Clone(c.omit), func(glob string) bool { return pattern.Compile(glob).At(path).Covered() })
	if err := recordFiles(ctx, walk, append(omit, exclude...), c.tally); err != nil {
		return nil, err
	}
	walk.Roots[0].NumberAfter(slices.Concat(c.old.Roots, c.gained))
	return walk.Roots[0].Node, nil
}
