package tree

import (
	"context"
	"errors"
	"maps"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// ErrGuard is the failure of every change under a guarded root.
var ErrGuard = errors.New("it is under guard, where scrub alters nothing")

// Undo reverts changes, given in order of path, and returns every path that it
// could not put right. It removes before it restores, so a task that filled the
// disk cannot stop it. What is guarded is not removed.
func Undo(ctx context.Context, may Permit, scope *Scope, store Store, changes []*Change, guarded *Guarded) ([]Failure, error) {
	u := &undoer{remover: remover{pool: newRemovalPool(ctx), guarded: guarded}, store: store, scope: scope, top: scope.top(), fresh: map[uint32]Change{}}
	var added, replaced, overlong []*Change
	byRoot := map[string][]*Change{}
	for _, c := range changes {
		switch refusal := may(c.Path); {
		case c.Root.Zone == Guard:
			u.fail(c.Path, ErrGuard)
		case refusal != nil:
			u.fail(c.Path, refusal)
		case c.Added():
			added = append(added, c)
		case c.Want.IsDir() && c.Seen.IsDir():
			if err := mendFolder(*c); errors.Is(err, errOverlong) { // first, since its mode may bar the way to the rest
				overlong = append(overlong, c)
			} else {
				u.fail(c.Path, err)
			}
		default:
			replaced = append(replaced, c)
			byRoot[c.Root.Path] = append(byRoot[c.Root.Path], c)
		}
	}
	u.inParents(u.recoverHeld(replaced, added), u.remove)
	for _, root := range slices.Sorted(maps.Keys(byRoot)) { // an outer root may hold an inner one's parent
		u.inParents(byRoot[root], func(d *dir, c Change) { u.restore(d, c.Root, path.Base(c.Path), c.Want) })
	}
	for _, c := range slices.Backward(overlong) {
		u.fail(c.Path, u.renew(*c))
	}
	u.relink()
	slices.SortFunc(u.failures, func(a, b Failure) int { return strings.Compare(a.Path, b.Path) })
	return u.failures, ctx.Err()
}

type undoer struct {
	remover
	store   Store
	scope   *Scope
	top     cursor
	holders holders
	fresh   map[uint32]Change // for each group of links, a name that was just restored
}

// inParents opens each folder that holds changes once, and waits for the work.
func (u *undoer) inParents(changes []*Change, work func(*dir, Change)) {
	type parent struct {
		root *Root
		path string
	}
	groups := map[parent][]int{}
	for i, c := range changes {
		key := parent{c.Root, path.Dir(c.Path)}
		groups[key] = append(groups[key], i)
	}
	for _, group := range groups {
		u.fork(func() {
			d, _, err := reach(changes[group[0]].Root.Path, changes[group[0]].Path)
			if err != nil {
				for _, i := range group {
					u.fail(changes[i].Path, err)
				}
				return
			}
			d.after = d.unlock()
			u.within(d, func() { u.each(d, len(group), func(i int) { work(d, *changes[group[i]]) }) })
		})
	}
	u.busy.Wait()
}

func (u *undoer) remove(d *dir, c Change) {
	name := path.Base(c.Path)
	if c.Root.Zone == Shared { // another user may have taken the name meanwhile
		if s, err := d.look(name); err == nil && (s.Ino != c.Seen.Ino || s.UID != c.Seen.UID) {
			u.fail(c.Path, ErrChanged)
			return
		}
	}
	if at := u.top.at(c.Path); !u.trashed(d, name, c, at) {
		u.entry(d, name, at, u.removal(c.Root))
	}
}

func (u *undoer) removal(root *Root) *removal {
	if root.Zone != Shared {
		return &removal{}
	}
	return &removal{claim: u.scope.Claim}
}

func mendFolder(c Change) error {
	parent, name, err := reach(c.Root.Path, c.Path)
	if err != nil {
		return err
	}
	defer parent.close()
	d, _, err := parent.force(name)
	if err != nil {
		return err
	}
	defer d.close()
	return finishFolder(d, c.Want)
}

func finishFolder(d *dir, want *Node) error {
	have, err := xattrsOf(d.fd, "")
	if errors.Is(err, unix.E2BIG) {
		return errors.Join(errOverlong, setAttributes(d.fd, nil, want))
	} else if err != nil {
		return err
	}
	if want.Opaque { // its attributes are unknown, so it keeps those that it has
		have = nil
	}
	return errors.Join(setAttributes(d.fd, have, want), setFlags(d.fd, userFlags, want.rare().Flags))
}

// relink makes the names of each restored file one file again.
func (u *undoer) relink() {
	if len(u.fresh) == 0 {
		return
	}
	for i := range u.scope.Roots {
		root := &u.scope.Roots[i]
		if root.Node == nil || root.Zone == Guard {
			continue
		}
		root.Node.EachPath(root.Path, func(abs string, n *Node) bool {
			if source, ok := u.fresh[n.rare().Group]; ok && source.Path != abs && !u.top.at(abs).kept() {
				u.fail(abs, link(source, root, abs))
			}
			return true
		})
	}
}

func link(source Change, root *Root, abs string) error {
	from, fromName, err := reach(source.Root.Path, source.Path)
	if err != nil {
		return err
	}
	defer from.close()
	to, name, err := reach(root.Path, abs)
	if err != nil {
		return err
	}
	defer to.close()
	defer to.unlock()()
	temp := tempName()
	if err := from.despiteLocks(fromName, func() error { return unix.Linkat(from.fd, fromName, to.fd, temp, 0) }); err != nil {
		return err
	}
	err = to.despiteLocks(temp, func() error {
		return to.despiteLocks(name, func() error { return rename(to, temp, to, name) })
	})
	_ = unix.Unlinkat(to.fd, temp, 0) // normally gone; a rename onto the same file leaves it
	return err
}
