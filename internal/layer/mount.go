package layer

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/sys/namespace"
	"github.com/scrub/scrub/internal/sys/tree"
)

// View is a plan that is mounted.
type View struct {
	Layers []tree.Layer
	// Lesser has the paths of the layers in which the kernel was asked to track hard links, and does not.
	Lesser []string

	// Cold says why the task has not all of its warm folders.
	Cold   error
	pinned bool // its overlays are those that Pin has mounted
	held   bool // or those that Hold has
}

// piece is a detached mount, with the path that it is for.
type piece struct {
	path string
	tree *os.File
	kept bool // see Window
}

// Mount turns this process's mount namespace, which must be a new one, into a task's view.
func (p *Plan) Mount() (*View, error) {
	if _, err := p.awaitLastMount(p.isPinned() || p.isHeld()); err != nil {
		return nil, err
	}
	return p.mount(true, nil)
}

// MountForScrub is Mount for scrub's own work on a view. It leaves the machine
// writable, and shows scrub's folders as they really are. Unless it is to work beside the task's
// commands, it waits until they have all gone.
func (p *Plan) MountForScrub(beside bool, own ...string) (*View, error) {
	if _, err := p.awaitLastMount(beside); err != nil {
		return nil, err
	}
	return p.mount(false, own)
}

func (p *Plan) mount(seal bool, own []string) (*View, error) {
	defer unix.Umask(unix.Umask(0))
	if err := namespace.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return nil, err
	}
	folder, err := clone(p.Folder, 0) // it stays writable
	if err != nil {
		return nil, err
	}
	defer folder.Close()
	v := &View{pinned: p.isPinned(), held: p.isHeld()}
	if !v.pinned && !v.held { // an upper folder must not change under its overlay
		p.dropStaleLinks()
	}
	pieces, err := p.windows(own)
	if err != nil {
		return nil, err
	}
	warm, cold := p.warmPieces(v.pinned)
	defer closePieces(warm)
	for i, l := range p.Layers {
		err := p.mountLayer(i, v)
		if err == nil && !seal && p.Base[l.Path] != nil { // scrub compares with what the task began with
			v.Layers[i].Lower, err = p.beginning(i, v.Layers[i].Lower)
		}
		if err != nil {
			return nil, fault.New(p.cure(i), "cannot lay a view over %s: %w", l.Path, err)
		}
		if p.lostIndex(i) {
			v.Lesser = append(v.Lesser, l.Path)
		}
		v.Layers[i].Screened = p.Reader != nil
		pieces = slices.Insert(pieces, i, piece{path: l.Path, tree: v.Layers[i].Merged})
	}
	slices.SortStableFunc(pieces, func(a, b piece) int { return strings.Compare(a.path, b.path) })
	switch {
	case pieces[0].path == "/":
		err, pieces = p.becomeRoot(pieces[0].tree), pieces[1:]
	case seal:
		err = namespace.SetFlags("/", unix.AT_RECURSIVE, unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})
	}
	for i := 0; i < len(pieces) && err == nil; i++ {
		err = pieces[i].attach()
	}
	if err != nil {
		return nil, err
	}
	_, unshown := p.Warm.show("/", warm)
	v.Cold = errors.Join(cold, unshown)
	if err := unix.Unlinkat(int(folder.Fd()), unmountedFile, 0); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return v, nil
}

// ErrMounted means that an earlier command still has the view. Two overlays on one upper
// folder would corrupt it.
var ErrMounted = fault.New("wait for it to end", "a command is running in that task's view")

// Refusal words any failure to set a view up.
func Refusal(err error) error {
	cure := "run without --fresh"
	if first := fault.Cure(err); first != "" {
		cure = first + "; or " + cure
	}
	return fault.New(cure, "cannot give the task a view of its own: %w", err)
}

// awaitLastMount takes a lock that lasts as long as this process, and that only those share who
// have the same overlays. The task of a scrub that was killed takes a moment to end.
func (p *Plan) awaitLastMount(shared bool) (lock int, err error) {
	how := unix.LOCK_EX
	if shared {
		how = unix.LOCK_SH
	}
	lock, err = unix.Open(filepath.Join(p.Folder, planFile), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	for deadline := time.Now().Add(30 * time.Second); err == nil && unix.Flock(lock, how|unix.LOCK_NB) != nil; time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			return lock, ErrMounted
		}
	}
	return lock, err
}

