package outfile

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/scope"
)

// lastLink says what is done with a link under a path's last name.
type lastLink bool

const (
	followLast lastLink = true // if no task can have made it
	keepLast   lastLink = false
)

// walk goes down a path by handles.
type walk struct {
	tasks   Tasks
	folder  *os.File // its name has no links in it
	steered bool     // a task can write this folder, or could have moved another into its place
	pending []string
	links   int
}

// locate finds where an absolute path leads, through no link that a task can have made.
func (t Tasks) locate(path string, last lastLink) (*place, error) {
	w := &walk{tasks: t}
	err := w.restart(path)
	for err == nil {
		var p *place
		p, err = w.step(last)
		if p != nil {
			return p, nil
		}
	}
	w.folder.Close()
	return nil, err
}

// restart goes on from the top, along a path and then the names that were pending.
func (w *walk) restart(path string) error {
	top, err := os.OpenFile("/", unix.O_PATH|unix.O_DIRECTORY, 0)
	w.folder.Close()
	w.folder, w.steered = top, false
	w.pending = append(strings.FieldsFunc(path, func(r rune) bool { return r == '/' }), w.pending...)
	return err
}

// step takes one name, and returns a place if that was the last.
func (w *walk) step(last lastLink) (*place, error) {
	if len(w.pending) == 0 {
		return nil, unix.EISDIR
	}
	p := &place{folder: w.folder, name: w.pending[0]}
	w.pending = w.pending[1:]
	if p.name == ".." {
		return nil, w.restart(filepath.Dir(w.folder.Name()))
	}
	p.writable = w.tasks.write(w.folder.Name())
	p.exposed = w.steered || p.writable || w.tasks.shareRoot(w.folder.Name())
	if err := p.look(); err != nil {
		return nil, err
	}
	final := len(w.pending) == 0
	if !p.is(unix.S_IFLNK) && !final {
		return nil, w.enter(p)
	}
	if !p.is(unix.S_IFLNK) || final && last == keepLast {
		return p, nil
	}
	target, err := p.target()
	if err != nil {
		return nil, err
	}
	trusted := !p.exposed || w.tasks.recorded(p.path(), target)
	switch {
	case final && (!trusted || !w.tasks.enrolled()):
		return p, nil
	case pattern.Within("/proc", p.path()): // its text need not say where it leads
		return nil, fmt.Errorf("%s is a link of the kernel's, which is not followed", p.path())
	case !trusted:
		return nil, fmt.Errorf("%s is a link that a task may have made", p.path())
	}
	return nil, w.follow(target)
}

func (w *walk) follow(target string) error {
	w.links++
	if w.links > scope.MostLinks {
		return unix.ELOOP
	}
	if !filepath.IsAbs(target) {
		target = w.folder.Name() + "/" + target
	}
	return w.restart(target)
}

func (w *walk) enter(p *place) error {
	fd, err := unix.Openat(int(w.folder.Fd()), p.name, unix.O_PATH|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return &os.PathError{Op: "open", Path: p.path(), Err: err}
	}
	var outer, inner unix.Stat_t
	err = errors.Join(unix.Fstat(int(w.folder.Fd()), &outer), unix.Fstat(fd, &inner))
	// In a sticky folder a task can rename only what is its own, or what it can write.
	pinned := outer.Mode&unix.S_ISVTX != 0 && !w.tasks.ownedApart(outer.Uid) && !w.tasks.ownedApart(inner.Uid)
	w.steered = w.steered || p.writable && !pinned
	w.folder.Close()
	w.folder = os.NewFile(uintptr(fd), p.path())
	return err
}
