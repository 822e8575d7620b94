package tree

import (
	"context"
	"errors"
	"os"
	"path"
	"time"

	"golang.org/x/sys/unix"
)

// Entry is one name that Walk met. It is valid only during the visit.
type Entry struct {
	Stat
	Name  string
	dir   *dir
	began time.Time
}

// Path returns the entry's absolute path, which may be too long to open.
func (e *Entry) Path() string { return e.dir.join(e.Name) }

// Open opens a regular file for reading.
func (e *Entry) Open() (*os.File, error) {
	fd, err := -1, errors.New("not a regular file")
	if e.IsRegular() {
		fd, _, err = e.dir.openRegular(e.Name, unix.O_RDONLY)
	}
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: e.Path(), Err: err}
	}
	return os.NewFile(uintptr(fd), e.Path()), nil
}

// Readlink returns a link's target.
func (e *Entry) Readlink() (string, error) { return e.dir.readlink(e.Name) }

// Xattrs returns the entry's extended attributes.
func (e *Entry) Xattrs() ([]Xattr, error) { return xattrsOf(e.dir.fd, e.Name) }

// Stamp returns the entry's stamp, and whether meeting the same stamp later
// shows that the content is what f, the opened entry, holds now. With a nil f
// it only returns the stamp.
func (e *Entry) Stamp(f *os.File) (stamp Stamp, trusted bool) {
	return e.stamp(), f != nil && settled(e.Stat, e.began) && honest(int(f.Fd()), e.Stat)
}

// Allows reports whether the entry's mode and ACL give who all of the rights.
func (e *Entry) Allows(who Access, rights uint32) bool { return who.may(e.dir, e.Name, e.Stat, rights) }

// Walk visits an absolute path, in which no name but the last may be a link,
// and everything below it for which visit returns true. Both functions are
// called from several goroutines, but a folder before its entries. A mount
// point goes to fail, with ErrMounted; an entry that vanishes is passed over.
// The error is for the path itself, or ctx's.
func Walk(ctx context.Context, abs string, visit func(*Entry) (descend bool), fail func(path string, err error)) error {
	return walk{visit: visit, fail: fail}.from(ctx, abs)
}

// WalkFolders is Walk, but may leave out any entry below abs that is no folder.
func WalkFolders(ctx context.Context, abs string, visit func(*Entry) (descend bool), fail func(path string, err error)) error {
	return walk{visit: visit, fail: fail, onlyFolders: true}.from(ctx, abs)
}

func (w walk) from(ctx context.Context, abs string) error {
	d, name, err := above(path.Clean("/" + abs))
	if err != nil {
		return &os.PathError{Op: "open", Path: abs, Err: err}
	}
	s, err := d.look(name)
	if err != nil {
		d.close()
		return &os.PathError{Op: "open", Path: abs, Err: err}
	}
	w.pool = newPool(ctx)
	w.within(d, func() { w.entry(d, name, s) })
	return w.wait()
}

type walk struct {
	*pool
	visit func(*Entry) bool
	fail  func(string, error)

	onlyFolders bool
	listings    *Listings // nil to list every folder
	notable     func(*Entry) bool
}

func (w walk) entry(parent *dir, name string, s Stat) {
	if !w.visit(&Entry{s, name, parent, w.began}) || !s.IsDir() {
		return
	}
	names, known := w.listings.known(parent.join(name), s)
	if known && len(names) == 0 {
		return
	}
	d, err := parent.descend(name)
	if err != nil {
		w.report(parent.join(name), err)
		return
	}
	w.within(d, func() {
		if !known || d.stat.stamp() != s.stamp() {
			names = w.list(d)
		}
		w.each(d, len(names), func(i int) { w.name(d, names[i]) })
	})
}

func (w walk) list(d *dir) []string {
	list := d.names
	if w.onlyFolders {
		list = d.folderNames
	}
	names, err := list()
	w.report(d.path, err)
	if w.listings.learning() {
		w.listings.learnFolder(d, len(names), err == nil && settled(d.stat, w.began) && honest(d.fd, d.stat))
	}
	return names
}

func (w walk) name(d *dir, name string) {
	s, err := d.look(name)
	if w.listings.learning() && (err != nil || s.IsDir() || w.notable(&Entry{s, name, d, w.began})) {
		w.listings.learnName(d, name)
	}
	if err != nil {
		w.report(d.join(name), err)
	} else {
		w.entry(d, name, s)
	}
}

func (w walk) report(path string, err error) {
	if err != nil && !errors.Is(err, unix.ENOENT) {
		w.fail(path, err)
	}
}
