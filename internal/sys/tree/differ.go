package tree

import (
	"cmp"
	"errors"

	"golang.org/x/sys/unix"
)

// ContentDiffers is the Why of a file whose bytes are not the recorded ones.
const ContentDiffers = "content"

// LinksDiffer is the Why of a recorded file that has other names than it had.
const LinksDiffer = "links"

// file compares an entry that is not a folder both now and in the record.
func (c *comparer) file(root *Root, d *dir, name string, s Stat, want *Node) {
	var why string
	var err error
	if c.scope.Hashes != nil {
		why, err = c.differsFromSketch(root, d, name, s, want)
	} else {
		why, err = c.differs(d, name, s, want)
	}
	if why != "" || err != nil {
		c.unlearn(s, want)
	}
	switch {
	case why != "":
		c.found(Change{Root: root, Path: d.join(name), Want: want, Seen: s, Why: why})
	case errors.Is(err, unix.ENOENT):
		c.missing(root, d.join(name), want)
	case err != nil:
		c.blind(d.join(name), err)
	case want.rare().Group != 0:
		change := Change{Root: root, Path: d.join(name), Want: want, Seen: s}
		c.locked(func() { c.groups[want.Rare.Group] = append(c.groups[want.Rare.Group], change) })
	}
}

// differs names the first way in which an entry is not its record.
func (c *comparer) differs(d *dir, name string, s Stat, want *Node) (string, error) {
	switch {
	case s.Mode&unix.S_IFMT != want.Mode&unix.S_IFMT:
		return "type", nil
	case s.IsRegular() && s.Size != want.Size:
		return ContentDiffers, nil
	}
	visible := visibly(s, want)
	switch {
	case want.Opaque:
		c.opaque(d, name, s, want)
		return visible, nil
	case !c.Full && want.Trusted && want.Stamp == s.stamp():
		return visible, nil
	case !s.IsRegular():
		why, err := specialDiffers(d, name, s, want)
		return cmp.Or(why, visible), err
	}
	return c.openedDiffers(d, name, s, want, visible)
}

func specialDiffers(d *dir, name string, s Stat, want *Node) (string, error) {
	var now Node
	switch err := now.readSpecial(d, name, s); {
	case err != nil:
		return "", err
	case now.Rare.Target != want.rare().Target || now.Rare.Device != want.rare().Device:
		return "target", nil
	case !sameXattrs(now.Rare.Xattrs, want.rare().Xattrs):
		return "attributes", nil
	}
	return "", nil
}

// openedDiffers reads a regular file, of which visible names what differs on the outside.
func (c *comparer) openedDiffers(d *dir, name string, s Stat, want *Node, visible string) (string, error) {
	fd, opened, err := d.openRegular(name, unix.O_RDONLY)
	if err != nil {
		return visible, err
	}
	defer unix.Close(fd)
	digest, _, err := digestOf(c.ctx, fd, want.Size)
	// A file that has kept its stamp had such room when it was recorded.
	touched := want.Stamp != Stamp{} && want.Stamp != s.stamp()
	switch {
	case err != nil:
		return visible, err
	case digest != want.Digest || opened.Size != want.Size:
		return ContentDiffers, nil
	case visible != "":
		return visible, nil
	case touched && holdsRoomPastItsEnd(fd, opened):
		return "room past its end", nil
	}
	why, err := openAttributes(fd, want)
	if why == "" && err == nil {
		c.learn(fd, s, want)
	}
	return why, err
}

// visibly names a difference that shows without opening the entry. A file may
// have fewer names than it had: restoring parts it from any outside the roots.
func visibly(s Stat, want *Node) string {
	if why := ownership(s, want); why != "" {
		return why
	}
	if s.Links > max(1, want.rare().Links) {
		return LinksDiffer
	}
	if s.IsRegular() && want.mine() && !sameTime(s, want) {
		return "time"
	}
	return ""
}

func ownership(s Stat, want *Node) string {
	switch {
	case s.Mode != want.Mode:
		return "mode"
	case s.UID != want.UID || s.GID != want.GID:
		return "owner"
	}
	return ""
}

func openAttributes(fd int, want *Node) (string, error) {
	var now Node
	switch err := now.readOpen(fd); {
	case errors.Is(err, unix.E2BIG):
		return "attributes", nil
	case err != nil:
		return "", err
	case !sameXattrs(now.rare().Xattrs, want.rare().Xattrs):
		return "attributes", nil
	case now.rare().Flags != want.rare().Flags:
		return "flags", nil
	}
	return "", nil
}
