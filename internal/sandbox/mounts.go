package sandbox

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/screen"
	"github.com/scrub/scrub/internal/sys/mounts"
	"github.com/scrub/scrub/internal/sys/namespace"
)

// exposure is how the task sees one path and what lies below it.
type exposure int

const (
	seenReadOnly exposure = iota
	seenWritable
	seenEmpty // hidden, except for the layers inside it
	seenDevice
	seenTwin // a tripwire, by its copy
)

// patch is one mount in the task's view of the machine.
type patch struct {
	path, source string
	exposure     exposure
	folder       bool
	tree         int // a detached copy of source, taken before anything changed
}

// planLayers returns the view's mounts by path, "/" included.
func planLayers(t *confineTerms) map[string]exposure {
	if t.Unconfined {
		return planUnconfined(t)
	}
	plan := map[string]exposure{"/": seenReadOnly}
	for _, group := range []struct {
		paths    []string
		exposure exposure
	}{{t.Writable, seenWritable}, {t.ReadOnly, seenReadOnly}, {t.Hidden, seenEmpty}, {[]string{"/dev"}, seenEmpty}} {
		for _, path := range group.paths {
			plan[path] = group.exposure
		}
	}
	for _, path := range t.Guarded {
		if _, outer := enclosing(plan, path); plan[path] == seenWritable || outer == seenWritable && plan[path] != seenEmpty {
			plan[path] = seenReadOnly
		}
	}
	delete(plan, "/dev/mqueue") // the task's own queues go there
	if _, err := os.Stat("/sys"); err == nil && plan["/sys"] != seenEmpty {
		plan["/sys"] = seenReadOnly
	}
	// A needless mount would make renames across it fail.
	for path, own := range plan {
		if _, outer := enclosing(plan, path); path != "/" && own == outer {
			delete(plan, path)
		}
	}
	for _, wire := range t.Tripwires {
		plan[wire] = seenTwin
	}
	// A mount point cannot be renamed. Without these the task could move a
	// protected path's parent aside, and leave a forgery in its place.
	for path := range maps.Clone(plan) {
		if root, outer := enclosing(plan, path); outer == seenWritable {
			for dir := filepath.Dir(path); beneath(dir, root); dir = filepath.Dir(dir) {
				plan[dir] = seenWritable
			}
		}
	}
	return hiding(plan, t.Sockets)
}

// planUnconfined leaves the mounts as they are, but for what is hidden.
func planUnconfined(t *confineTerms) map[string]exposure {
	plan := hiding(map[string]exposure{"/": seenWritable}, slices.Concat(slices.Sorted(slices.Values(t.Hidden)), t.Sockets))
	for _, wire := range t.Tripwires {
		plan[wire] = seenTwin
	}
	return plan
}

func hiding(plan map[string]exposure, paths []string) map[string]exposure {
	for _, path := range paths {
		if _, outer := enclosing(plan, path); outer != seenEmpty {
			plan[path] = seenEmpty
		}
	}
	return plan
}

func enclosing(plan map[string]exposure, path string) (string, exposure) {
	for {
		path = filepath.Dir(path)
		if outer, ok := plan[path]; ok {
			return path, outer
		}
	}
}

const sharedProc = "the task could not have its own /proc, so it saw the machine's processes there, and its own under other numbers"

// buildView turns this mount namespace into the task's view. Mounts, unlike
// Landlock, also refuse chmod, chown, xattrs and times, and can protect a path
// inside a writable one.
func buildView(t *confineTerms) (notes []string, err error) {
	defer syscall.Umask(syscall.Umask(0))
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return nil, fmt.Errorf("make the mounts private: %w", err)
	}
	common := uint64(unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV)
	if len(t.Limits.Programs) > 0 {
		common |= unix.MOUNT_ATTR_NOEXEC
	}
	plan := planLayers(t)
	layers, err := copyLayers(t, plan, common)
	if err == nil && len(t.Tripwires) > 0 {
		err = unix.Unmount(twinFolder, unix.MNT_DETACH)
	}
	if err == nil {
		err = t.pinFolders(plan)
	}
	if err != nil {
		return nil, err
	}
	if t.Unconfined {
		if err := attachLayers(layers); err != nil {
			return nil, err
		}
		return renewKernelFolders(t)
	}
	if plan["/"] != seenWritable {
		common |= unix.MOUNT_ATTR_RDONLY
	}
	if err := namespace.SetFlags("/", unix.AT_RECURSIVE, unix.MountAttr{Attr_set: common}); err != nil {
		return nil, err
	}
	if err := attachLayers(layers); err != nil {
		return nil, err
	}
	if err := namespace.FurnishDev("/dev", namespace.Inert, "size=64m"); err != nil {
		return nil, fmt.Errorf("furnish /dev: %w", err)
	}
	if err := namespace.SetFlags("/dev", 0, unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}); err != nil {
		return nil, err
	}
	// The kernel refuses a new /proc where parts of the old one are masked.
	if unix.Mount("proc", "/proc", "proc", namespace.Inert, "") != nil {
		notes = append(notes, "confine: "+sharedProc)
	}
	if t.As != "" && !t.Renamed {
		if err := screen.Proc(); err != nil {
			return nil, err
		}
	}
	if err := namespace.SetFlags("/proc", unix.AT_RECURSIVE, unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}); err != nil {
		return nil, err
	}
	return notes, allowExecution(t.Limits.Programs)
}

