package warm

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/saved"
)

// A stack is the same folder in each of some layers, the uppermost first. A saved layer holds
// only folders, files, links and whiteouts, so any overlay can lie on it, and it can be read
// without one.
type stack []string

func stackOf(store saved.Store, parts []saved.Part) (s stack) {
	for _, p := range parts {
		s = append(s, store.Path(p))
	}
	return s
}

// entry is what a stack has at a name. For none, it is zero.
type entry struct {
	unix.Stat_t
	path   string
	inside stack // of a folder
	opaque bool  // the folder lies on something else, so no lower layer shows in it
}

func (e entry) kind() uint32     { return e.Mode & unix.S_IFMT }
func (e entry) isFolder() bool   { return e.kind() == unix.S_IFDIR }
func (e entry) isFile() bool     { return e.kind() == unix.S_IFREG }
func (e entry) isWhiteout() bool { return e.kind() == unix.S_IFCHR && e.Rdev == 0 }
func (e entry) exists() bool     { return e.Mode != 0 && !e.isWhiteout() }

func (e entry) is(other entry) bool { return e.exists() && e.Dev == other.Dev && e.Ino == other.Ino }

// hasRightsOf leaves out the set-id bits, which are never saved.
func (e entry) hasRightsOf(other entry) bool {
	return (e.Mode^other.Mode)&^setID == 0 && e.Uid == other.Uid && e.Gid == other.Gid
}

const setID = unix.S_ISUID | unix.S_ISGID

func (s stack) look(name string) (top entry, err error) {
	for _, folder := range s {
		e := entry{path: folder + "/" + name}
		switch err := unix.Lstat(e.path, &e.Stat_t); {
		case errors.Is(err, unix.ENOENT):
			continue
		case err != nil:
			return entry{}, &fs.PathError{Op: "look at", Path: e.path, Err: err}
		case top.Mode == 0:
			top = e
		}
		if !e.isFolder() {
			top.opaque = true
			break
		}
		top.inside = append(top.inside, e.path)
	}
	return top, nil
}

// find looks up a path from the stack's top. It follows no link, and never leads out.
func (s stack) find(path string) (e entry, err error) {
	for name := range strings.SplitSeq(filepath.Clean("/" + path)[1:], "/") {
		e, err = s.look(name)
		if err != nil {
			return entry{}, err
		}
		s = e.inside
	}
	return e, nil
}

// names lists every name that any layer has, whiteouts too, in order.
func (s stack) names() (all []string, err error) {
	for _, path := range s {
		folder, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
		if err != nil {
			return nil, err
		}
		names, err := folder.Readdirnames(-1)
		folder.Close()
		if err != nil {
			return nil, err
		}
		all = append(all, names...)
	}
	slices.Sort(all)
	return slices.Compact(all), nil
}

// marks are what the kernel has noted on an entry of an upper folder.
type marks struct {
	any      bool // it has attributes, its own or the kernel's
	opaque   bool
	metacopy bool   // the file's content is still in a lower layer
	redirect string // where in the lower layers that is, or the folder's entries
}

func marksOf(path string) (m marks) {
	list := make([]byte, 1024)
	n, err := unix.Llistxattr(path, list)
	if errors.Is(err, unix.ERANGE) {
		list = make([]byte, 64<<10) // the most that the kernel allows
		n, _ = unix.Llistxattr(path, list)
	}
	for name := range strings.SplitSeq(string(list[:max(n, 0)]), "\x00") {
		m.any = m.any || name != "" && name != "security.selinux"
		switch name {
		case "trusted.overlay.opaque", "user.overlay.opaque":
			m.opaque = true
		case "trusted.overlay.metacopy":
			m.metacopy = true
		case "trusted.overlay.redirect":
			value := make([]byte, unix.PathMax)
			n, _ := unix.Lgetxattr(path, name, value) // without it, nothing is found there
			m.redirect = string(value[:max(n, 0)])
		}
	}
	return m
}
