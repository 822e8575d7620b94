// Package discover searches a machine without a baseline to go by: for the places that
// tasks can write, and for residue that rules know by name.
package discover

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/sys/mounts"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/internal/sysfolder"
)

// RestOfSystem names the gap of tasks that run as root.
const RestOfSystem = "the rest of the system"

// Options says where to look for places that the task user can write.
type Options struct {
	Who         tree.Access
	Roots       []string              // places that are dealt with already
	Ignores     func(abs string) bool // paths that are kept, or scrub's own
	WholeSystem bool
	Seen        *atomic.Int64  // counts entries, for progress
	Listings    *tree.Listings // shortcuts, if any
}

// Places is what a discovery found, each list in order.
type Places struct {
	Roots []tree.Root // each in the zone that suits it
	Gaps  []audit.Gap
	// Sockets lead to daemons through which the task can become root.
	Sockets []string
}

var (
	tempFolders    = []string{"/tmp", "/var/tmp", "/dev/shm", "/run/lock", "/var/lock"}
	runtimeFolders = []string{"/run", "/dev", "/var/spool", "/var/mail", "/var/crash"}
	toolCaches     = []string{"hostedtoolcache", "toolcache", "tool-cache", "_tool"}
	rootSockets    = []string{"docker.sock", "podman.sock", "containerd.sock", "crio.sock", "buildkitd.sock", "unix.socket"}
)

// Writable finds every place on the local filesystems, beyond d.Roots, where
// the task user can write.
func Writable(ctx context.Context, d Options) (*Places, error) {
	visible, err := mounts.Visible()
	if err != nil {
		return nil, err
	}
	s := &search{Options: d, ctx: ctx}
	everywhere := d.Who.UID == 0 && !d.WholeSystem
	if everywhere {
		s.gap(RestOfSystem, "tasks run as root, so they can write outside the roots; `init --whole-system` covers that")
	}
	for _, m := range visible {
		switch point := m.Mountpoint; {
		case d.Ignores(point) || !d.Who.Enters(point) || closedTo(d.Who, m):
		case mounts.Remote(m) && mounts.Writable(m):
			s.gap(point, "a "+m.FSType+" mount: its files may be another machine's too, so scrub does not enter it")
		case !mounts.Local(m) || pattern.Within("/proc", point) || pattern.Within("/sys", point):
		case slices.Contains(rootSockets, path.Base(point)): // a socket works on a read-only mount too
			s.walk(point)
		case !mounts.Writable(m) || slices.Contains(d.Roots, point):
		case d.WholeSystem && m.FSType != "devtmpfs":
			s.wholeMount(m)
		case !everywhere:
			s.walk(point)
		}
	}
	if everywhere || d.WholeSystem {
		for _, folder := range tempFolders {
			if !slices.ContainsFunc(d.Roots, func(root string) bool {
				return pattern.Within(root, folder) && mounts.Of(visible, root) == mounts.Of(visible, folder)
			}) {
				s.walk(folder)
			}
		}
	}
	s.classify()
	slices.SortFunc(s.out.Gaps, func(a, b audit.Gap) int { return strings.Compare(a.Name, b.Name) })
	return &s.out, ctx.Err()
}

type search struct {
	Options
	ctx context.Context

	mu    sync.Mutex
	found map[string]tree.Stat
	out   Places
}

func (s *search) gap(name, why string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.out.Gaps = append(s.out.Gaps, audit.Gap{Name: name, Why: why})
}

func (s *search) walk(top string) {
	blind := func(abs string, err error) {
		// What the task user cannot get into itself is no gap.
		if !errors.Is(err, tree.ErrMounted) && !errors.Is(err, fs.ErrNotExist) && (!errors.Is(err, unix.EACCES) || !s.Who.IsCaller()) {
			s.gap(abs, "it could not be searched for writable places: "+err.Error())
		}
	}
	if err := s.Listings.Walk(s.ctx, top, s.visit, s.writable, blind); err != nil && !errors.Is(err, unix.ENOTDIR) && s.ctx.Err() == nil {
		blind(top, err)
	}
}

func (s *search) visit(e *tree.Entry) (descend bool) {
	s.Seen.Add(1)
	if e.IsDir() && slices.Contains(s.Roots, e.Path()) {
		return false
	}
	if !s.writable(e) {
		return e.IsDir() && e.Allows(s.Who, tree.Search)
	}
	switch abs := e.Path(); {
	case !e.IsDir() && !e.IsRegular():
		s.gap(abs, "a container daemon's socket: through it a task can become root and write anywhere")
		s.mu.Lock()
		s.out.Sockets = append(s.out.Sockets, abs)
		s.mu.Unlock()
	case !s.Ignores(abs) && !slices.Contains(s.Roots, abs):
		s.mu.Lock()
		if s.found == nil {
			s.found = map[string]tree.Stat{}
		}
		s.found[abs] = e.Stat
		s.mu.Unlock()
	}
	return false
}

