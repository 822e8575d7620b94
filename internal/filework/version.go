package filework

import (
	"errors"
	"io/fs"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/patch"
	"github.com/scrub/scrub/internal/sys/tree"
)

// version is what one path held at one time. Only a file or a link is anything to a patch.
type version struct {
	mode uint32 // 0 for no entry
	size int64
	read func() ([]byte, error) // a file's content, or a link's target
}

func (v version) is(kind uint32) bool { return v.mode&unix.S_IFMT == kind }
func (v version) exists() bool        { return v.is(unix.S_IFREG) || v.is(unix.S_IFLNK) }

// weight is what it adds to a patch's files.
func (v version) weight() int64 {
	if !v.exists() {
		return 0
	}
	return v.size
}

func (v version) load() (patch.File, error) {
	if !v.exists() {
		return patch.File{}, nil
	}
	content, err := v.read()
	if errors.Is(err, fs.ErrNotExist) { // a process of the task has just removed it
		return patch.File{}, nil
	}
	if v.is(unix.S_IFLNK) {
		return patch.Link(string(content)), err
	}
	return patch.Regular(content, v.mode&0o100 != 0), err
}

// visitor is tree.Visit, or its like for another tree.
type visitor func(path string, visit func(*tree.Entry) error) error

// version reads the entry only when asked to, and without what it has grown by since.
func (visit visitor) version(path string) (v version, err error) {
	err = visit(path, func(e *tree.Entry) error {
		v.mode, v.size = e.Mode, e.Size
		return nil
	})
	if errors.Is(err, fs.ErrNotExist) {
		return version{}, nil
	}
	v.read = func() (content []byte, err error) {
		err = visit(path, func(e *tree.Entry) error {
			if e.Mode&unix.S_IFMT != v.mode&unix.S_IFMT {
				return tree.ErrChanged
			}
			e.Size = min(e.Size, v.size)
			content, err = contentOf(e)
			return err
		})
		return content, err
	}
	return v, err
}

func contentOf(e *tree.Entry) ([]byte, error) {
	if !e.IsLink() {
		return e.Content(e.Size)
	}
	target, err := e.Readlink()
	return []byte(target), err
}

var errPrivate = errors.New("it is another user's private file")

// isPrivate reports whether an entry must stay unread: a task can move what it cannot read.
func (r *runner) isPrivate(e *tree.Entry) bool {
	if !e.IsRegular() || r.e.User.Owns(e.UID) || e.Mode&0o004 != 0 {
		return false
	}
	f, err := e.Open()
	if err != nil {
		return true
	}
	defer f.Close()
	return !r.isScreened(f)
}

// present returns what a path holds now.
func (r *runner) present(path string) (version, error) {
	return visitor(func(path string, visit func(*tree.Entry) error) error {
		return tree.Visit(path, func(e *tree.Entry) error {
			if r.isPrivate(e) {
				return errPrivate
			}
			return visit(e)
		})
	}).version(path)
}
