package layer

import (
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/sys/spawn"
	"github.com/scrub/scrub/internal/sys/tree"
)

// What the policy keeps is shared on purpose, so a task works on the machine's own files
// wherever it can: a folder that a keep names is a window, and any other kept file has a hard
// link in the upper folder. Both sides then see each write at once, as they would in place.

// mostLinks bounds the cost of making a view. Further files are copied as the task writes to them.
const mostLinks = 20_000

// Kept is what the policy keeps.
type Kept struct {
	Globs []string
	Paths []string // the uppermost that they match now
	Apart []string // paths that are not kept although a glob may cover them: caches, and scrub's own
}

// openWindows comes before the layers are made, and returns the kept paths that get none.
func (p *Plan) openWindows(kept Kept) (loose []string) {
	p.Keep = kept.Globs
	var named []string
	for _, glob := range kept.Globs {
		named = append(named, pattern.Bases(glob)...)
	}
	for _, path := range kept.Paths {
		if !slices.Contains(named, path) || !p.suitsAsWindow(path, kept.Apart) {
			loose = append(loose, path)
			continue
		}
		p.Layers = slices.DeleteFunc(p.Layers, func(l Layer) bool { return l.Path == path })
		p.addWindow(path)
	}
	return loose
}

// fillUppers gives the upper folders their whiteouts, and a link to each file at or below the paths.
func (p *Plan) fillUppers(paths, apart []string) error {
	p.Linked = map[string]uint64{}
	carriers, tried := map[string]string{}, 0
	if err := p.leaveOut(carriers); err != nil {
		return err
	}
	for _, path := range paths {
		for _, file := range regularFiles(path, apart, mostLinks-tried) {
			p.link(file, carriers)
			tried++
		}
	}
	for _, upper := range slices.Backward(slices.Sorted(maps.Keys(carriers))) {
		if err := mirror(p.modelFor(carriers[upper]), upper); err != nil {
			return err
		}
	}
	return nil
}

func (p *Plan) addWindow(path string) {
	p.Windows = append(p.Windows, Window{Path: path, Writable: true, Kept: true})
	slices.SortStableFunc(p.Windows, func(a, b Window) int { return strings.Compare(a.Path, b.Path) })
}

// overlaid returns the index of the layer through which the task would reach a path of the
// machine's, or -1. JSON cannot hold every name, so neither can a plan.
func (p *Plan) overlaid(path string) int {
	l := p.Around(path)
	if l == nil || l.Empty || !utf8.ValidString(path) {
		return -1
	}
	if slices.ContainsFunc(p.Windows, func(w Window) bool { return pattern.Within(w.Path, path) && pattern.Within(l.Path, w.Path) }) {
		return -1
	}
	return slices.Index(p.Layers, *l)
}

// suitsAsWindow reports whether a path is a folder in which all is kept, and nothing else is mounted.
func (p *Plan) suitsAsWindow(path string, apart []string) bool {
	info, err := os.Lstat(path)
	if err != nil || !info.IsDir() || p.overlaid(path) < 0 {
		return false
	}
	overlaps := func(other string) bool { return pattern.Within(path, other) || pattern.Within(other, path) }
	inside := func(other string) bool { return other != path && pattern.Within(path, other) }
	return !slices.ContainsFunc(apart, overlaps) && !slices.ContainsFunc(p.MountPoints(), inside)
}

// regularFiles lists no more than so many, at and below a path.
func regularFiles(top string, apart []string, most int) (files []string) {
	var mu sync.Mutex
	_ = tree.Walk(context.Background(), top, func(e *tree.Entry) bool { // what is missed is copied on a write
		mu.Lock()
		defer mu.Unlock()
		if len(files) >= most || slices.ContainsFunc(apart, func(other string) bool { return pattern.Within(other, e.Path()) }) {
			return false
		}
		if e.IsRegular() {
			files = append(files, e.Path())
		}
		return true
	}, func(string, error) {})
	return files
}

