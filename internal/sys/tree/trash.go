package tree

// WorthTrashing is the fewest files of a tree that goes to the trash. A smaller one is deleted sooner than a process is started for it.
const WorthTrashing = 256

// trashed moves an added tree out of its root with one rename, if it is Detachable.
func (u *undoer) trashed(d *dir, name string, c Change, at cursor) bool {
	large := c.Tree != nil && c.Tree.Files >= WorthTrashing
	if u.scope.Trash == nil || u.guarded != nil || c.Root.Zone != Restore {
		return false
	}
	if !large || !detachable(&c, at) {
		return false
	}
	if now, err := d.look(name); err != nil || now.Ino != c.Seen.Ino {
		return false
	}
	folder := u.scope.Trash(c.Path)
	if folder == "" {
		return false
	}
	bin, last, err := above(folder + "/" + tempName())
	if err != nil {
		return false
	}
	defer bin.close()
	return rename(d, name, bin, last) == nil
}

// Detachable reports whether one rename takes exactly what the removal of an added entry
// would: nothing in it has to stay, or can be reached by another name.
func (s *Scope) Detachable() func(*Change) bool {
	top := s.top()
	return func(c *Change) bool { return detachable(c, top.at(c.Path)) }
}

func detachable(c *Change, at cursor) bool {
	alone := c.Tree != nil && !c.Tree.Entangled || !c.Seen.IsDir() && c.Seen.Links == 1
	if !c.Added() || !alone || c.Path == c.Root.Path {
		return false
	}
	return !at.mayShelter() && !at.protected()
}

// Protected returns a function that reports whether the scope keeps or skips a path.
func (s *Scope) Protected() func(abs string) bool {
	top := s.top()
	return func(abs string) bool { return top.at(abs).protected() }
}

// MayShelter reports whether anything below a path may have to stay.
func (s *Scope) MayShelter(abs string) bool { return s.top().at(abs).mayShelter() }