// renewKernelFolders shows an unconfined task its own processes and queues. The
// kernel's settings are read-only in a view of the system, or if the machine has them so.
func renewKernelFolders(t *confineTerms) (notes []string, err error) {
	visible, err := mounts.Visible()
	if err != nil {
		return nil, err
	}
	if unix.Mount("proc", "/proc", "proc", namespace.Inert, "") != nil {
		notes = append(notes, sharedProc)
	} else if settings := mounts.Of(visible, "/proc/sys"); t.System || settings != nil && settings.Mountpoint == "/proc/sys" {
		err = errors.Join(namespace.Mount("/proc/sys", "/proc/sys", "", unix.MS_BIND, ""),
			namespace.SetFlags("/proc/sys", 0, unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}))
	}
	if queues := mounts.Of(visible, "/dev/mqueue"); t.View != "" && queues != nil && queues.FSType == "mqueue" {
		err = errors.Join(err, namespace.Mount("mqueue", "/dev/mqueue", "mqueue", namespace.Inert, ""))
	}
	return notes, err
}

// devices returns the layers that a confined task's /dev gets from the machine's.
func devices() (layers []patch) {
	for _, name := range namespace.Devices() {
		layers = append(layers, patch{path: "/dev/" + name, source: "/dev/" + name, exposure: seenDevice})
	}
	for fd := range 3 {
		if name, err := os.Readlink(fmt.Sprint("/proc/self/fd/", fd)); err == nil && onTerminal(fd) {
			return append(layers, patch{path: "/dev/console", source: name, exposure: seenDevice})
		}
	}
	return layers
}

// copyLayers returns the layers below "/", outermost first.
func copyLayers(t *confineTerms, plan map[string]exposure, common uint64) ([]patch, error) {
	var layers []patch
	for _, path := range slices.Sorted(maps.Keys(plan))[1:] {
		source := path
		if plan[path] == seenTwin {
			source = twinOf(slices.Index(t.Tripwires, path))
		}
		layers = append(layers, patch{path: path, source: source, exposure: plan[path]})
	}
	if !t.Unconfined {
		layers = append(layers, devices()...)
	}
	var copies []patch
	for _, l := range layers {
		info, err := os.Stat(l.source)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err == nil {
			l.folder = info.IsDir()
			err = l.copyTree(common)
		}
		if err != nil {
			return nil, fmt.Errorf("copy the mount of %q: %w", l.path, err)
		}
		copies = append(copies, l)
	}
	return copies, nil
}

func (l *patch) covers() bool { return l.exposure == seenEmpty && l.folder }

func (l *patch) copyTree(flags uint64) (err error) {
	switch {
	case l.covers():
		return nil
	case l.exposure == seenEmpty:
		l.source = os.DevNull // on a nodev mount it cannot be opened
	case l.exposure == seenDevice:
		flags &^= unix.MOUNT_ATTR_NODEV
	}
	if l.exposure != seenWritable {
		flags |= unix.MOUNT_ATTR_RDONLY
	}
	l.tree, err = unix.OpenTree(unix.AT_FDCWD, l.source, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE)
	if err != nil {
		return err
	}
	return unix.MountSetattr(l.tree, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, &unix.MountAttr{Attr_set: flags})
}

func attachLayers(layers []patch) error {
	for _, l := range layers {
		if err := l.attach(); err != nil {
			return fmt.Errorf("mount %q: %w", l.path, err)
		}
	}
	for _, l := range layers {
		if l.covers() && l.path != "/dev" {
			if err := namespace.SetFlags(l.path, 0, unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}); err != nil {
				return err
			}
		}
	}
	return nil
}

func (l *patch) attach() error {
	// Only inside a cover is the mount point missing.
	if _, err := os.Lstat(l.path); errors.Is(err, fs.ErrNotExist) {
		if l.folder {
			err = os.MkdirAll(l.path, 0o111)
		} else {
			err = errors.Join(os.MkdirAll(filepath.Dir(l.path), 0o111), os.WriteFile(l.path, nil, 0))
		}
		if err != nil {
			return err
		}
	}
	if l.path == "/dev" {
		return unix.Mount("tmpfs", l.path, "tmpfs", namespace.Inert, "mode=755")
	}
	if l.covers() {
		return unix.Mount("tmpfs", l.path, "tmpfs", namespace.Inert, "mode=111")
	}
	defer unix.Close(l.tree)
	return unix.MoveMount(l.tree, "", unix.AT_FDCWD, l.path, unix.MOVE_MOUNT_F_EMPTY_PATH)
}

// allowExecution lifts noexec from the listed programs and the system's
// libraries. Landlock alone would let the dynamic loader run any program.
func allowExecution(programs []string) error {
	if len(programs) == 0 {
		return nil
	}
	for _, path := range append(strings.Fields("/lib /lib64 /usr/lib /usr/lib64 /usr/local/lib"), programs...) {
		if info, err := os.Lstat(path); err != nil || info.Mode().Type() == fs.ModeSymlink {
			continue
		}
		if err := unix.Mount(path, path, "", unix.MS_BIND|unix.MS_REC, ""); err != nil {
			return fmt.Errorf("mount %q: %w", path, err)
		}
		if err := namespace.SetFlags(path, 0, unix.MountAttr{Attr_clr: unix.MOUNT_ATTR_NOEXEC}); err != nil {
			return err
		}
	}
	return nil
}

func onTerminal(fd int) bool {
	_, err := unix.IoctlGetTermios(fd, unix.TCGETS)
	return err == nil
}