// link notes in carriers each upper folder that it changes, with its lower one. A file on
// another disk than the layers cannot be linked. It becomes a window if a copy would part it
// from a writer or from its other names; no other does, since a window cannot be replaced.
func (p *Plan) link(path string, carriers map[string]string) {
	i := p.overlaid(path)
	if i < 0 {
		return
	}
	file, err := openExactly(path, 0)
	if err != nil {
		return
	}
	defer file.Close()
	var s, layers unix.Statx_t
	const wanted = unix.STATX_BASIC_STATS | unix.STATX_MNT_ID
	err = errors.Join(unix.Statx(int(file.Fd()), "", unix.AT_EMPTY_PATH, wanted, &s), unix.Statx(unix.AT_FDCWD, p.Folder, 0, wanted, &layers))
	switch {
	case err != nil || s.Mode&unix.S_IFMT != unix.S_IFREG:
	case s.Mnt_id != layers.Mnt_id, p.Reader != nil, p.FromOthers: // a new owner or mode would be the machine's file's
		if len(p.Windows) < mostWindows && (s.Nlink > 1 || HasWriter(file)) {
			p.addWindow(path)
		}
	case p.makeCarriers(i, filepath.Dir(path), carriers):
		if Link(file, p.inUpper(i, path)) == nil {
			p.Linked[path] = s.Ino
		}
	}
}

// mostWindows bounds the mounts that single files get.
const mostWindows = 256

func handlePath(f *os.File) string { return "/proc/self/fd/" + strconv.Itoa(int(f.Fd())) }

// HasWriter asks for a lease, which the kernel refuses while a file is open for writing.
func HasWriter(handle *os.File) bool {
	fd, err := unix.Open(handlePath(handle), unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	var s unix.Stat_t
	if unix.Fstat(fd, &s) != nil {
		return false
	}
	err = spawn.AsOwner(s.Uid, s.Gid, func() error {
		_, err := unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_RDLCK)
		return err
	})
	return errors.Is(err, unix.EAGAIN)
}

// Link gives an open file a further name.
func Link(file *os.File, name string) error {
	return unix.Linkat(unix.AT_FDCWD, handlePath(file), unix.AT_FDCWD, name, unix.AT_SYMLINK_FOLLOW)
}

func (p *Plan) inUpper(layer int, path string) string {
	return filepath.Join(p.Upper(layer), path[len(p.Layers[layer].Path):])
}

// makeCarriers makes the upper folders down to one, if this process can make them look like the machine's.
func (p *Plan) makeCarriers(layer int, folder string, carriers map[string]string) bool {
	upper := p.inUpper(layer, folder)
	if folder != p.Layers[layer].Path && carriers[upper] == "" {
		var s unix.Stat_t
		ownable := unix.Lstat(folder, &s) == nil && (os.Geteuid() == 0 || int(s.Uid) == os.Geteuid())
		if !ownable || !p.makeCarriers(layer, filepath.Dir(folder), carriers) {
			return false
		}
		if err := os.Mkdir(upper, 0o700); err != nil {
			return false
		}
	}
	carriers[upper] = folder
	return true
}

// dropStaleLinks lets the next command see a kept file that another has replaced or deleted
// since the view was made. A link stays if it is the last name of what was written meanwhile.
func (p *Plan) dropStaleLinks() {
	made := p.Made()
	for path, inode := range p.Linked {
		var lower, upper unix.Stat_t
		if p.overlaid(path) < 0 || unix.Lstat(path, &lower) == nil && lower.Ino == inode {
			continue
		}
		folder, err := openExactly(filepath.Dir(p.inUpper(p.overlaid(path), path)), unix.O_DIRECTORY)
		if err != nil {
			continue
		}
		same := unix.Fstatat(int(folder.Fd()), filepath.Base(path), &upper, unix.AT_SYMLINK_NOFOLLOW) == nil && upper.Ino == inode
		if same && (upper.Nlink > 1 || upper.Mtim.Nano() < made) {
			_ = unix.Unlinkat(int(folder.Fd()), filepath.Base(path), 0) // the command then sees the file that the view began with
		}
		folder.Close()
	}
}

// KeptWindows returns the kept paths that the task changes on the machine itself.
func (p *Plan) KeptWindows() (paths []string) {
	for _, w := range p.Windows {
		if w.Kept {
			paths = append(paths, w.Path)
		}
	}
	return paths
}

// WithoutKeptWindows returns the plan for a reader. The layers show the same files there, and
// a walk, which enters no mount, then finds them.
func (p Plan) WithoutKeptWindows() *Plan {
	p.Windows = slices.DeleteFunc(slices.Clone(p.Windows), func(w Window) bool { return w.Kept })
	return &p
}
