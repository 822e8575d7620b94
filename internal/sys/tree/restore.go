package tree

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/sys/step"
)

var errNoCopy = errors.New("it was unreadable when the baseline was recorded, so there is no copy of it")

// restore puts the recorded entry at a name, in place of whatever is there.
func (u *undoer) restore(d *dir, root *Root, name string, want *Node) {
	var err error
	now, _ := d.look(name) // zero if nothing is there
	switch {
	case want.Foreign:
	case want.Opaque:
		err = errNoCopy
	case sameEndpoint(now, want) && u.recordedNames(now, want) == max(1, want.rare().Links):
		err = mendEndpoint(d, name, want)
	case now.Mode != 0 && u.scope.claim(root, now) != "":
		err = errors.New(u.scope.claim(root, now))
	case root.InPlace:
		err = u.rewrite(d, name, want, true)
	case onlyWritable(now, want):
		err = u.rewrite(d, name, want, false)
	case want.IsDir():
		err = u.makeFolder(d, root, name, want)
	case u.restoreHeld(d, name, now, want):
	default:
		err = u.replace(d, root, name, want)
		if group := want.rare().Group; err == nil && group != 0 {
			u.mu.Lock()
			u.fresh[group] = Change{Root: root, Path: d.join(name)}
			u.mu.Unlock()
		}
	}
	u.fail(d.join(name), err)
}

// clear removes what is at a name, and waits for that.
func (u *undoer) clear(d *dir, root *Root, name string) error {
	handle, err := d.openDir(".", unix.O_PATH)
	if err != nil {
		return err
	}
	handle.parent, handle.depth, handle.outside = nil, 0, d.outside
	serial := &remover{pool: &pool{ctx: u.ctx}, guarded: u.guarded}
	serial.within(handle, func() { serial.entry(handle, name, u.top.at(d.join(name)), u.removal(root)) })
	for _, failure := range serial.failures {
		if failure.Path == d.join(name) {
			return failure.Err
		}
		u.fail(failure.Path, failure.Err)
	}
	return nil
}

func (u *undoer) makeFolder(parent *dir, root *Root, name string, want *Node) error {
	mkdir := func() error { return unix.Mkdirat(parent.fd, name, 0o700) }
	err := step.Do(mkdir)
	if errors.Is(err, unix.EEXIST) {
		if err = u.clear(parent, root, name); err == nil {
			err = step.Do(mkdir)
		}
	}
	if err != nil {
		return err
	}
	d, _, err := parent.force(name)
	if err != nil {
		return err
	}
	d.after = func() { u.fail(d.path, finishFolder(d, want)) }
	u.within(d, func() {
		u.each(d, len(want.Children()), func(i int) { u.restore(d, root, want.Children()[i].Name, &want.Children()[i]) })
	})
	return nil
}

// replace builds a new inode and renames it into place, so the old one, which
// may also be linked outside the roots, is never written.
func (u *undoer) replace(d *dir, root *Root, name string, want *Node) error {
	temp := tempName()
	fd, err := u.build(d, temp, want)
	if errors.Is(err, unix.ENOSPC) && u.bloated(d, name, want) {
		if err = u.clear(d, root, name); err == nil {
			fd, err = u.build(d, temp, want)
		}
	}
	if fd < 0 {
		return err
	}
	defer unix.Close(fd)
	var placed error
	if s, err := d.look(name); err == nil && (s.IsDir() || u.guarded.Holds(s)) {
		placed = u.clear(d, root, name)
	}
	if placed == nil {
		placed = d.despiteLocks(name, func() error { return rename(d, temp, d, name) })
	}
	if placed != nil {
		return errors.Join(placed, unix.Unlinkat(d.fd, temp, 0))
	}
	if want.IsRegular() {
		err = errors.Join(err, setFlags(fd, userFlags, want.rare().Flags))
	}
	return err
}

