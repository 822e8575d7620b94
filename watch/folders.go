package watch

import (
	"encoding/binary"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/pattern"
)

const (
	maxFolders = 100_000
	maxMoves   = 4096
)

// folders turns the handles in fanotify's events into paths, as they were at
// the time of the event. It learns them from events where it can, since a
// folder may be gone, or elsewhere, by the time that it is asked for.
type folders struct {
	mounts   map[[8]byte][]int // open folders by filesystem, to open handles through
	known    map[handle]folder
	moves    []move
	foreseen map[handle]place // where a folder is until a queued event moves or deletes it
}

type folder struct {
	path  string // "" if it lies outside every mount that we have
	moves int    // how many moves path reflects
}

type move struct{ from, to string }

func newFolders() *folders {
	return &folders{mounts: map[[8]byte][]int{}, known: map[handle]folder{}, foreseen: map[handle]place{}}
}

// addMount takes over an open folder, and fails unless handles work through it.
func (f *folders) addMount(fd int) error {
	var fs unix.Statfs_t
	err := unix.Fstatfs(fd, &fs)
	var id [8]byte
	binary.NativeEndian.PutUint32(id[:], uint32(fs.Fsid.Val[0]))
	binary.NativeEndian.PutUint32(id[4:], uint32(fs.Fsid.Val[1]))
	f.mounts[id] = append(f.mounts[id], fd)
	if err != nil {
		return err
	}
	own, _, err := unix.NameToHandleAt(fd, "", unix.AT_EMPTY_PATH)
	if err != nil {
		return err
	}
	again, err := unix.OpenByHandleAt(fd, own, unix.O_PATH|unix.O_CLOEXEC)
	if err != nil {
		return err
	}
	return unix.Close(again)
}

func (f *folders) close() {
	for _, fds := range f.mounts {
		for _, fd := range fds {
			unix.Close(fd)
		}
	}
}

// foresee learns from an event that has been read, but not handled yet.
func (f *folders) foresee(n notice) {
	if _, ok := f.foreseen[n.target]; ok || n.mask&unix.FAN_ONDIR == 0 || n.target == "" {
		return
	}
	if n.mask&unix.FAN_RENAME != 0 {
		f.foreseen[n.target] = n.from
	} else if n.mask&unix.FAN_DELETE != 0 {
		f.foreseen[n.target] = n.at
	}
}

// follow learns from an event as it is handled.
func (f *folders) follow(n notice, from, path string) {
	if n.mask&unix.FAN_ONDIR == 0 || n.target == "" || n.mask&(unix.FAN_CREATE|unix.FAN_RENAME) == 0 {
		return
	}
	if from != "" {
		f.moves = append(f.moves, move{from, path})
	}
	f.remember(n.target, path)
}

func (f *folders) remember(h handle, path string) {
	f.known[handle(strings.Clone(string(h)))] = folder{path, len(f.moves)}
}

func (f *folders) endBatch() {
	clear(f.foreseen)
	if len(f.known) > maxFolders || len(f.moves) > maxMoves {
		clear(f.known)
		f.moves = nil
	}
}

// path returns "" for no place and for one out of sight. A path that is too
// long stops growing, so that a very deep tree costs little.
func (f *folders) path(p place) (path string, ok bool) {
	if p.folder == "" {
		return "", true
	}
	path, ok = f.locate(p.folder)
	if path == "" || p.name == "." || len(path) > unix.PathMax {
		return path, ok
	}
	return strings.TrimSuffix(path, "/") + "/" + p.name, true
}

func (f *folders) locate(h handle) (path string, ok bool) {
	if known, ok := f.known[h]; ok {
		if known.moves == len(f.moves) {
			return known.path, true
		}
		for _, m := range f.moves[known.moves:] {
			if known.path != "" && pattern.Within(m.from, known.path) {
				known.path = m.to + known.path[len(m.from):]
				if m.to == "" {
					known.path = ""
				}
			}
		}
		f.remember(h, known.path)
		return known.path, true
	}
	if p, foreseen := f.foreseen[h]; foreseen {
		delete(f.foreseen, h) // so that no chain of them can loop
		path, ok = f.path(p)
		if !ok {
			f.foreseen[h] = p
		}
	} else {
		path, ok = f.open(h)
	}
	if ok {
		f.remember(h, path)
	}
	return path, ok
}

// open asks the kernel where a folder is now.
func (f *folders) open(h handle) (path string, ok bool) {
	kind := int32(binary.NativeEndian.Uint32([]byte(h[12:handleHeader])))
	for _, mount := range f.mounts[[8]byte([]byte(h[:8]))] {
		fd, err := unix.OpenByHandleAt(mount, unix.NewFileHandle(kind, []byte(h[handleHeader:])), unix.O_PATH|unix.O_CLOEXEC)
		if err != nil {
			return "", false
		}
		var st, root unix.Stat_t
		path, err = pathOf(fd), unix.Fstat(fd, &st)
		parent := f.parentIfMoving(h, fd)
		unix.Close(fd)
		if err != nil || st.Nlink == 0 || path == "" {
			return "", false
		}
		if parent != "" && path != "/" {
			return f.path(place{parent, filepath.Base(path)})
		}
		// The kernel calls a folder outside a bind mount's tree "/".
		if path != "/" || unix.Stat("/", &root) == nil && root.Dev == st.Dev && root.Ino == st.Ino {
			return path, true
		}
	}
	return "", true
}

// parentIfMoving returns an open folder's parent if queued events move folders.
// One of those may lie above it, and then its present path is not the event's.
func (f *folders) parentIfMoving(h handle, fd int) handle {
	if len(f.foreseen) == 0 {
		return ""
	}
	_, mount, err := unix.NameToHandleAt(fd, "", unix.AT_EMPTY_PATH)
	parent, parentMount, parentErr := unix.NameToHandleAt(fd, "..", 0)
	if err != nil || parentErr != nil || mount != parentMount {
		return ""
	}
	encoded := binary.NativeEndian.AppendUint32([]byte(h[:8]), uint32(parent.Size()))
	encoded = binary.NativeEndian.AppendUint32(encoded, uint32(parent.Type()))
	return handle(append(encoded, parent.Bytes()...))
}
