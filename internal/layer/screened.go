package layer

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/screen"
)

// A view in which a command may be root has a Reader. Each overlay then lies on stand-ins, and
// those on a screen of the machine's folder. That holds for scrub's own look at the view as well,
// or a task could have it fetch a folder that it has only renamed.

// A view has this file once a command has been another account than the task user.
const othersFile = "others"

// makeStandIns gives each overlay its own, which go with the view.
func (p *Plan) makeStandIns() error {
	if p.Reader == nil {
		return nil
	}
	var toState []string // scrub mounts its folder in the view
	for folder := filepath.Dir(p.Folder); folder != "/"; folder = filepath.Dir(folder) {
		toState = append(toState, folder)
	}
	for i := range p.Layers {
		if err := errors.Join(os.Mkdir(p.part(i, "screen"), 0o700), os.Mkdir(p.part(i, "stand-ins"), 0o700)); err != nil {
			return err
		}
	}
	for _, path := range p.Reader.StandIns(toState...) {
		i := p.overlaid(path)
		resolved, _ := filepath.EvalSymlinks(path) // one that has gone needs none
		if i < 0 || resolved != path || p.Layers[i].Path == path {
			continue
		}
		if err := p.makeStandIn(i, path); err != nil && !errors.Is(err, os.ErrNotExist) {
			return err
		}
	}
	return nil
}

func (p *Plan) standIn(layer int, path string) string {
	return filepath.Join(p.part(layer, "stand-ins"), path[len(p.Layers[layer].Path):])
}

func (p *Plan) makeStandIn(layer int, path string) error {
	var like unix.Stat_t
	if err := errors.Join(unix.Lstat(path, &like), p.makeWayTo(layer, filepath.Dir(path))); err != nil {
		return err
	}
	own, opaque := p.standIn(layer, path), "trusted.overlay.opaque"
	if InUserNamespace() {
		opaque = "user.overlay.opaque"
	}
	var err error
	if like.Mode&unix.S_IFMT == unix.S_IFDIR {
		err = errors.Join(os.Mkdir(own, 0o700), unix.Setxattr(own, opaque, []byte("y"), 0))
	} else {
		err = os.WriteFile(own, screen.Content(path), 0o600)
	}
	return errors.Join(err, os.Lchown(own, int(like.Uid), int(like.Gid)), unix.Chmod(own, like.Mode&0o1777))
}

// makeWayTo makes the folders down to one, each like the machine's, which it then stands for.
func (p *Plan) makeWayTo(layer int, folder string) error {
	own := p.standIn(layer, folder)
	if _, err := os.Lstat(own); err == nil {
		return nil
	}
	if err := p.makeWayTo(layer, filepath.Dir(folder)); err != nil {
		return err
	}
	if err := os.Mkdir(own, 0o700); err != nil {
		return err
	}
	return mirror(folder, own)
}

// overScreen is overLowers with the stand-ins and the screen in the place of the machine's folder.
func (p *Plan) overScreen(i int, machine *os.File, mount func(lowerdir string) error) error {
	folders := append(slices.Clone(p.Base[p.Layers[i].Path]), p.part(i, "stand-ins"))
	if at := p.part(i, "screen"); p.Reader.Enters(machine) {
		if err := p.Reader.Show(machine, at); err != nil {
			return err
		}
		defer screen.Withdraw(at)
		folders = append(folders, at)
	}
	var handles []string
	for _, path := range folders {
		handle, err := openExactly(path, unix.O_DIRECTORY)
		if err != nil {
			return err
		}
		defer handle.Close()
		handles = append(handles, handlePath(handle))
	}
	return mount("lowerdir=" + strings.Join(handles, ":"))
}

// Withholds reports whether a path that Below leads to is the machine's, and kept from the task by a screen.
func (p *Plan) Withholds(path string) bool {
	if p.Reader == nil {
		return false
	}
	for _, folders := range p.Base {
		if slices.ContainsFunc(folders, func(folder string) bool { return pattern.Within(folder, path) }) {
			return false
		}
	}
	return !p.Reader.Sees(path)
}

// Own returns the mounts of the view that hold no file of the machine's, or only through a screen.
func (p *Plan) Own() []string {
	return slices.DeleteFunc(p.Writable(), func(path string) bool {
		return slices.ContainsFunc(p.Windows, func(w Window) bool { return w.Path == path })
	})
}

// MarkOthers records that the layers may get files that the task user could not have made.
func (p *Plan) MarkOthers() error {
	return os.WriteFile(filepath.Join(p.Folder, othersFile), nil, 0o600)
}

// HadOthers reports whether MarkOthers has been called, for this view or for one that its snapshot was made of.
func (p *Plan) HadOthers() bool { return p.FromOthers || p.has(othersFile) }
