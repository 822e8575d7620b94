// Package layer gives a fresh task its view of the files: an overlay on each filesystem, or
// on each root, whose upper folder belongs to the run. It is mounted only in the task's own
// namespaces, unless a container daemon has to see it too.
package layer

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/sys/mounts"
	"github.com/scrub/scrub/internal/sys/tree"
)

// Plan says how a view is put together. Whatever it does not name is read-only.
type Plan struct {
	Version int      `json:"version"`
	Folder  string   `json:"-"`
	Layers  []Layer  `json:"layers"`  // in order of path
	Windows []Window `json:"windows"` // likewise
	Output  string   `json:"output"`  // where the task finds $SCRUB_OUTPUT

	// Roots is set in a view of the whole system. It has the folders that a view of the roots
	// alone would let the task write, to which a confined command is held.
	Roots []string `json:"roots,omitempty"`
	// Absent are the machine's paths that the task starts without.
	Absent []string `json:"absent,omitempty"`
	// Daemon is a container daemon's socket, in whose place the task has one of its own.
	Daemon string `json:"daemon,omitempty"`

	// Disk bounds the bytes that the task may write in it, unless that is 0. Free is what the disk had as it was made.
	Disk int64 `json:"disk,omitempty"`
	Free int64 `json:"free,omitempty"`

	// Keep holds the globs of what the policy kept as the view was made. They hold until its
	// end, whatever becomes of the policy.
	Keep []string `json:"keep,omitempty"`
	// Linked gives the inode of each kept file to which an upper folder has a hard link.
	Linked map[string]uint64 `json:"linked,omitempty"`

	// Warm is stored apart, since a runner's view is mounted before its job is known.
	Warm *Warm `json:"-"`
}

// Layer is a folder in which the task writes to the run's own.
type Layer struct {
	Path  string `json:"path"`
	Empty bool   `json:"empty,omitempty"` // it shows nothing of the machine's
}

// Window is a path that shows the machine's own, even inside a layer.
type Window struct {
	Path     string `json:"path"`
	Writable bool   `json:"writable,omitempty"`
	// Kept says that it is no mount of the machine's, but a kept path. It is shown for as long
	// as the task leaves the way to it as it is.
	Kept bool `json:"kept,omitempty"`
}

// Facts is what a plan rests on. All paths are real.
type Facts struct {
	System     bool // lay the view over whole filesystems, if the first of them takes an overlay
	Roots      []tree.Root
	Lasting    []string // globs for what outlives the task: kept paths and caches
	ReadOnly   []string
	Unrecorded []string        // folders of no root, which the task may write to all the same
	Mounts     []*mounts.Mount // the visible ones
	Kept       func(mountPoint string) bool
	IsFolder   func(path string) bool
	Exists     func(path string) bool
	Readable   func(folder string) bool // by scrub
}

var tempFolders = []string{"/tmp", "/var/tmp", "/dev/shm", "/run/lock"}

// Draw works out a view. It touches nothing.
func Draw(f Facts) *Plan {
	p := &Plan{}
	wanted, blank := f.wanted(), tempFolders
	if f.System && TakesOverlay(f.mountOf("/")) {
		p.Roots, p.Absent, blank = wanted, slices.DeleteFunc(slices.Clone(signsOfSystemd), f.lacks), slices.Concat(blank, systemStores)
		wanted = f.withSystem(wanted)
		f.Mounts = slices.DeleteFunc(slices.Clone(f.Mounts), ofContainers)
		if pts := f.mountOf(terminals); pts != nil && pts.Mountpoint == terminals { // sudo gives a new one to its user
			p.Windows = append(p.Windows, Window{Path: terminals, Writable: true})
		}
	}
	for _, path := range wanted {
		outer := p.Around(path)
		empty := slices.Contains(blank, path) && !f.mayLast(path) || !f.Readable(path)
		// One overlay for nested roots lets files be renamed between them.
		nested := outer != nil && !outer.Empty && f.mountOf(outer.Path) == f.mountOf(path)
		if !nested || empty || f.guarded(outer.Path, path) {
			p.Layers = append(p.Layers, Layer{path, empty})
		}
	}
	for _, m := range f.Mounts {
		outer := p.Around(m.Mountpoint)
		switch {
		case outer != nil && outer.Path == m.Mountpoint:
		case f.Kept(m.Mountpoint) && m.Mountpoint != "/":
			p.Windows = append(p.Windows, Window{Path: m.Mountpoint, Writable: true})
		case outer != nil && !outer.Empty && mounts.Of(f.Mounts, filepath.Dir(m.Mountpoint)) == f.mountOf(outer.Path):
			p.Windows = append(p.Windows, Window{Path: m.Mountpoint})
		}
	}
	for _, path := range f.readOnly() {
		if p.Around(path) != nil && f.Exists(path) {
			p.Windows = append(p.Windows, Window{Path: path})
		}
	}
	slices.SortStableFunc(p.Windows, func(a, b Window) int { return strings.Compare(a.Path, b.Path) })
	return p
}

