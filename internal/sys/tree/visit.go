package tree

import (
	"bytes"
	"cmp"
	"io"
	"io/fs"
	"path"
	"time"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/pattern"
)

// Visit is Walk for one entry. The error is visit's, or fs.ErrNotExist if the path leads nowhere
// without a link.
func Visit(abs string, visit func(*Entry) error) error {
	d, name, err := above(path.Clean("/" + abs))
	if err != nil {
		return orNotExist(err)
	}
	return visitIn(d, name, visit)
}

// VisitLower is Visit for a path in the layer, as it was before the task.
func (l Layer) VisitLower(abs string, visit func(*Entry) error) error {
	if l.Lower == nil || !pattern.Within(l.Path, abs) {
		return fs.ErrNotExist
	}
	names := append([]string{"."}, pattern.Names(abs[len(l.Path):])...)
	d, err := dirOf(l.Lower, l.Path)
	if err == nil {
		d, err = d.follow(names[:len(names)-1], false)
	}
	if err != nil {
		return orNotExist(err)
	}
	return visitIn(d, names[len(names)-1], visit)
}

// visitIn closes d.
func visitIn(d *dir, name string, visit func(*Entry) error) error {
	defer d.close()
	began := time.Now()
	s, err := d.look(name)
	if err != nil {
		return orNotExist(err)
	}
	return visit(&Entry{s, name, d, began})
}

func orNotExist(err error) error {
	if absent(err) {
		return fs.ErrNotExist
	}
	return err
}

// Content reads a regular file, up to the entry's Size. The error is EISDIR for a folder, and EFBIG
// for more than limit bytes.
func (e *Entry) Content(limit int64) ([]byte, error) {
	switch {
	case e.IsDir():
		return nil, unix.EISDIR
	case e.Size > limit:
		return nil, unix.EFBIG
	}
	f, err := e.Open()
	if err != nil {
		return nil, err
	}
	defer f.Close()
	opened, err := statAt(int(f.Fd()), "")
	if err != nil || opened.UID != e.UID || opened.Mode != e.Mode { // the caller has judged by those
		return nil, cmp.Or(err, ErrChanged)
	}
	content := bytes.NewBuffer(make([]byte, 0, e.Size+bytes.MinRead))
	_, err = content.ReadFrom(io.LimitReader(f, e.Size))
	return content.Bytes(), err
}
