// Package strata turns what a task has written in an overlay's upper folder into a plain layer,
// which later tasks can stand on, and merges such layers. Warm folders and snapshots are both
// stacks of them.
package strata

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

// A Stack is the same folder in each of some layers, the uppermost first. A saved layer holds
// no mark of overlayfs's but whiteouts, so any overlay can lie on it, and it can be read without one.
type Stack []string

// Of returns the layers that some parts of a version are.
func Of(store saved.Store, parts []saved.Part) (s Stack) {
	for _, p := range parts {
		s = append(s, store.Path(p))
	}
	return s
}

// Entry is what a stack has at a name. For none, it is zero.
type Entry struct {
	unix.Stat_t
	Path   string
	Inside Stack // of a folder
	opaque bool  // the folder lies on something else, so no lower layer shows in it
}

func (e Entry) kind() uint32     { return e.Mode & unix.S_IFMT }
func (e Entry) isWhiteout() bool { return e.kind() == unix.S_IFCHR && e.Rdev == 0 }

// IsFolder reports whether it is one.
func (e Entry) IsFolder() bool { return e.kind() == unix.S_IFDIR }

// IsFile reports whether it is a regular file.
func (e Entry) IsFile() bool { return e.kind() == unix.S_IFREG }

// Exists reports whether an overlay would show it.
func (e Entry) Exists() bool { return e.Mode != 0 && !e.isWhiteout() }

func (e Entry) is(other Entry) bool { return e.Exists() && e.Dev == other.Dev && e.Ino == other.Ino }

// hasRightsOf leaves out the set-id bits, which only an exact layer has.
func (e Entry) hasRightsOf(other Entry) bool {
	return (e.Mode^other.Mode)&^setID == 0 && e.Uid == other.Uid && e.Gid == other.Gid
}

const setID = unix.S_ISUID | unix.S_ISGID

// Look returns the uppermost entry of a name.
func (s Stack) Look(name string) (top Entry, err error) {
	for _, folder := range s {
		e := Entry{Path: folder + "/" + name}
		switch err := unix.Lstat(e.Path, &e.Stat_t); {
		case errors.Is(err, unix.ENOENT):
			continue
		case err != nil:
			return Entry{}, &fs.PathError{Op: "look at", Path: e.Path, Err: err}
		case top.Mode == 0:
			top = e
		}
		if !e.IsFolder() {
			top.opaque = true
			break
		}
		top.Inside = append(top.Inside, e.Path)
	}
	return top, nil
}

// Find looks up a path from the stack's top. It follows no link, and never leads out.
func (s Stack) Find(path string) (e Entry, err error) {
	for name := range strings.SplitSeq(filepath.Clean("/" + path)[1:], "/") {
		e, err = s.Look(name)
		if err != nil {
			return Entry{}, err
		}
		s = e.Inside
	}
	return e, nil
}

// Names lists every name that any layer has, whiteouts too, in order.
func (s Stack) Names() (all []string, err error) {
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