// bloated reports whether the file at a name is certainly not the recorded
// one, and a good copy exists: only then may it go first, to make room.
func (u *undoer) bloated(d *dir, name string, want *Node) bool {
	s, err := d.look(name)
	return err == nil && s.Size != want.Size && Unpack(u.store, want, discard) == nil
}

// build makes want under a temporary name. It returns a handle only if the
// entry is fit to be put in place, which it is even with errOwner.
func (u *undoer) build(d *dir, temp string, want *Node) (fd int, err error) {
	fd, err = create(d, temp, want)
	if err != nil {
		return -1, err
	}
	var inherited []Xattr
	if want.IsRegular() {
		if err = step.Do(func() error { return fill(fd, u.store, want) }); err == nil {
			inherited, err = xattrsOf(fd, "")
		}
	} else {
		inherited, err = xattrsOf(d.fd, temp)
	}
	if err == nil {
		err = setAttributes(fd, inherited, want)
	}
	if err != nil && !errors.Is(err, errOwner) {
		unix.Close(fd)
		return -1, errors.Join(err, unix.Unlinkat(d.fd, temp, 0))
	}
	return fd, err
}

func create(d *dir, name string, want *Node) (fd int, err error) {
	kind := want.Mode & unix.S_IFMT
	switch kind {
	case unix.S_IFREG:
		return openAt(d.fd, name, unix.O_RDWR|unix.O_CREAT|unix.O_EXCL)
	case unix.S_IFLNK:
		err = unix.Symlinkat(want.rare().Target, d.fd, name)
	default:
		err = unix.Mknodat(d.fd, name, kind|0o600, int(want.rare().Device))
	}
	if err != nil {
		return -1, err
	}
	// Someone may have put a link to another file under the name by now.
	fd, s, err := d.openEntry(name, unix.O_PATH)
	if err == nil && (s.Mode&unix.S_IFMT != kind || s.Links != 1) {
		unix.Close(fd)
		return -1, ErrChanged
	}
	return fd, err
}

// rewrite restores a file that cannot be replaced: a mount point, whose
// attributes it restores too, or another user's file.
func (u *undoer) rewrite(d *dir, name string, want *Node, mounted bool) error {
	if err := Unpack(u.store, want, discard); err != nil {
		return err
	}
	fd, s, err := d.openRegular(name, unix.O_RDWR)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if s.Links > max(1, want.rare().Links) || !mounted && s.Links > 1 {
		return ErrChanged
	}
	if err := step.Do(func() error { return unix.Ftruncate(fd, 0) }); err != nil {
		return err
	}
	if err := step.Do(func() error { return fill(fd, u.store, want) }); err != nil || !mounted {
		return err
	}
	have, err := xattrsOf(fd, "")
	return errors.Join(err, setAttributes(fd, have, want), setFlags(fd, userFlags, want.rare().Flags))
}

// onlyWritable reports whether an entry still is another user's file, which
// scrub without root can write to, but could not give back if it replaced it.
func onlyWritable(now Stat, want *Node) bool {
	return want.IsRegular() && !want.mine() && now.Links == 1 && ownership(now, want) == ""
}

// sameEndpoint reports whether a pipe or a socket differs in its attributes
// alone. One with a new name may be another's, linked in from outside the roots.
func sameEndpoint(now Stat, want *Node) bool {
	sameType := now.Mode&unix.S_IFMT == want.Mode&unix.S_IFMT
	return now.isEndpoint() && sameType && now.Links <= max(1, want.rare().Links)
}

// mendEndpoint keeps the inode, so that the daemon behind it still answers.
func mendEndpoint(d *dir, name string, want *Node) error {
	fd, opened, err := d.openEntry(name, unix.O_PATH)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if !sameEndpoint(opened, want) {
		return ErrChanged
	}
	have, err := xattrsOf(d.fd, name)
	if err != nil {
		return err
	}
	return setAttributes(fd, have, want)
}