func (p *Plan) windows(own []string) ([]piece, error) {
	windows := slices.Clone(p.Windows)
	for _, path := range own {
		if p.Around(path) != nil {
			windows = append(windows, Window{Path: path, Writable: true})
		}
	}
	output, err := clone(p.OutputFolder(), unix.AT_RECURSIVE)
	if err != nil {
		return nil, err
	}
	pieces := []piece{{path: p.Output, tree: output}}
	if p.has(socketFile) {
		socket, err := clone(filepath.Join(p.Folder, socketFile), 0)
		if err != nil {
			return nil, err
		}
		pieces = append(pieces, piece{path: p.Daemon, tree: socket})
	}
	for _, w := range windows {
		tree, err := w.clone()
		if errors.Is(err, fs.ErrPermission) || errors.Is(err, fs.ErrNotExist) || w.Kept && leadsNowhere(err) {
			continue
		}
		if err == nil && !w.Writable {
			err = unix.MountSetattr(int(tree.Fd()), "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})
		}
		if err != nil {
			return nil, err
		}
		pieces = append(pieces, piece{w.Path, tree, w.Kept})
	}
	return pieces, nil
}

// clone follows no link to a kept path, which is the task user's to replace.
func (w Window) clone() (*os.File, error) {
	if !w.Kept {
		return clone(w.Path, unix.AT_RECURSIVE)
	}
	return cloneExactly(w.Path, unix.AT_RECURSIVE)
}

func cloneExactly(path string, flags uint) (*os.File, error) {
	handle, err := openExactly(path, 0)
	if err != nil {
		return nil, err
	}
	defer handle.Close()
	return clone(handlePath(handle), flags)
}

func leadsNowhere(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP)
}

func clone(path string, flags uint) (*os.File, error) {
	fd, err := unix.OpenTree(unix.AT_FDCWD, path, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_NO_AUTOMOUNT|flags)
	if err != nil {
		return nil, &fs.PathError{Op: "copy the mount of", Path: path, Err: err}
	}
	return os.NewFile(uintptr(fd), path), nil
}

// openLayer returns the machine's folder as Lower, unless the layer is Empty.
func (p *Plan) openLayer(i int) (l tree.Layer, err error) {
	l.Path = p.Layers[i].Path
	l.Upper, err = openExactly(p.Upper(i), unix.O_DIRECTORY)
	if err != nil || p.Layers[i].Empty {
		return l, err
	}
	l.Lower, err = openExactly(l.Path, unix.O_DIRECTORY)
	if err != nil {
		l.Upper.Close()
	}
	return l, err
}

func (p *Plan) mountLayer(i int, v *View) (err error) {
	l := tree.Layer{Path: p.Layers[i].Path}
	if !p.isOverlay(p.Layers[i]) {
		l.Merged, err = clone(p.Upper(i), 0)
		v.Layers = append(v.Layers, l)
		return err
	}
	l, err = p.openLayer(i)
	if err != nil {
		return err
	}
	if v.pinned || v.held {
		from := p.part(i, "view")
		if v.pinned {
			from = filepath.Join(p.Pinned(), l.Path)
		}
		l.Merged, err = cloneExactly(from, 0)
		v.Layers = append(v.Layers, l)
		return err
	}
	if err := p.overlay(i, l); err != nil {
		return err
	}
	l.Merged, err = clone(p.part(i, "view"), 0)
	if err != nil {
		return err
	}
	v.Layers = append(v.Layers, l)
	return unix.Unmount(p.part(i, "view"), unix.MNT_DETACH)
}

