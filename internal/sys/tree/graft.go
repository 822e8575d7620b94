package tree

import (
	"path"
	"slices"

	"github.com/scrub/scrub/internal/pattern"
)

// These change a record without altering any node that another record may share.

// Graft makes n the record at an absolute path in r, or removes what is there for nil. It does
// nothing unless r has the folder above the path.
func (r *Root) Graft(abs string, n *Node) {
	if n == nil && r.Find(abs) == nil {
		return
	}
	if abs == r.Path {
		r.Node = n
		return
	}
	above := r.Find(path.Dir(abs))
	if above == nil || !above.IsDir() {
		return
	}
	children := slices.Clone(above.Children())
	i, found := above.index(path.Base(abs))
	if found {
		children = slices.Delete(children, i, i+1)
	}
	if n != nil {
		children = slices.Insert(children, i, *n)
	}
	r.Graft(path.Dir(abs), above.With(children))
}

// With returns a copy of a folder that has other entries, in order of name.
func (n *Node) With(children []Node) *Node {
	other := *n
	other.SetChildren(children)
	other.Trusted = false
	return &other
}

// Without returns n, whose own state in some globs is at, less all that they cover.
func (n *Node) Without(at pattern.State) *Node {
	switch {
	case n == nil || at.Covered():
		return nil
	case !at.Open():
		return n
	}
	return n.Filter(func(child *Node) *Node { return child.Without(at.Step(child.Name)) })
}

// Filter returns n with what change makes of each entry: itself, another, or nil for none. That
// is n itself if no entry has changed.
func (n *Node) Filter(change func(*Node) *Node) *Node {
	children, changed := n.Children(), false
	var rest []Node
	for i := range children {
		child := change(&children[i])
		if !changed && child != &children[i] {
			rest, changed = slices.Clone(children[:i]), true
		}
		if changed && child != nil {
			rest = append(rest, *child)
		}
	}
	if !changed {
		return n
	}
	return n.With(rest)
}

// NumberAfter renumbers the groups of links in r, which has just been recorded, so that none
// has a number that the other roots use.
func (r *Root) NumberAfter(others []Root) {
	var highest uint32
	for _, other := range others {
		if other.Node != nil {
			other.Node.Each(func(n *Node) { highest = max(highest, n.rare().Group) })
		}
	}
	if r.Node != nil {
		r.Node.regroup(func(group uint32) uint32 { return group + highest })
	}
}

// Unlinked returns a copy of n, which may be nil, for a record in which its groups of links mean nothing.
func (n *Node) Unlinked() *Node {
	if n == nil {
		return nil
	}
	other := *n.Filter((*Node).Unlinked)
	if n.Rare != nil {
		other.Rare = new(*n.Rare)
		other.Rare.Group = 0
	}
	return &other
}
