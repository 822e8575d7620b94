package layer

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/sys/namespace"
)

// A view that starts from a snapshot has the snapshot's folders between each upper folder and the machine's.

// Mount points that a layer with a base needs for a moment.
const (
	asideFolder = "aside" // for what an overlay is about to take hold of
	beganFolder = "began"
)

// isOverlay is false of a layer that is only its upper folder.
func (p *Plan) isOverlay(l Layer) bool { return !l.Empty || len(p.Base[l.Path]) > 0 }

// Below returns the folders that a layer's upper one lies over, the uppermost first.
func (p *Plan) Below(l Layer) []string {
	if l.Empty {
		return p.Base[l.Path]
	}
	return append(slices.Clone(p.Base[l.Path]), l.Path)
}

// Began returns where the entry lies that the task began with at a path, or "" for none. A layer's
// top has the attributes of the machine's folder even if it starts empty.
func (p *Plan) Began(path string) string {
	l := p.Around(path)
	if l == nil {
		return path
	}
	for _, folder := range p.Base[l.Path] {
		saved := folder + strings.TrimSuffix("/"+strings.TrimPrefix(path[len(l.Path):], "/"), "/")
		switch s, err := statExactly(saved); {
		case errors.Is(err, unix.ENOENT):
		case err != nil || s.Mode&unix.S_IFMT == unix.S_IFCHR && s.Rdev == 0:
			return ""
		default:
			return saved
		}
	}
	if l.Empty && path != l.Path {
		return ""
	}
	return path
}

func statExactly(path string) (s unix.Stat_t, err error) {
	handle, err := openExactly(path, unix.O_NOFOLLOW)
	if err != nil {
		return s, err
	}
	defer handle.Close()
	err = unix.Fstat(int(handle.Fd()), &s)
	return s, err
}

// modelFor is Began for a folder that the view needs, whatever a snapshot has there.
func (p *Plan) modelFor(path string) string {
	began := p.Began(path)
	if info, err := os.Lstat(began); err != nil || !info.IsDir() {
		return path
	}
	return began
}

// overLowers calls mount with the lowerdir option of a layer. machine is nil for one that is Empty.
func (p *Plan) overLowers(i int, machine *os.File, mount func(lowerdir string) error) error {
	base := p.Base[p.Layers[i].Path]
	if len(base) == 0 {
		return mount("lowerdir=" + handlePath(machine))
	}
	var handles string
	for _, path := range base {
		handle, err := openExactly(path, unix.O_DIRECTORY)
		if err != nil {
			return fmt.Errorf("its snapshot is gone: %w", err)
		}
		defer handle.Close()
		handles += handlePath(handle) + ":"
	}
	if machine != nil && !encloses(machine, base[0]) {
		err := mount("lowerdir=" + handles + handlePath(machine))
		if !errors.Is(err, unix.ELOOP) { // or else it does, under another name
			return err
		}
	}
	return p.withBottom(i, machine, func(bottom string) error { return mount("lowerdir=" + handles + bottom) })
}

func encloses(folder *os.File, path string) bool {
	var outer, inner unix.Stat_t
	err := errors.Join(unix.Fstat(int(folder.Fd()), &outer), unix.Stat(path, &inner))
	return err == nil && outer.Dev == inner.Dev && pattern.Within(folder.Name(), path)
}

// withBottom calls use with an empty folder, or with the machine's on a filesystem of its own:
// overlayfs refuses a lower folder that lies inside another, as the store may.
func (p *Plan) withBottom(i int, machine *os.File, use func(bottom string) error) error {
	return p.withAside(i, "tmpfs", "size=4k", func(empty *os.File) error {
		if machine == nil {
			return use(handlePath(empty))
		}
		options := "nfs_export=on,redirect_dir=nofollow" // without file handles, the view could not track hard links
		if InUserNamespace() {
			options = "userxattr"
		}
		options = fmt.Sprintf("lowerdir=%s:%s,metacopy=off,%s", handlePath(machine), handlePath(empty), options)
		return p.withAside(i, "overlay", options, func(wrapped *os.File) error { return use(handlePath(wrapped)) })
	})
}

// withAside has a read-only filesystem mounted for as long as use takes.
func (p *Plan) withAside(i int, kind, options string, use func(top *os.File) error) error {
	point := p.part(i, asideFolder)
	if err := namespace.Mount(p.source(), point, kind, unix.MS_RDONLY, options); err != nil {
		return err
	}
	top, err := openExactly(point, unix.O_DIRECTORY)
	if err == nil {
		err = use(top)
		top.Close()
	}
	return errors.Join(err, unix.Unmount(point, unix.MNT_DETACH))
}

// beginning returns a handle of what a layer with a base showed as the task began.
func (p *Plan) beginning(i int, machine *os.File) (top *os.File, err error) {
	point, options := p.part(i, beganFolder), ",metacopy=off"
	if InUserNamespace() {
		options += ",userxattr"
	}
	err = p.overLowers(i, machine, func(lowerdir string) error {
		return mountOverlay(p.source(), point, unix.MS_RDONLY, lowerdir+options)
	})
	if err != nil {
		return nil, err
	}
	top, err = clone(point, 0)
	return top, errors.Join(err, unix.Unmount(point, unix.MNT_DETACH))
}
