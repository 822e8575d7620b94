package tree

import (
	"errors"
	"os"
	"path"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/internal/sys/step"
)

// A process that outlives the scrub may hold a recorded file open. A new inode would
// leave it with the old one: the task's text would stay, readable through /proc, and a
// log would lose its writer. So such a file is restored in place.

// holders knows the files that other processes have open. It reads the machine only
// once a file is to be restored.
type holders struct {
	once    sync.Once
	byInode map[uint64][]proc.Handle
	// writing keeps apart the restores of two names of one file.
	writing sync.Mutex
}

// holding goes by the number alone, since a mapping does not say on which disk it is.
// To mistake a file for a held one only restores it in place.
func (u *undoer) holding(inode uint64) []proc.Handle {
	u.holders.once.Do(func() {
		u.holders.byInode = map[uint64][]proc.Handle{}
		if u.scope.Handles == nil {
			return
		}
		for _, h := range u.scope.Handles() {
			if h.PID != os.Getpid() && !h.IsPipe() {
				u.holders.byInode[h.Ino] = append(u.holders.byInode[h.Ino], h)
			}
		}
	})
	return u.holders.byInode[inode]
}

// mayRefill reports whether an inode may be given a record's content. Its holder must
// gain no right by it, and it must not be someone's data.
func (u *undoer) mayRefill(s Stat, want *Node) bool {
	grantsNothing := s.UID == want.UID && want.Mode&(unix.S_ISUID|unix.S_ISGID) == 0
	return s.IsRegular() && want.IsRegular() && grantsNothing && !u.guarded.Holds(s)
}

// restoreHeld restores a file in place if it is held open, and has no name but its
// recorded ones. It reports whether it did; if not, the file is to be replaced.
func (u *undoer) restoreHeld(d *dir, name string, now Stat, want *Node) bool {
	if !u.mayRefill(now, want) || len(u.holding(now.Ino)) == 0 {
		return false
	}
	handle, s, err := d.openEntry(name, unix.O_PATH)
	if err != nil {
		return false
	}
	defer unix.Close(handle)
	if s.Ino != now.Ino || !u.mayRefill(s, want) || s.Links != u.recordedNames(s, want) {
		return false
	}
	return u.refill(handle, want) == nil
}

// recordedNames counts the names of an inode that are restored as this very file.
func (u *undoer) recordedNames(s Stat, want *Node) (names uint32) {
	group := want.rare().Group
	if group == 0 {
		return 1
	}
	for _, root := range u.scope.Roots {
		if root.Node == nil || root.Zone == Guard {
			continue
		}
		root.Node.EachPath(root.Path, func(abs string, n *Node) bool {
			if n.rare().Group == group && !u.top.at(abs).kept() && test(abs, func(_ *dir, _ string, now Stat) bool { return sameInode(now, s) }) {
				names++
			}
			return true
		})
	}
	return names
}

func sameInode(a, b Stat) bool { return a.Ino == b.Ino && a.Disk == b.Disk }

// refill gives the inode behind a handle all that its record holds. The file is never
// shorter than its record meanwhile, which would crash a process that has it mapped.
func (u *undoer) refill(handle int, want *Node) error {
	u.holders.writing.Lock()
	defer u.holders.writing.Unlock()
	if err := Unpack(u.store, want, discard); err != nil {
		return err
	}
	fd, err := openDespiteLocks(handle)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if err := step.Do(func() error { return resize(fd, want.Size) }); err != nil {
		return err
	}
	if err := step.Do(func() error { return fill(fd, u.store, want) }); err != nil {
		return err
	}
	have, err := xattrsOf(fd, "")
	return errors.Join(err, setAttributes(fd, have, want), setFlags(fd, userFlags, want.rare().Flags))
}

// resize also clears a large file, since its copy leaves out the blocks of zeros.
func resize(fd int, size int64) error {
	if size >= sparseFrom && unix.Fallocate(fd, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, 0, size) != nil {
		if err := unix.Ftruncate(fd, 0); err != nil {
			return err
		}
	}
	return unix.Ftruncate(fd, size)
}

// openDespiteLocks opens a file for writing, whatever its mode and its flags.
func openDespiteLocks(handle int) (int, error) {
	fd, refusal := reopen(handle, unix.O_RDWR)
	if !errors.Is(refusal, os.ErrPermission) {
		return fd, refusal
	}
	if fd, err := reopen(handle, unix.O_RDONLY); err == nil {
		_ = setFlags(fd, lockFlags, 0) // a failure shows below
		unix.Close(fd)
	}
	_ = unix.Chmod(procPath(handle, ""), 0o600) // likewise
	return reopen(handle, unix.O_RDWR)
}

// recoverHeld deals with the held files that a task has taken from their recorded
// names. One that was moved to where it is about to be removed goes back, and one that
// was deleted gets its recorded content. It returns the removals that are still to do.
// What it cannot mend, the process surface names.
func (u *undoer) recoverHeld(changes, added []*Change) []*Change {
	for _, c := range changes {
		if c.Added() || c.Root.Zone != Restore || c.Root.InPlace {
			continue
		}
		c.Want.EachPath(c.Path, func(abs string, want *Node) bool {
			atItsName := abs == c.Path && c.Seen.Ino == want.Stamp.Ino
			displaced := want.IsRegular() && !want.Opaque && !atItsName
			if displaced && len(u.holding(want.Stamp.Ino)) > 0 && !u.top.at(abs).kept() {
				added = u.recoverFile(*c, abs, want, added)
			}
			return !c.Seen.IsDir() // the entries of a folder that is there are changes of their own
		})
	}
	return added
}

func (u *undoer) recoverFile(c Change, abs string, want *Node, added []*Change) []*Change {
	for _, h := range u.holding(want.Stamp.Ino) {
		doomed := slices.IndexFunc(added, func(a *Change) bool { return pattern.Within(a.Path, h.Path) })
		switch {
		case h.FD < 0:
		case h.Links == 0 && h.Path == abs:
			u.refillNameless(h, want)
			return added
		case h.Links == 1 && doomed >= 0 && abs == c.Path && u.moveBack(added[doomed].Root, h, c) == nil:
			return slices.DeleteFunc(added, func(a *Change) bool { return a.Path == h.Path })
		}
	}
	return added
}

func (u *undoer) refillNameless(h proc.Handle, want *Node) {
	handle, err := unix.Open(h.Link(), unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return
	}
	defer unix.Close(handle)
	if s, err := statAt(handle, ""); err == nil && s.Ino == h.Ino && s.Links == 0 && u.mayRefill(s, want) {
		_ = u.refill(handle, want) // it is named whether or not this works
	}
}

// moveBack renames a held file to its recorded name, over whatever file is there.
func (u *undoer) moveBack(root *Root, h proc.Handle, c Change) error {
	skipped := slices.ContainsFunc(u.scope.Skip, func(skip string) bool { return pattern.Within(skip, h.Path) })
	protected := skipped || u.top.at(h.Path).kept() || Innermost(u.scope.Roots, h.Path).Path != root.Path
	if protected || u.guarded.Holds(c.Seen) {
		return ErrChanged
	}
	from, name, err := reach(root.Path, h.Path)
	if err != nil {
		return err
	}
	defer from.close()
	s, err := from.look(name)
	same := err == nil && s.Ino == h.Ino && s.Links == 1
	if !same || !u.mayRefill(s, c.Want) || u.scope.claim(root, s) != "" {
		return ErrChanged
	}
	to, _, err := reach(c.Root.Path, c.Path)
	if err != nil {
		return err
	}
	defer to.close()
	return rename(from, name, to, path.Base(c.Path))
}
