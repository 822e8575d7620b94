package screen

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/sys/mounts"
	"github.com/scrub/scrub/internal/sys/namespace"
)

// scratch is a folder that every machine has, and that can be mounted over for a moment.
const scratch = "/proc/sys"

// sweep screens one mount namespace.
type sweep struct {
	*Reader
	points, own []string
}

// Rest screens all of this process's mounts, which must be private, but for a task's own and
// for /proc and /dev. They become read-only. What cannot be screened is covered.
func (r *Reader) Rest(own []string) error {
	visible, err := mounts.Visible()
	if err != nil {
		return err
	}
	s := sweep{Reader: r, own: own}
	for _, m := range visible {
		s.points = append(s.points, m.Mountpoint)
	}
	slices.Sort(s.points)
	if err := s.visit("/"); err != nil {
		return err
	}
	if errors.Is(unix.Access(passwords, unix.R_OK), fs.ErrPermission) { // su wants it, even of root
		return cover(passwords)
	}
	return nil
}

// below returns the uppermost mount points inside a folder.
func (s sweep) below(folder string) (points []string) {
	for _, point := range s.points {
		nested := slices.ContainsFunc(points, func(outer string) bool { return pattern.Within(outer, point) })
		if point != folder && pattern.Within(folder, point) && !nested {
			points = append(points, point)
		}
	}
	return points
}

func (s sweep) visitAll(paths []string) error {
	for _, path := range paths {
		if err := s.visit(path); err != nil {
			return err
		}
	}
	return nil
}

func (s sweep) visit(path string) error {
	switch {
	case path == "/proc", path == "/dev/pts":
		return nil
	case path == "/dev": // its files are devices, which a command gets one by one
		return s.visitAll(slices.DeleteFunc(s.below(path), func(point string) bool { return !isFolder(point) }))
	case slices.Contains(s.own, path):
		return s.visitAll(s.below(path))
	}
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist), err == nil && info.Mode().Type() == fs.ModeSymlink:
		return nil
	case err != nil, !info.IsDir() && !info.Mode().IsRegular(), !s.may(path, neededFor(info)):
		return cover(path)
	}
	if slices.Contains(s.points, path) {
		err = namespace.SetFlags(path, 0, unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})
	}
	if err != nil || !info.IsDir() {
		return err
	}
	return s.visitFolder(path)
}

func isFolder(path string) bool {
	info, err := os.Lstat(path)
	return err != nil || info.IsDir()
}

// visitFolder takes a folder entry by entry where it can have no screen as a whole: a process does
// not see a mount over its root, and a user namespace may not leave out the mounts that it was given.
func (s sweep) visitFolder(path string) error {
	inner := s.below(path)
	if path != "/" {
		shown, err := s.showInPlace(path, inner)
		switch {
		case err != nil:
			return err
		case shown != nil:
			return s.visitAll(shown)
		case len(inner) == 0:
			return cover(path)
		}
	}
	entries, err := os.ReadDir(path)
	for i := 0; i < len(entries) && err == nil; i++ {
		err = s.visit(filepath.Join(path, entries[i].Name()))
	}
	return err
}

// showInPlace screens a folder, and returns the inner mounts that it has put back on top: those
// that the reader can reach. It returns nil if the kernel refuses the screen.
func (s sweep) showInPlace(path string, inner []string) (shown []string, err error) {
	folder, err := os.OpenFile(path, unix.O_PATH|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil, err
	}
	defer folder.Close()
	trees := map[string]int{}
	for _, point := range inner {
		if !s.Reaches(point) {
			continue
		}
		tree, err := unix.OpenTree(unix.AT_FDCWD, point, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE|unix.AT_NO_AUTOMOUNT)
		if err != nil {
			return nil, fmt.Errorf("copy the mount of %q: %w", point, err)
		}
		defer unix.Close(tree)
		trees[point] = tree
	}
	refused := s.Show(folder, path)
	if refused != nil {
		return nil, nil // the caller has other ways
	}
	shown = []string{}
	for point, tree := range trees {
		if err := unix.MoveMount(tree, "", unix.AT_FDCWD, point, unix.MOVE_MOUNT_F_EMPTY_PATH); err != nil {
			return nil, fmt.Errorf("mount %q: %w", point, err)
		}
		shown = append(shown, point)
	}
	return shown, nil
}

// Proc covers what /proc shows only to root.
func Proc() error {
	paths, _ := filepath.Glob("/proc/[a-z]*") // the pattern is well formed
	for _, path := range append(paths, "/proc/tty/driver") {
		info, err := os.Lstat(path)
		if err != nil || info.Mode().Type() == fs.ModeSymlink || info.Mode().Perm()&0o004 != 0 && path != "/proc/keys" {
			continue
		}
		if err := cover(path); err != nil {
			return err
		}
	}
	return nil
}

// cover puts a read-only stand-in over a path.
func cover(path string) error {
	const flags = namespace.Inert | unix.MS_RDONLY
	if err := namespace.Mount("tmpfs", path, "tmpfs", flags, "mode=700"); !errors.Is(err, unix.ENOTDIR) {
		return err
	}
	if err := namespace.Mount("tmpfs", scratch, "tmpfs", namespace.Inert, "mode=700"); err != nil {
		return err
	}
	file := scratch + "/stand-in"
	err := os.WriteFile(file, Content(path), 0o400)
	if err == nil {
		err = namespace.Mount(file, path, "", unix.MS_BIND, "")
	}
	if err == nil {
		err = namespace.SetFlags(path, 0, unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})
	}
	return errors.Join(err, unix.Unmount(scratch, unix.MNT_DETACH))
}
