package tree

// WorthTrashing is the fewest files of a tree that goes to the trash. A smaller one is deleted sooner than a process is started for it.
const WorthTrashing = 256

// trashed moves an added tree out of its root with one rename, if that takes exactly
// what a removal would: nothing in it has to stay, or can be reached by another way.
func (u *undoer) trashed(d *dir, name string, c Change, at cursor) bool {
	plain := c.Tree != nil && c.Tree.Files >= WorthTrashing && !c.Tree.Entangled
	if !plain || u.scope.Trash == nil || c.Root.Zone != Restore {
		return false
	}
	if at.mayShelter() || at.protected() || u.guarded != nil || d.outside {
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
