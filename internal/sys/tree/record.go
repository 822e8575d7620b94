package tree

import (
	"context"
	"errors"
	"path"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// Failure is a path at which something could not be done.
type Failure struct {
	Path string
	Err  error
}

func (f Failure) Error() string { return f.Path + ": " + f.Err.Error() }
func (f Failure) Unwrap() error { return f.Err }

// Tally counts work as it is done, and its counts may be read meanwhile.
type Tally struct {
	Files, Bytes atomic.Int64
	Omitted      []string // the entries that Record passed over for a glob, in no order
}

// Record reads the machine into the Node of each of the scope's roots, leaving
// out what matches the exclude globs. Bytes counts what a store would hold.
func Record(ctx context.Context, scope *Scope, exclude []string, tally *Tally) error {
	wider := *scope
	wider.Keep = slices.Concat(scope.Keep, exclude)
	top := wider.top()
	r := &recorder{pool: newPool(ctx), who: scope.Who, earlier: scope.Earlier, hashes: scope.Hashes, tally: tally, groups: map[[3]uint64]uint32{}}
	for i := range scope.Roots {
		root := &scope.Roots[i]
		root.Node = &Node{Name: path.Base(root.Path)}
		d, name, err := above(root.Path)
		if err != nil {
			r.fail(root.Path, err)
			continue
		}
		r.within(d, func() { r.entry(root, d, name, top.at(root.Path), root.Node) })
	}
	err := r.wait()
	for i := range scope.Roots {
		if root := &scope.Roots[i]; root.Node.Mode == 0 {
			root.Node = nil
		}
	}
	if err == nil && r.first != nil {
		return *r.first
	}
	return err
}

type recorder struct {
	*pool
	who     Access
	earlier []Root
	hashes  func(folder, name string, size int64) bool
	tally   *Tally

	mu     sync.Mutex
	groups map[[3]uint64]uint32 // by mount and inode
	first  *Failure
}

func (r *recorder) fail(path string, err error) {
	if err == nil || absent(err) || errors.Is(err, ErrMounted) {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.first == nil {
		r.first = &Failure{path, err}
	}
}

// entry fills n, or leaves its Mode 0 if the entry is not to be recorded.
func (r *recorder) entry(root *Root, d *dir, name string, c cursor, n *Node) {
	if c.skipped() && !d.outside {
		return
	}
	if c.kept() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.tally.Omitted = append(r.tally.Omitted, d.join(name))
		return
	}
	s, err := d.look(name)
	if err != nil {
		r.fail(d.join(name), err)
		return
	}
	if root.Zone == Shared && !d.outside && !r.who.edits(d, name, s) && !r.who.unlinks(d, s.UID) {
		n.Foreign = true
		if !s.IsDir() || !r.who.may(d, name, s, Search) {
			return
		}
	}
	n.describe(s)
	r.tally.Files.Add(1)
	switch {
	case s.IsDir():
		err = r.folder(root, d, name, c, n)
	case r.hashes != nil:
		err = r.sketch(root, d, name, s, n)
	case s.IsRegular():
		err = r.file(root, d, name, n)
	default:
		err = n.readSpecial(d, name, s)
	}
	if errors.Is(err, unix.EACCES) {
		n.Opaque, n.Trusted = true, false
	} else if err != nil {
		n.Mode = 0
		r.fail(d.join(name), err)
		return
	}
	if !s.IsDir() && s.Links > 1 && r.hashes == nil {
		r.link(root, s, n)
	}
}

func (n *Node) describe(s Stat) {
	n.Mode, n.UID, n.GID, n.Stamp = s.Mode, s.UID, s.GID, s.stamp()
	n.MtimeSec, n.MtimeNsec, n.Timed = s.Mtime.Sec, s.Mtime.Nsec, s.IsDir()
	if s.IsRegular() {
		n.Size = s.Size
	}
}

// readOpen takes the attributes of an open file or folder.
func (n *Node) readOpen(fd int) error {
	xattrs, err := xattrsOf(fd, "")
	if flags := flagsOf(fd) & userFlags; flags != 0 || xattrs != nil {
		n.Rare = &Rare{Xattrs: xattrs, Flags: flags}
	}
	return err
}

func (n *Node) readSpecial(d *dir, name string, s Stat) (err error) {
	n.Rare = &Rare{Device: s.Device}
	if s.IsLink() {
		n.Rare.Target, err = d.readlink(name)
		if err != nil {
			return err
		}
	}
	n.Rare.Xattrs, err = xattrsOf(d.fd, name)
	return err
}

func (r *recorder) file(root *Root, d *dir, name string, n *Node) error {
	fd, s, err := d.openRegular(name, unix.O_RDONLY)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	n.describe(s)
	var length int64
	n.Digest, length, err = digestOf(r.ctx, fd, s.Size)
	if err != nil {
		return err
	}
	if root.Zone != Guard {
		r.tally.Bytes.Add(length)
	}
	n.Trusted = settled(s, r.began) && honest(fd, s)
	return n.readOpen(fd)
}

func (r *recorder) folder(root *Root, parent *dir, name string, c cursor, n *Node) error {
	d, err := parent.descend(name)
	if err != nil {
		return err
	}
	n.describe(d.stat)
	names, err := d.names()
	if err == nil {
		_, err = statAt(d.fd, ".") // a folder may allow listing but not searching
	}
	if err = errors.Join(err, n.readOpen(d.fd)); err != nil {
		d.close()
		return err
	}
	var was *Node
	if r.hashes == nil { // an earlier sketch does not stay in memory
		was = r.earlierNode(parent, name)
	}
	children := make([]Node, len(names))
	d.after = func() {
		n.SetChildren(slices.DeleteFunc(children, func(child Node) bool {
			return child.Mode == 0 || child.Foreign && child.children == nil
		}))
		n.Trusted = len(n.Children()) == len(names) && settled(d.stat, r.began) && honest(d.fd, d.stat)
		if was != nil && slices.EqualFunc(was.Children(), n.Children(), interchangeable) {
			n.children = was.children
		}
	}
	r.within(d, func() {
		r.each(d, len(names), func(i int) {
			children[i].Name = names[i]
			r.entry(root, d, names[i], c.step(names[i]), &children[i])
		})
	})
	return nil
}

func (r *recorder) earlierNode(parent *dir, name string) *Node {
	if r.earlier == nil {
		return nil
	}
	abs := parent.join(name)
	if root := Innermost(r.earlier, abs); root != nil {
		return root.Find(abs)
	}
	return nil
}

// interchangeable reports whether two nodes say the same, stamps included. Folders
// must share their children already.
func interchangeable(a, b Node) bool {
	if a.children != b.children {
		return false
	}
	a.children, b.children = nil, nil
	return reflect.DeepEqual(&a, &b)
}

func (r *recorder) link(root *Root, s Stat, n *Node) {
	if n.Rare == nil {
		n.Rare = &Rare{}
	}
	n.Rare.Links = s.Links
	if root.Zone == Guard || root.InPlace {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	key := [3]uint64{s.Mount, s.Disk, s.Ino} // Btrfs's subvolumes share a mount, and repeat inode numbers
	if r.groups[key] == 0 {
		r.groups[key] = uint32(len(r.groups) + 1)
	}
	n.Rare.Group = r.groups[key]
}
