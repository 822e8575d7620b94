package tree

import (
	"errors"
	"os"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/sys/step"
)

// The time of a folder, a link, a pipe or a socket moves in ordinary use, so it is
// no finding. But a task can set it to any value, so under restore it is put back.

// keepsTime reports whether a node is one of those, with a time to put back.
func (n *Node) keepsTime() bool {
	switch n.Mode & unix.S_IFMT {
	case unix.S_IFDIR:
		return n.Timed && n.mine()
	case unix.S_IFLNK, unix.S_IFIFO, unix.S_IFSOCK:
		return n.mine()
	}
	return false
}

// sameTime allows for image formats, which keep whole seconds: a copy may have
// lost the rest.
func sameTime(s Stat, want *Node) bool {
	copied := s.Mtime.Nsec == 0 && (s.Ino != want.Stamp.Ino || s.Ctime == want.Stamp.Ctime)
	return s.Mtime.Sec == want.MtimeSec && (s.Mtime.Nsec == want.MtimeNsec || copied)
}

func (c *comparer) noteTime(root *Root, d *dir, name string, s Stat, want *Node) {
	if root.Zone == Restore && want.keepsTime() && !sameTime(s, want) {
		c.locked(func() { c.out.Retimed = append(c.out.Retimed, d.join(name)) })
	}
}

// RestoreTimes puts back the times of a comparison's Retimed, and of whatever
// undoing its changes has touched.
func RestoreTimes(roots []Root, retimed []string, changes []*Change) (failures []Failure) {
	paths := slices.Clone(retimed)
	for _, c := range changes {
		if parent := path.Dir(c.Path); len(paths) == 0 || paths[len(paths)-1] != parent {
			paths = append(paths, parent)
		}
		if c.Want != nil && c.Want.IsDir() {
			c.Want.EachPath(c.Path, func(abs string, n *Node) bool {
				if n.IsDir() {
					paths = append(paths, abs)
				}
				return !c.Seen.IsDir() // only a folder that was made anew has new ones in it
			})
		}
	}
	slices.Sort(paths)
	for _, abs := range slices.Compact(paths) {
		root := Innermost(roots, abs)
		if root == nil || root.Zone != Restore {
			continue
		}
		// A missing entry is a finding of its own, and a locked one has kept its time.
		if want := root.Find(abs); want != nil && want.keepsTime() && want.rare().Flags&lockFlags == 0 {
			if err := restoreTime(root, abs, want); err != nil && !absent(err) && !errors.Is(err, ErrMounted) {
				failures = append(failures, Failure{abs, os.NewSyscallError("set its time", err)})
			}
		}
	}
	return failures
}

func restoreTime(root *Root, abs string, want *Node) error {
	d, name, err := reach(root.Path, abs)
	if err != nil {
		return err
	}
	defer d.close()
	fd, now, err := d.openEntry(name, unix.O_PATH)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	linkedIn := !now.IsDir() && now.Links > max(1, want.rare().Links)
	if now.Mode != want.Mode || now.UID != want.UID || linkedIn || now.Mtime == (Time{want.MtimeSec, want.MtimeNsec}) {
		return nil
	}
	times := []unix.Timespec{{Nsec: unix.UTIME_OMIT}, {Sec: want.MtimeSec, Nsec: int64(want.MtimeNsec)}}
	return step.Do(func() error { return unix.UtimesNanoAt(unix.AT_FDCWD, procPath(fd, ""), times, 0) })
}
