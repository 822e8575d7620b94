package layer

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/sys/atomicfile"
	"github.com/scrub/scrub/internal/sys/mounts"
	"github.com/scrub/scrub/internal/sys/namespace"
	"github.com/scrub/scrub/internal/sys/step"
)

const (
	warmFile    = "warm.json"
	warmVersion = 1
)

// Warm is a task's own overlay on the layers of a saved version. Each folder at its top shows
// at a path of its own, on the machine or in a view.
type Warm struct {
	Version int          `json:"version"`
	Source  string       `json:"source"` // its name in the mount table
	Lower   []string     `json:"lower"`  // the uppermost first
	Upper   string       `json:"upper"`
	Work    string       `json:"work"`
	Folders []WarmFolder `json:"folders"`
	Owner   Owner        `json:"owner"`
}

// WarmFolder is one of those.
type WarmFolder struct {
	Name string `json:"name"`
	Path string `json:"path"`
}

// Owner is whose the folders are that are made on the way to a warm one.
type Owner struct {
	UID uint32 `json:"uid"`
	GID uint32 `json:"gid"`
}

// MakeWay opens the folder at a path below root, following no link, and returns the paths that it had to make.
func (o Owner) MakeWay(root, path string) (_ *os.File, made []string, err error) {
	const handle = unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC
	fd, err := unix.Open(root, handle, 0)
	at := "/"
	for name := range strings.SplitSeq(strings.TrimPrefix(path, "/"), "/") {
		if err != nil {
			break
		}
		parent := fd
		at = filepath.Join(at, name)
		isNew := unix.Mkdirat(parent, name, 0o755) == nil // the next call says why not
		fd, err = unix.Openat(parent, name, handle|unix.O_NOFOLLOW, 0)
		unix.Close(parent)
		if err == nil && isNew {
			made = append(made, at)
			_ = unix.Fchownat(fd, "", int(o.UID), int(o.GID), unix.AT_EMPTY_PATH) // it fails only for the maker's own
		}
	}
	if err != nil {
		return nil, made, &fs.PathError{Op: "make the folder", Path: at, Err: err}
	}
	return os.NewFile(uintptr(fd), path), made, nil
}

// pieces mounts the overlay in a namespace of scrub's own, and returns so many copies of each folder.
func (w *Warm) pieces(copies int) (all [][]piece, err error) {
	if !isMountPoint(w.Upper) { // see Hold
		if err := w.overlay(); err != nil {
			return nil, fmt.Errorf("mount the warm folders: %w", err)
		}
	}
	all = make([][]piece, copies)
	for _, f := range w.Folders {
		for i := 0; i < copies && err == nil; i++ {
			var tree *os.File
			tree, err = clone(filepath.Join(w.Upper, f.Name), 0)
			all[i] = append(all[i], piece{path: f.Path, tree: tree})
		}
	}
	return all, errors.Join(err, unix.Unmount(w.Upper, unix.MNT_DETACH))
}

// overlay mounts it over its own upper folder. With metacopy, a tool that marks its entries as
// used does not copy them.
func (w *Warm) overlay() error {
	var handles []string
	for _, path := range append([]string{w.Upper, w.Work}, w.Lower...) {
		handle, err := openExactly(path, unix.O_DIRECTORY)
		if err != nil {
			return err
		}
		defer handle.Close()
		handles = append(handles, handlePath(handle))
	}
	if err := os.RemoveAll(filepath.Join(w.Work, "work/incompat")); err != nil { // the last mount's mark of being volatile
		return err
	}
	options := "redirect_dir=on,metacopy=on"
	if InUserNamespace() {
		options = "userxattr,metacopy=off"
	}
	options = fmt.Sprintf("upperdir=%s,workdir=%s,lowerdir=%s,volatile,index=off,%s", handles[0], handles[1], strings.Join(handles[2:], ":"), options)
	return mountOverlay(w.Source, w.Upper, unix.MS_NOSUID|unix.MS_NODEV, options)
}

