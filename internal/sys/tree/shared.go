package tree

// Foreign is another user's entry under a shared root.
type Foreign struct {
	Path  string
	Claim string // why it stays, if it would otherwise be the task's to answer for
	// Edited is set if the entry is recorded, differs, and is such that the task could have changed it.
	Edited *Stat
}

// Rights is what the task user, without becoming root, may do to another user's entry.
type Rights struct {
	Write  bool // and so set its extended attributes
	Rename bool
}

// answersFor reports whether an entry under a shared root is the task's to
// answer for, going by its owner and its mode.
func (c *comparer) answersFor(d *dir, name string, s Stat, want *Node) bool {
	isRoot, recorded := d.outside, want != nil && !want.Foreign
	switch {
	case recorded:
		return isRoot || c.who.owns(want.UID) || c.who.edits(d, name, s)
	case isRoot: // one that has appeared since is for others to use too
		return want != nil && c.who.owns(s.UID)
	}
	return c.who.owns(s.UID) || c.who.owns(d.stat.UID)
}

// takenOver reports whether a recorded name under a shared root now holds the
// entry of a user who is neither its recorded owner nor the task's.
func (c *comparer) takenOver(d *dir, s Stat, want *Node) bool {
	if want == nil || d.outside || s.UID == want.UID {
		return false
	}
	return !c.who.owns(s.UID) && !c.who.owns(d.stat.UID)
}

// comesBack reports whether a recorded entry that is missing from d is to be
// restored. Under a shared root, its owner may have meant it to go.
func (c *comparer) comesBack(root *Root, d *dir, want *Node) bool {
	if root.Zone != Shared || d.outside {
		return true
	}
	return c.who.unlinks(d, want.UID) && c.claimed(root, Stat{UID: want.UID}) == ""
}

// claimed says why another user's entry stays although the task could have made
// or changed it. What the task user owns is residue whoever needs it.
func (c *comparer) claimed(root *Root, s Stat) string {
	if c.who.Owns(s.UID) {
		return ""
	}
	return c.scope.claim(root, s)
}

// leaveIfClaimed reports whether a change is left alone, and then names it.
func (c *comparer) leaveIfClaimed(change Change) bool {
	if change.Deleted() || change.Path == change.Root.Path {
		return false
	}
	why := c.claimed(change.Root, change.Seen)
	if why != "" {
		entry := Foreign{Path: change.Path, Claim: why}
		if !change.Added() && change.Seen.IsRegular() {
			entry.Edited = &change.Seen
		}
		c.locked(func() { c.out.Foreign = append(c.out.Foreign, entry) })
	}
	return why != ""
}

// foreign passes over another user's entry, but looks into a folder of theirs
// that the task could enter. It names those at the top, and those open to the task.
// One that the scope attributes to the task is residue after all.
func (c *comparer) foreign(root *Root, parent *dir, name string, s Stat, at cursor, want *Node) {
	var tasks bool
	var why string
	edits := c.who.edits(parent, name, s)
	if want == nil && !parent.outside && c.scope.Attribute != nil {
		tasks, why = c.scope.Attribute(parent.join(name), s, Rights{Write: edits, Rename: c.who.unlinks(parent, s.UID)})
	}
	if tasks {
		c.added(root, parent, name, s, at)
		return
	}
	if !parent.outside && (parent.parent.outside || edits || why != "") {
		entry := Foreign{Path: parent.join(name), Claim: why}
		c.locked(func() { c.out.Foreign = append(c.out.Foreign, entry) })
	}
	c.enterForeign(root, parent, name, s, at, want)
}

func (c *comparer) enterForeign(root *Root, parent *dir, name string, s Stat, at cursor, want *Node) {
	if !s.IsDir() || !c.scope.Elevated && !c.who.may(parent, name, s, Search) {
		return
	}
	d, err := parent.descend(name)
	if err != nil {
		if !absent(err) { // a task needs no listing to get to a place that it knows
			c.blind(parent.join(name), err)
		}
		return
	}
	if want == nil {
		want = &Node{}
	}
	c.within(d, func() { c.listing(root, d, at, want) })
}
