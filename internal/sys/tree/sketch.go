package tree

import "golang.org/x/sys/unix"

// A sketch is a record that can show a change, but not undo one. It opens few files, so it is
// cheap enough for a whole system: any other file is as it was for as long as it keeps its stamp.

// StampDiffers is the Why of a file of which a sketch can say no more.
const StampDiffers = "content or attributes"

// Hashed reports whether the node is a file whose content is known.
func (n *Node) Hashed() bool { return n.Digest != Digest{} }

// sketch completes the node of an entry that is no folder. What has kept its stamp since the
// earlier sketch is not read again.
func (r *recorder) sketch(root *Root, d *dir, name string, s Stat, n *Node) error {
	if s.IsRegular() && !r.hashes(d.path, name, s.Size) {
		return nil
	}
	if was := r.earlierNode(d, name); was != nil && was.Stamp == s.stamp() && was.Mode == s.Mode && was.Hashed() == s.IsRegular() {
		*n = *was
		return nil
	}
	if !s.IsRegular() {
		return n.readSpecial(d, name, s)
	}
	err := r.file(root, d, name, n)
	if err != nil && !absent(err) { // its stamp has to do
		n.Digest, n.Rare, err = Digest{}, nil, nil
	}
	return err
}

// differsFromSketch is differs for a sketch. A file whose content is known may have any time.
func (c *comparer) differsFromSketch(root *Root, d *dir, name string, s Stat, want *Node) (string, error) {
	switch why := ownership(s, want); {
	case s.Mode&unix.S_IFMT != want.Mode&unix.S_IFMT:
		return "type", nil
	case s.IsRegular() && s.Size != want.Size:
		return ContentDiffers, nil
	case why != "" || s.stamp() == want.Stamp && !c.Full:
		return why, nil
	case !s.IsRegular():
		return specialDiffers(d, name, s, want)
	case want.Hashed():
		return c.openedDiffers(d, name, s, want, "")
	case !sameTime(s, want):
		return "time", nil
	case s.stamp() != want.Stamp && !root.Restamped:
		return StampDiffers, nil
	}
	return "", nil
}
