package tree

import (
	"crypto/sha256"
	"os"
	"path"
	"slices"
	"sort"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/pattern"
)

// Digest is the SHA-256 of a file's content stream; see writeStream.
type Digest = [sha256.Size]byte

// Node is one recorded entry. A million of them must fit in memory, so what is
// rare lies behind a pointer.
type Node struct {
	Name           string
	children       *[]Node // never altered through the pointer, which copies of the node share
	Rare           *Rare
	Digest         Digest
	Size           int64
	MtimeSec       int64
	MtimeNsec      uint32
	Mode, UID, GID uint32

	// Stamp is from when the entry was last seen to be right. If Trusted, an
	// entry that still has it is unchanged, and a folder has no other entries.
	Stamp   Stamp
	Trusted bool

	// Timed marks a folder whose time is known. Any other entry's always is.
	Timed bool
	// Foreign marks another user's folder under a shared root. It only leads to
	// recorded entries, and is neither compared nor restored.
	Foreign bool
	// Opaque marks an entry that could not be read: it has no content here.
	Opaque bool
}

// Rare holds the attributes that most entries lack.
type Rare struct {
	Target string  // of a link
	Xattrs []Xattr // in order of name; ACLs and capabilities are among them
	Device uint64
	Flags  uint32 // chattr's
	Links  uint32 // how many names the file had, if several
	Group  uint32 // if not 0, nodes with this number are one file
}

// Xattr is an extended attribute.
type Xattr struct{ Name, Value string }

var nothingRare Rare

func (n *Node) rare() *Rare {
	if n.Rare == nil {
		return &nothingRare
	}
	return n.Rare
}

// Children returns a folder's entries, in order of name.
func (n *Node) Children() []Node {
	if n.children == nil {
		return nil
	}
	return *n.children
}

// SetChildren gives a folder its entries, which must be in order of name.
func (n *Node) SetChildren(children []Node) {
	n.children = nil
	if len(children) > 0 {
		n.children = new(children)
	}
}

// IsDir reports whether the node is a folder.
func (n *Node) IsDir() bool { return n.Mode&unix.S_IFMT == unix.S_IFDIR }

// IsRegular reports whether the node is an ordinary file.
func (n *Node) IsRegular() bool { return n.Mode&unix.S_IFMT == unix.S_IFREG }

// Target returns where a link leads, and "" for any other node.
func (n *Node) Target() string { return n.rare().Target }

// mine reports whether this process may set the node's time and attributes.
func (n *Node) mine() bool { return os.Geteuid() == 0 || int(n.UID) == os.Geteuid() }

// HasContent reports whether restoring the node takes a stored copy.
func (n *Node) HasContent() bool { return n.IsRegular() && !n.Opaque && n.Size > 0 }

// Each visits n and all below it, each folder before its entries.
func (n *Node) Each(visit func(*Node)) {
	visit(n)
	children := n.Children()
	for i := range children {
		children[i].Each(visit)
	}
}

// EachPath is Each with paths, given n's own. It goes below a node only if
// visit returns true.
func (n *Node) EachPath(abs string, visit func(abs string, n *Node) bool) {
	if !visit(abs, n) {
		return
	}
	children := n.Children()
	for i := range children {
		children[i].EachPath(strings.TrimSuffix(abs, "/")+"/"+children[i].Name, visit)
	}
}

func (n *Node) index(name string) (int, bool) {
	// No child is copied, since another worker may be setting its stamp.
	children := n.Children()
	return sort.Find(len(children), func(i int) int { return strings.Compare(name, children[i].Name) })
}

// Zone says what may be done under a root.
type Zone string

// The zones, named as in the policy.
const (
	Restore Zone = "restore"
	Shared  Zone = "shared"
	Guard   Zone = "guard"
)