// writable reports whether an entry is a folder, a file or a container daemon's
// socket that the task can write.
func (s *search) writable(e *tree.Entry) bool {
	if e.IsDir() {
		return e.Allows(s.Who, tree.Write|tree.Search)
	}
	socket := e.Mode&unix.S_IFMT == unix.S_IFSOCK && slices.Contains(rootSockets, e.Name)
	return (e.IsRegular() || socket) && e.Allows(s.Who, tree.Write)
}

// closedTo reports whether a mount is another user's FUSE mount, which the kernel
// lets nobody else enter.
func closedTo(who tree.Access, m *mounts.Mount) bool {
	options := strings.Split(m.VFSOptions, ",")
	others := slices.ContainsFunc(options, func(option string) bool {
		return strings.HasPrefix(option, "user_id=") && option != fmt.Sprint("user_id=", who.UID)
	})
	return strings.HasPrefix(m.FSType, "fuse") && others && !slices.Contains(options, "allow_other")
}

// wholeMount makes a filesystem a root. A folder bound in from elsewhere may be
// the host's data, so it is only guarded.
func (s *search) wholeMount(m *mounts.Mount) {
	info, err := os.Lstat(m.Mountpoint)
	switch {
	case err != nil || slices.Contains(tempFolders, m.Mountpoint) || !info.IsDir() && !info.Mode().IsRegular():
	case m.Root == "/" || m.Mountpoint == "/" || slices.Contains(RuntimeFiles(), m.Mountpoint):
		s.out.Roots = append(s.out.Roots, tree.Root{Path: m.Mountpoint, Zone: tree.Restore})
	default:
		s.out.Roots = append(s.out.Roots, tree.Root{Path: m.Mountpoint, Zone: tree.Guard})
	}
}

// RuntimeFiles are those that a container runtime writes anew at each start.
func RuntimeFiles() []string { return []string{"/etc/hosts", "/etc/hostname", "/etc/resolv.conf"} }

// Volatile reports whether what a root holds belongs to one boot.
func Volatile(root tree.Root) bool {
	inMemory := pattern.Within("/run", root.Path) && !onMedia(root.Path) || pattern.Within("/dev", root.Path)
	return root.Zone == tree.Shared || inMemory || slices.Contains(RuntimeFiles(), root.Path)
}

// onMedia reports whether a path lies where disks are mounted under /run.
func onMedia(abs string) bool {
	return pattern.Within("/run/media", abs) || pattern.Within("/run/mount", abs)
}

func (s *search) classify() {
	for abs, stat := range s.found {
		s.out.Roots = append(s.out.Roots, tree.Root{Path: abs, Zone: s.zone(abs, stat)})
	}
	slices.SortFunc(s.out.Roots, func(a, b tree.Root) int { return strings.Compare(a.Path, b.Path) })
}

// zone proposes wiping only what cannot be someone's data.
func (s *search) zone(abs string, stat tree.Stat) tree.Zone {
	own := s.Who.Owns(stat.UID)
	open := stat.IsDir() && stat.Mode&unix.S_ISVTX != 0
	runtime := slices.ContainsFunc(runtimeFolders, func(folder string) bool { return pattern.Within(folder, abs) }) && !onMedia(abs)
	cache := slices.ContainsFunc(strings.Split(abs, "/"), func(name string) bool { return slices.Contains(toolCaches, name) })
	switch {
	case slices.Contains(tempFolders, abs):
		return tree.Shared
	case sysfolder.Is(abs) && !s.WholeSystem:
		return tree.Guard
	case runtime && own && !open, cache:
		return tree.Restore
	case runtime && stat.IsDir(), open && s.holdsNoFiles(abs):
		return tree.Shared
	case own && stat.IsDir() && s.holdsNoFiles(abs):
		return tree.Restore
	}
	return tree.Guard
}

func (s *search) holdsNoFiles(top string) bool {
	var some atomic.Bool
	err := tree.Walk(s.ctx, top, func(e *tree.Entry) bool {
		if !e.IsDir() {
			some.Store(true)
		}
		return !some.Load() && !slices.Contains(s.Roots, e.Path())
	}, func(abs string, _ error) {
		if !slices.Contains(s.Roots, abs) {
			some.Store(true)
		}
	})
	return err == nil && !some.Load()
}