// wanted returns the folders in which the task must be able to write, in order.
func (f Facts) wanted() []string {
	paths := slices.DeleteFunc(slices.Clone(tempFolders), func(path string) bool { return f.zone(path) == tree.Guard })
	for _, root := range f.Roots {
		if root.Zone != tree.Guard && root.Path != "/dev" {
			paths = append(paths, root.Path)
		}
	}
	paths = append(paths, f.Unrecorded...)
	for _, glob := range f.Lasting {
		for _, base := range pattern.Bases(glob) {
			for !f.IsFolder(base) && base != "/" {
				base = filepath.Dir(base)
			}
			if zone := f.zone(base); base != "/" && (zone == "" || zone == tree.Guard) {
				paths = append(paths, base)
			}
		}
	}
	slices.Sort(paths)
	return slices.DeleteFunc(slices.Compact(paths), func(path string) bool {
		mount := f.mountOf(path)
		noOverlay := mount != nil && mount.FSType == "hugetlbfs" // so it stays read-only
		keptMount := f.Kept(path) && f.zone(path) == ""
		return !f.IsFolder(path) || noOverlay || keptMount || slices.Contains(f.ReadOnly, path)
	})
}

func (f Facts) readOnly() []string {
	paths := slices.Clone(f.ReadOnly)
	for _, root := range f.Roots {
		if root.Zone == tree.Guard && !slices.Contains(f.wanted(), root.Path) {
			paths = append(paths, root.Path)
		}
	}
	return paths
}

func (f Facts) zone(path string) tree.Zone {
	if root := tree.Innermost(f.Roots, path); root != nil {
		return root.Zone
	}
	return ""
}

// guarded reports whether a read-only folder lies between two writable ones.
func (f Facts) guarded(outer, inner string) bool {
	return slices.ContainsFunc(f.readOnly(), func(path string) bool { return pattern.Within(outer, path) && pattern.Within(path, inner) })
}

// mayLast reports whether something in a temp folder could be kept. The task must then
// see what is there, or it would replace what earlier tasks wrote.
func (f Facts) mayLast(folder string) bool {
	return slices.ContainsFunc(f.Lasting, func(glob string) bool {
		at := pattern.Compile(glob).At(folder)
		inOwnRoot := !slices.ContainsFunc(pattern.Bases(glob), func(base string) bool {
			root := tree.Innermost(f.Roots, base)
			return root == nil || root.Path == folder || !pattern.Within(folder, root.Path)
		})
		return (at.Covered() || at.Open()) && !inOwnRoot
	})
}

func (f Facts) mountOf(path string) *mounts.Mount { return mounts.Of(f.Mounts, path) }

// Around returns the innermost layer that holds a path, or nil.
func (p *Plan) Around(path string) *Layer {
	for i, l := range slices.Backward(p.Layers) {
		if pattern.Within(l.Path, path) {
			return &p.Layers[i]
		}
	}
	return nil
}

// MountPoints returns every path at which the view has a mount of its own, or leaves something out.
func (p *Plan) MountPoints() []string {
	paths := slices.Concat(p.Writable(), p.Absent)
	if p.Daemon != "" {
		paths = append(paths, p.Daemon)
	}
	for _, w := range p.Windows {
		paths = append(paths, w.Path)
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

// Writable returns the mounts in which the task can write.
func (p *Plan) Writable() []string {
	paths := append(p.Warm.Paths(), p.Output)
	for _, l := range p.Layers {
		paths = append(paths, l.Path)
	}
	for _, w := range p.Windows {
		if w.Writable {
			paths = append(paths, w.Path)
		}
	}
	return paths
}

// Confined returns the folders in which a confined command can write.
func (p *Plan) Confined() []string {
	if !p.OfSystem() {
		return p.Writable()
	}
	paths := slices.Concat([]string{p.Output}, p.Roots, p.Warm.Paths())
	for _, w := range p.Windows {
		if w.Writable && w.Path != terminals {
			paths = append(paths, w.Path)
		}
	}
	return paths
}

// Shows reports whether the view has what the machine has at a path.
func (p *Plan) Shows(path string) bool {
	l := p.Around(path)
	return l == nil || !l.Empty || l.Path == path ||
		slices.ContainsFunc(p.Windows, func(w Window) bool { return pattern.Within(w.Path, path) && pattern.Within(l.Path, w.Path) })
}