// mountOverlay waits for the kernel, which may let go of the last mount a moment after its processes have ended.
func mountOverlay(source, target string, flags uintptr, options string) error {
	for deadline := time.Now().Add(5 * time.Second); ; time.Sleep(10 * time.Millisecond) {
		err := unix.Mount(source, target, "overlay", flags, options)
		if !errors.Is(err, unix.EBUSY) || time.Now().After(deadline) {
			return err
		}
	}
}

// show mounts the pieces below root, and returns the paths that it had to make.
func (w *Warm) show(root string, pieces []piece) (made []string, err error) {
	for _, c := range pieces {
		point, more, failure := w.Owner.MakeWay(root, c.path)
		made = append(made, more...)
		if failure == nil {
			failure = c.moveTo(point)
			point.Close()
		}
		err = errors.Join(err, failure)
	}
	return made, err
}

func (w *Warm) piecesAside(copies int) (all [][]piece, err error) {
	err = step.Do(func() error {
		return namespace.Aside(func() (err error) {
			all, err = w.pieces(copies)
			return err
		})
	})
	return all, err
}

func closePieces(all ...[]piece) {
	for _, c := range slices.Concat(all...) {
		c.tree.Close()
	}
}

// Mount shows the folders on the machine, and returns the paths that it had to make.
func (w *Warm) Mount() (made []string, err error) {
	all, err := w.piecesAside(1)
	defer closePieces(all...)
	if err != nil {
		return nil, err
	}
	return w.show("/", all[0])
}

// Unmount takes them off the machine, wherever they have been moved.
func (w *Warm) Unmount() error {
	table, err := mounts.All()
	for _, m := range slices.Backward(table) {
		if w.is(m) {
			err = errors.Join(err, step.Do(func() error { return unix.Unmount(m.Mountpoint, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW) }))
		}
	}
	return err
}

func (w *Warm) is(m *mounts.Mount) bool {
	return w != nil && m.FSType == "overlay" && m.Source == w.Source
}

// Paths returns where the folders show. A nil Warm has none.
func (w *Warm) Paths() (paths []string) {
	if w == nil {
		return nil
	}
	for _, f := range w.Folders {
		paths = append(paths, f.Path)
	}
	return paths
}

// LeadsTo reports whether a path is that of a warm folder, or lies above one.
func (w *Warm) LeadsTo(path string) bool {
	return slices.ContainsFunc(w.Paths(), func(folder string) bool { return pattern.Within(path, folder) })
}

// AddWarm has every later mount of the view show the folders. If the view is mounted already,
// inside is a process that has it, and they show there at once.
func (p *Plan) AddWarm(w *Warm, inside int) error {
	if inside != 0 {
		if err := p.showWarmNow(w, inside); err != nil {
			return err
		}
	}
	w.Version, p.Warm = warmVersion, w
	text, err := json.Marshal(w)
	if err != nil {
		return err
	}
	return atomicfile.WriteNoSync(filepath.Join(p.Folder, warmFile), 0o600, text)
}

func (p *Plan) showWarmNow(w *Warm, inside int) error {
	all, err := w.piecesAside(2)
	defer closePieces(all...)
	if err == nil && p.isPinned() {
		_, err = w.show(p.Pinned(), all[1])
	}
	if err != nil {
		return err
	}
	return namespace.AmongMountsOf(inside, func() error {
		_, err := w.show("/", all[0])
		return err
	})
}

// loadWarm passes over a file that a crash has damaged, since the view is whole without it.
func (p *Plan) loadWarm() {
	var w Warm
	text, err := os.ReadFile(filepath.Join(p.Folder, warmFile))
	if err == nil && json.Unmarshal(text, &w) == nil && w.Version == warmVersion {
		p.Warm = &w
	}
}

// warmPieces returns the folders for one mount of the view. One that is pinned has them already.
func (p *Plan) warmPieces(pinned bool) ([]piece, error) {
	if p.Warm == nil {
		return nil, nil
	}
	if !pinned {
		all, err := p.Warm.pieces(1)
		if err != nil {
			return nil, err
		}
		return all[0], nil
	}
	var pieces []piece
	for _, path := range p.Warm.Paths() {
		tree, err := cloneExactly(filepath.Join(p.Pinned(), path), 0)
		if err == nil { // or else the task has moved it, for good
			pieces = append(pieces, piece{path: path, tree: tree})
		}
	}
	return pieces, nil
}