// Root is a recorded tree. Roots may nest: the outer one does not see the inner.
type Root struct {
	Path string `json:"path"`
	Zone Zone   `json:"zone"`
	// InPlace marks a file that is itself a mount point, so cannot be replaced.
	InPlace bool `json:"in_place,omitempty"`
	// Expired marks temp files of an earlier boot, which are not brought back.
	Expired bool `json:"-"`
	// Restamped marks a root of a sketch whose entries may all have new stamps, as in a copy of the machine.
	Restamped bool `json:"-"`
	// Node is nil if there was nothing at Path.
	Node *Node `json:"-"`
}

// Find returns the node recorded at an absolute path, or nil.
func (r *Root) Find(abs string) *Node {
	if !pattern.Within(r.Path, abs) {
		return nil
	}
	n := r.Node
	for name := range strings.SplitSeq(abs[len(r.Path):], "/") {
		if name == "" || n == nil {
			continue
		}
		i, ok := n.index(name)
		if !ok {
			return nil
		}
		n = &n.Children()[i]
	}
	return n
}

// nearest returns the innermost recorded node at or above abs, or an empty one.
func (r *Root) nearest(abs string) *Node {
	for ; pattern.Within(r.Path, abs); abs = path.Dir(abs) {
		if n := r.Find(abs); n != nil {
			return n
		} else if abs == r.Path {
			break
		}
	}
	return &Node{}
}

func (n *Node) regroup(number func(uint32) uint32) {
	n.Each(func(n *Node) {
		if n.rare().Group != 0 {
			n.Rare.Group = number(n.Rare.Group)
		}
	})
}

// SetApart numbers r's groups of links as Record never does, so that r can be
// compared beside the roots of another record. Doing it twice changes nothing.
func (r *Root) SetApart() {
	if r.Node != nil {
		r.Node.regroup(func(group uint32) uint32 { return group | 1<<31 })
	}
}

// Adopt makes r say of one change what from, a newer record of the same root,
// says. Of a folder that was only modified, it takes only the attributes.
func (r *Root) Adopt(from *Root, c *Change) {
	if c.Want != nil && c.Want.IsDir() && c.Seen.IsDir() {
		r.adoptFolder(from, c.Path) // r lacks a new folder above a kept path
	}
	r.adopt(from, c.Path)
}

func (r *Root) adopt(from *Root, abs string) {
	now, was := from.Find(abs), r.Find(abs)
	if now != nil {
		now.regroup(func(uint32) uint32 { return 0 }) // its numbers mean nothing in r
	}
	switch {
	case was != nil && now != nil && was.IsDir() && now.IsDir():
		children := was.children
		*was = *now
		was.children, was.Trusted = children, false
		return
	case abs == r.Path:
		r.Node = now
		return
	}
	parent := r.adoptFolder(from, path.Dir(abs))
	if parent == nil {
		return
	}
	parent.Trusted = false
	i, found := parent.index(path.Base(abs))
	if found {
		parent.SetChildren(slices.Delete(slices.Clone(parent.Children()), i, i+1))
	}
	if now != nil {
		parent.SetChildren(slices.Insert(slices.Clip(parent.Children()), i, *now))
	}
}

// adoptFolder returns r's folder at abs, taking it from the newer record,
// without its entries, if r lacks it.
func (r *Root) adoptFolder(from *Root, abs string) *Node {
	if n := r.Find(abs); n != nil && n.IsDir() {
		return n
	}
	if from.Find(abs) == nil {
		return nil
	}
	r.adopt(from, abs)
	n := r.Find(abs)
	n.children, n.Trusted = nil, false
	return n
}

// Innermost returns the root that decides abs, or nil.
func Innermost(roots []Root, abs string) (root *Root) {
	for i := range roots {
		if pattern.Within(roots[i].Path, abs) && (root == nil || len(roots[i].Path) > len(root.Path)) {
			root = &roots[i]
		}
	}
	return root
}

// Paths returns the path of each root.
func Paths(roots []Root) []string {
	paths := make([]string, len(roots))
	for i, root := range roots {
		paths[i] = root.Path
	}
	return paths
}
