package warm

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/atomicfile"
	"github.com/scrub/scrub/internal/sys/step"
	"github.com/scrub/scrub/internal/sys/tree"
)

// Where nothing can be mounted, the version is copied into the folders, and what has changed is
// copied back into the upper folder, beside links to what has not.

const (
	// stampsFile is there from when the folders are filled until they are first read back.
	stampsFile = "stamps"
	// takenFile says that the upper folder holds all of them.
	takenFile = "taken"
)

// stamps has each file's, by its name in a layer.
type stamps struct {
	Version int
	Files   map[string]tree.Stamp
}

// Fill copies the version into the folders below root. After an error, Withdraw takes back what it has made.
func (c *Copy) Fill(ctx context.Context, root string) error {
	c.Copied = true
	f := &filler{ctx: ctx, stamps: stamps{state.RecordVersion, map[string]tree.Stamp{}}}
	err := c.write()
	for i := 0; i < len(c.Overlay.Folders) && err == nil; i++ {
		err = c.fillFolder(f, root, c.Overlay.Folders[i].Name, c.Overlay.Folders[i].Path)
	}
	if err := errors.Join(err, c.write()); err != nil || c.Barred != "" {
		return err
	}
	for filled := time.Now(); !tree.Now().After(filled); { // so that any later change has a later ctime
		time.Sleep(time.Millisecond)
	}
	return atomicfile.Fill(c.work.Path(stampsFile), state.FileMode, func(w io.Writer) error { return gob.NewEncoder(w).Encode(f.stamps) })
}

func (c *Copy) fillFolder(f *filler, root, name, path string) error {
	folder, made, err := c.Overlay.Owner.MakeWay(root, path)
	c.Made = append(c.Made, made...)
	if err != nil {
		return err
	}
	defer folder.Close()
	was, err := c.base().look(name)
	if err != nil {
		return err
	}
	return step.Do(func() error { return f.folder(int(folder.Fd()), "/"+name, was.inside) })
}

// filler writes through handles, and gives a folder to the task only once that is full.
type filler struct {
	ctx context.Context
	stamps
}

func (f *filler) folder(to int, name string, from stack) error {
	names, err := from.names()
	for i := 0; i < len(names) && err == nil; i++ {
		var e entry
		e, err = from.look(names[i])
		if err == nil && e.exists() {
			err = errors.Join(f.ctx.Err(), f.entry(to, name, names[i], e))
		}
	}
	return err
}

func (f *filler) entry(parent int, folder, name string, e entry) error {
	fd, err := f.create(parent, folder, name, e)
	if fd >= 0 {
		defer unix.Close(fd)
		err = errors.Join(err, unix.Fchmod(fd, e.Mode&0o7777))
	}
	if err == nil {
		err = unix.UtimesNanoAt(parent, name, []unix.Timespec{e.Atim, e.Mtim}, unix.AT_SYMLINK_NOFOLLOW)
	}
	if err == nil && os.Geteuid() == 0 {
		err = unix.Fchownat(parent, name, int(e.Uid), int(e.Gid), unix.AT_SYMLINK_NOFOLLOW)
	}
	var made unix.Stat_t
	if err == nil && e.isFile() {
		err = unix.Fstat(fd, &made)
		f.Files[folder+"/"+name] = tree.Stamp{Ino: made.Ino, Ctime: made.Ctim.Nano()}
	}
	return err
}

// create returns the handle of a file or a folder, and otherwise -1.
func (f *filler) create(parent int, folder, name string, e entry) (fd int, err error) {
	switch {
	case e.isFile():
		fd, err = unix.Openat(parent, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
		if err != nil {
			return -1, fmt.Errorf("make a file: %w", err)
		}
		return fd, pour(fd, e)
	case e.isFolder():
		if err := unix.Mkdirat(parent, name, 0o700); err != nil {
			return -1, fmt.Errorf("make a folder: %w", err)
		}
		fd, err = unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
		if err != nil {
			return -1, err
		}
		return fd, f.folder(fd, folder+"/"+name, e.inside)
	}
	target, err := os.Readlink(e.path)
	if err != nil {
		return -1, err
	}
	return -1, unix.Symlinkat(target, parent, name)
}

func pour(fd int, from entry) error {
	content, err := os.Open(from.path)
	if err != nil {
		return err
	}
	defer content.Close()
	twin, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return err
	}
	to := os.NewFile(uintptr(twin), "the copy")
	_, err = io.Copy(to, content)
	return errors.Join(err, to.Close())
}

