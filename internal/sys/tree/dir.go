package tree

import (
	"bytes"
	"encoding/binary"
	"errors"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// Errors for what is never entered or altered.
var (
	ErrMounted = errors.New("something is mounted here")
	ErrChanged = errors.New("it changed while scrub was looking at it")
	ErrTooDeep = errors.New("folders are nested more than 1024 deep")
)

// dir is an open folder.
type dir struct {
	fd     int
	path   string // for reports only; never handed to the kernel
	stat   Stat
	parent *dir
	depth  int
	// outside marks the folder that holds a root: its entries may be on other
	// mounts, and it is never unlocked.
	outside bool

	refs  atomic.Int32
	after func() // runs once the folder and all below it are done, while it is still open
}

func (d *dir) join(name string) string {
	switch {
	case name == ".":
		return d.path
	case d.path == "/":
		return "/" + name
	}
	return d.path + "/" + name
}

func (d *dir) close() { unix.Close(d.fd) }

// procPath names an entry for the calls that take no handle.
func procPath(fd int, name string) string {
	if name == "" {
		return "/proc/self/fd/" + strconv.Itoa(fd)
	}
	return "/proc/self/fd/" + strconv.Itoa(fd) + "/" + name
}

// look describes an entry, unless it is a mount point.
func (d *dir) look(name string) (Stat, error) {
	s, err := statAt(d.fd, name)
	if err == nil && s.Mount != d.stat.Mount && !d.outside {
		return s, ErrMounted
	}
	return s, err
}

// openEntry opens an entry, and describes what it has really opened.
func (d *dir) openEntry(name string, flags int) (int, Stat, error) {
	fd, err := openAt(d.fd, name, flags)
	if err != nil {
		return -1, Stat{}, err
	}
	s, err := statAt(fd, "")
	if err == nil && s.Mount != d.stat.Mount && !d.outside {
		err = ErrMounted
	}
	if err != nil {
		unix.Close(fd)
		return -1, s, err
	}
	return fd, s, nil
}

func (d *dir) openRegular(name string, flags int) (int, Stat, error) {
	fd, s, err := d.openEntry(name, flags)
	if err == nil && !s.IsRegular() {
		unix.Close(fd)
		return -1, s, ErrChanged
	}
	return fd, s, err
}

func (d *dir) openDir(name string, flags int) (*dir, error) {
	fd, s, err := d.openEntry(name, flags|unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	return &dir{fd: fd, path: d.join(name), stat: s, parent: d, depth: d.depth + 1}, nil
}

func (d *dir) readlink(name string) (string, error) {
	buf := make([]byte, unix.PathMax)
	n, err := unix.Readlinkat(d.fd, name, buf)
	return string(buf[:max(n, 0)]), err
}

var buffers = sync.Pool{New: func() any { return new([blockSize]byte) }}

// names lists a freshly opened folder whole, in order. Nothing is deleted
// until the listing has ended, since that can make the kernel skip entries.
func (d *dir) names() ([]string, error) { return d.namesOf(func(uint8) bool { return true }) }

// folderNames is names without those that the listing shows to be no folders.
func (d *dir) folderNames() ([]string, error) {
	return d.namesOf(func(kind uint8) bool { return kind == unix.DT_DIR || kind == unix.DT_UNKNOWN })
}

func (d *dir) namesOf(wanted func(kind uint8) bool) (names []string, err error) {
	buf := buffers.Get().(*[blockSize]byte)
	defer buffers.Put(buf)
	for {
		n, err := unix.Getdents(d.fd, buf[:])
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if err != nil || n == 0 {
			slices.Sort(names)
			return slices.Compact(names), err
		}
		for rest := buf[:n]; len(rest) > 0; rest = rest[binary.NativeEndian.Uint16(rest[16:]):] {
			if !wanted(rest[18]) {
				continue
			}
			if name := string(rest[19 : 19+bytes.IndexByte(rest[19:], 0)]); name != "." && name != ".." {
				names = append(names, name)
			}
		}
	}
}

// above opens the folder that holds an absolute path, following no link, and
// returns the path's last name.
func above(abs string) (*dir, string, error) { return aboveIn("", abs) }

func aboveIn(root, abs string) (*dir, string, error) {
	fd, err := openAt(unix.AT_FDCWD, root+"/", unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return nil, "", err
	}
	d := &dir{fd: fd, path: "/", outside: true}
	if abs == "/" {
		return d, ".", nil
	}
	names := strings.Split(abs[1:], "/")
	d, err = d.follow(names[:len(names)-1], true)
	return d, names[len(names)-1], err
}

// follow walks down the names and closes d. The result has no parent.
func (d *dir) follow(names []string, outside bool) (*dir, error) {
	for _, name := range names {
		next, err := d.openDir(name, unix.O_PATH)
		d.close()
		if err != nil {
			return nil, err
		}
		d, next.parent, next.depth, next.outside = next, nil, 0, outside
	}
	return d, nil
}

// reach opens the folder that holds abs, which is root or lies below it on the
// same mount, and returns abs's last name.
func reach(root, abs string) (*dir, string, error) {
	d, name, err := above(root)
	if err != nil || abs == root {
		return d, name, err
	}
	names := append([]string{name}, strings.Split(strings.TrimPrefix(abs[len(root):], "/"), "/")...)
	d, err = d.follow(names[:len(names)-1], false)
	return d, names[len(names)-1], err
}

// OpenFile opens a regular file for reading. No name in its absolute path may
// be a link.
func OpenFile(abs string) (*os.File, error) { return OpenFileIn("", abs) }

// OpenFileIn is OpenFile below another root folder, such as a process's.
func OpenFileIn(root, abs string) (*os.File, error) {
	d, name, err := aboveIn(root, path.Clean("/"+abs))
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: abs, Err: err}
	}
	defer d.close()
	s, err := d.look(name)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: abs, Err: err}
	}
	return (&Entry{Stat: s, Name: name, dir: d}).Open()
}

// absent reports whether err says that a path leads nowhere without a link.
func absent(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP)
}