// overlay mounts a layer aside. It is volatile, since otherwise its end would wait for
// the whole disk to be synced.
func (p *Plan) overlay(i int, l tree.Layer) error {
	work, err := openExactly(p.part(i, "work"), unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer work.Close()
	if err := os.RemoveAll(p.part(i, "work/work/incompat")); err != nil { // the last mount's mark of being volatile
		return err
	}
	var below unix.Statfs_t
	if err := unix.Fstatfs(int(cmp.Or(l.Lower, l.Upper).Fd()), &below); err != nil {
		return err
	}
	flags := uintptr(below.Flags & (unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC))
	folders := fmt.Sprintf(",upperdir=/proc/self/fd/%d,workdir=/proc/self/fd/%d,volatile,metacopy=off,", l.Upper.Fd(), work.Fd())
	options := "redirect_dir=on,index=on"
	if p.Reader != nil { // a screen has no file handles
		options = "redirect_dir=on,index=off,xino=off"
	}
	if InUserNamespace() {
		options = "userxattr,index=off"
	}
	over := p.overLowers
	if p.Reader != nil && l.Lower != nil {
		over = p.overScreen
	}
	return over(i, l.Lower, func(lowerdir string) error {
		return mountOverlay(p.source(), p.part(i, "view"), flags, lowerdir+folders+options)
	})
}

// lostIndex reports whether a mounted layer lacks the index that overlay asks for. Where a filesystem
// has no file handles, the kernel turns that off, and says so only in its log. It then makes no folder for it.
func (p *Plan) lostIndex(i int) bool {
	if p.Layers[i].Empty || p.Reader != nil || InUserNamespace() {
		return false
	}
	_, err := os.Lstat(p.part(i, "work/index"))
	return errors.Is(err, fs.ErrNotExist)
}

// InUserNamespace reports whether this process lacks the real root's ids.
func InUserNamespace() bool {
	ids, err := os.ReadFile("/proc/self/uid_map")
	return err == nil && !slices.Equal(strings.Fields(string(ids)), []string{"0", "0", "4294967295"})
}

// source is the name of the view's overlays in the mount table.
func (p *Plan) source() string { return "scrub-" + p.Name() }

func (p *Plan) cure(i int) string {
	var disk unix.Statfs_t
	switch {
	case unix.Statfs(p.Folder, &disk) == nil && disk.Type == unix.OVERLAYFS_SUPER_MAGIC:
		return "scrub's state folder is on an overlay itself, so put it on a volume"
	case InUserNamespace() && slices.ContainsFunc(p.MountPoints(), func(path string) bool { return path != p.Layers[i].Path && pattern.Within(p.Layers[i].Path, path) }):
		return "in a user namespace a root may hold no mount from outside it, so run scrub as the real root"
	}
	return "it needs Linux 5.12 with overlayfs, and a state folder on a local disk that is not full"
}

func (p *Plan) becomeRoot(root *os.File) error {
	aside := p.part(0, "view")
	if err := unix.MoveMount(int(root.Fd()), "", unix.AT_FDCWD, aside, unix.MOVE_MOUNT_F_EMPTY_PATH); err != nil {
		return fmt.Errorf("mount the view of /: %w", err)
	}
	if err := errors.Join(unix.Chdir(aside), unix.PivotRoot(".", ".")); err != nil {
		return fmt.Errorf("enter the view of /: %w", err)
	}
	return errors.Join(unix.Unmount(".", unix.MNT_DETACH), unix.Chdir("/"))
}

// openExactly follows no link, which an earlier command of the task may have left.
func openExactly(path string, flags uint64) (*os.File, error) {
	fd, err := unix.Openat2(unix.AT_FDCWD, path, &unix.OpenHow{Flags: flags | unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return os.NewFile(uintptr(fd), path), nil
}

func (c piece) attach() error {
	info, err := c.tree.Stat()
	if err != nil {
		return err
	}
	if c.kept && !isLike(c.path, info) {
		return nil
	}
	point, err := mountPoint(c.path, info.IsDir())
	if err == nil {
		defer point.Close()
		err = c.moveTo(point)
	}
	if err != nil {
		return fmt.Errorf("mount %s in the view: %w", c.path, err)
	}
	return nil
}

func (c piece) moveTo(point *os.File) error {
	return unix.MoveMount(int(c.tree.Fd()), "", int(point.Fd()), "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH)
}

// isLike reports whether a path leads, without a link, to the same type of file as another.
func isLike(path string, other fs.FileInfo) bool {
	handle, err := openExactly(path, 0)
	if err != nil {
		return false
	}
	defer handle.Close()
	info, err := handle.Stat()
	return err == nil && info.Mode().Type() == other.Mode().Type()
}

// mountPoint opens a path, and makes it where an empty layer lacks it.
func mountPoint(path string, folder bool) (*os.File, error) {
	point, err := openExactly(path, 0)
	if !errors.Is(err, fs.ErrNotExist) {
		return point, err
	}
	parent, err := mountPoint(filepath.Dir(path), true)
	if err != nil {
		return nil, err
	}
	defer parent.Close()
	if folder {
		err = unix.Mkdirat(int(parent.Fd()), filepath.Base(path), 0o755)
	} else {
		err = unix.Mknodat(int(parent.Fd()), filepath.Base(path), unix.S_IFREG|0o644, 0)
	}
	if err != nil {
		return nil, err
	}
	return openExactly(path, 0)
}