// takeBack reads the folders only once, since a crash may leave them half deleted.
func (c *Copy) takeBack(ctx context.Context, from Place, keep bool) {
	filled, err := c.takeStamps()
	if err == nil && keep {
		err = c.gather(ctx, from, filled)
	}
	if err == nil && keep {
		_ = c.e.Store.WithReserve(func() error { return os.WriteFile(c.work.Path(takenFile), nil, state.FileMode) }) // Save says that it is missing
	}
	for _, path := range c.Paths() {
		entries, _ := os.ReadDir(from.Path(path) + "/") // the wipe meets whatever stays
		for _, entry := range entries {
			_ = tree.Remove(ctx, from.May, from.Path(path)+"/"+entry.Name())
		}
	}
}

func (c *Copy) takeStamps() (filled stamps, err error) {
	f, err := state.OpenRecord(c.work.Path(stampsFile), os.O_RDONLY)
	if err != nil {
		return filled, err
	}
	defer f.Close()
	return filled, errors.Join(step.Do(func() error { return os.Remove(f.Name()) }), gob.NewDecoder(f).Decode(&filled))
}

func (c *Copy) gather(ctx context.Context, from Place, filled stamps) error {
	g := &gatherer{Copy: c, stamps: filled, room: c.e.Saved().Cap()}
	for _, f := range c.Overlay.Folders {
		top := from.Path(f.Path)
		visit := func(e *tree.Entry) bool { return g.entry("/"+f.Name+e.Path()[len(top):], e) }
		if err := tree.Walk(ctx, top, visit, func(string, error) {}); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	for _, e := range g.folders {
		g.fail(setAttributes(e.path, e))
	}
	return g.err
}

// gatherer fills the upper folder, from several goroutines.
type gatherer struct {
	*Copy
	stamps

	mu      sync.Mutex
	room    int64
	folders []entry // whose attributes are yet to be set
	err     error
}

func (g *gatherer) fail(err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.err == nil {
		g.err = err
	}
}

func (g *gatherer) entry(name string, e *tree.Entry) (descend bool) {
	when := unix.NsecToTimespec(e.Mtime.Sec*int64(time.Second) + int64(e.Mtime.Nsec))
	like := entry{path: g.Overlay.Upper + name, Stat_t: unix.Stat_t{Mode: e.Mode, Uid: e.UID, Gid: e.GID, Atim: when, Mtim: when}}
	switch {
	case len(name) > longestName, isTop(name) && !e.IsDir():
	case e.IsDir():
		g.fail(os.MkdirAll(like.path, 0o700))
		g.mu.Lock()
		defer g.mu.Unlock()
		g.folders = append(g.folders, like)
		return true
	case e.IsLink():
		target, err := e.Readlink()
		g.fail(errors.Join(err, os.Symlink(target, like.path), setAttributes(like.path, like)))
	case e.IsRegular():
		g.fail(g.file(name, e, like))
	}
	return false
}

func (g *gatherer) file(name string, e *tree.Entry, like entry) error {
	if g.Files[name] == (tree.Stamp{Ino: e.Ino, Ctime: e.Ctime}) {
		was, err := g.base().find(name)
		if err != nil {
			return err
		}
		return link(like.path, was)
	}
	if !g.spend(e.Size) {
		return errTooLarge
	}
	content, err := e.Open()
	if errors.Is(err, fs.ErrPermission) {
		return nil
	} else if err != nil {
		return err
	}
	defer content.Close()
	return writeFile(like.path, io.LimitReader(content, e.Size), like)
}

func (g *gatherer) spend(bytes int64) (enough bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.room -= bytes
	return g.room >= 0
}
