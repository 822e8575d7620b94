// Package scope decides what may be touched, and says why. It is pure: all that
// it knows of a machine is in its Facts.
package scope

import (
	"cmp"
	"path/filepath"
	"slices"

	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/internal/sys/mounts"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/rules"
)

// Treatment is what a scrub does at a path.
type Treatment string

// The treatments. Only the first two let anything be changed.
const (
	Restore Treatment = "restore" // put back exactly
	Shared  Treatment = "shared"  // put back what is the task's to answer for

	Guard     Treatment = "guard"      // compared, and never changed
	Own       Treatment = "own"        // scrub's policies and state
	Cache     Treatment = "cache"      // left to the cache's own check
	System    Treatment = "system"     // the system's daemons keep changing it
	Runtime   Treatment = "runtime"    // each new container has it
	Output    Treatment = "output"     // the policy tells scrub to write here
	InUse     Treatment = "in use"     // the running job needs it
	Kept      Treatment = "kept"       // by the policy
	Mounted   Treatment = "mounted"    // another filesystem shows here
	OtherName Treatment = "other name" // it lies in a root that goes by another name
	Outside   Treatment = "outside"    // in no root
)

// Decision is a treatment with its reason.
type Decision struct {
	Treatment Treatment
	Why       string
}

// Wiped reports whether a scrub may remove or replace what is at the path.
func (d Decision) Wiped() bool { return d.Treatment == Restore || d.Treatment == Shared }

// Compared reports whether a change at the path is residue.
func (d Decision) Compared() bool { return d.Wiped() || d.Treatment == Guard }

// Exempt reports whether the path is dealt with otherwise than by comparing it.
func (d Decision) Exempt() bool {
	return !d.Compared() && d.Treatment != Mounted && d.Treatment != Outside
}

// Job is what a running job needs, beyond what the policy keeps.
type Job struct {
	Processes []int
	Runner    []int // the CI runner's daemon and then its ancestors, whose settings jobs inherit
	Live      []rules.Keep
	Pinned    []string // folders that are emptied, but stay
	Stale     []string // what Live matches, but an earlier job left
	Holder    int      // scrub acts for this process, though it may not descend from it
	Peers     bool     // the processes that run scrub's own program are other calls of it
	Gate      bool     // it waits at a gate, which would know of any other task
	Viewed    bool     // it has a view, so nothing that it writes beyond the roots reaches the machine
	Recording bool     // a person is to see what a baseline would take in, so the admin's changes are findings too
	Queued    bool     // what descends from the runner's daemon is a job that waits at the gate
	Planted   []string // what passes for a runner's own file, but is a job's; no keep covers it
	Litter    []string // folders in which a runner goes on writing for a job after that has been closed
	Borrowed  []string // files of Live that a task in place must leave as it found them
	Warm      []string // folders that show the task's own copy of what is kept warm
}

// And returns the needs of both jobs.
func (j Job) And(more Job) Job {
	return Job{
		Processes: slices.Concat(j.Processes, more.Processes), Live: slices.Concat(j.Live, more.Live),
		Pinned: slices.Concat(j.Pinned, more.Pinned), Stale: slices.Concat(j.Stale, more.Stale), Runner: slices.Concat(j.Runner, more.Runner),
		Planted: slices.Concat(j.Planted, more.Planted), Litter: slices.Concat(j.Litter, more.Litter), Warm: slices.Concat(j.Warm, more.Warm),
		Borrowed: slices.Concat(j.Borrowed, more.Borrowed),
		Holder:   cmp.Or(more.Holder, j.Holder), Peers: j.Peers || more.Peers,
		Gate: j.Gate || more.Gate, Viewed: j.Viewed || more.Viewed,
		Queued: j.Queued || more.Queued, Recording: j.Recording || more.Recording,
	}
}

// Facts is all that a decision rests on.
type Facts struct {
	User   *account.User
	Policy *rules.Policy
	Roots  []tree.Root
	Job    Job
	Own    []string // the policies and state folders of all enrolments
	// RuntimeFlags are the empty files and the link that a container's runtime adds.
	RuntimeFlags []string

	// Links gives the absolute target of each link that no task can have chosen.
	Links  map[string]string
	Mounts []*mounts.Mount // the whole table
	// RecordedMounts are mount points that stay even while nothing is mounted there.
	RecordedMounts []string
	// Hidden says, for each root that does not show its own files now, why not.
	Hidden map[string]string
}

// Entry is one name of something that is protected.
type Entry struct {
	Decision
	Glob   string
	Source string // the glob as it was given, of which this may be another name
}

// place is a protected path, with all below it but the roots there.
type place struct {
	Decision
	path string
}

// Scope is the decision for every path. Any goroutine may use it.
type Scope struct {
	facts   Facts
	names   names
	places  []place // the first that applies decides
	entries []Entry // likewise, after Own and Cache
	keep    pattern.State
	pinned  []string
	stale   []string
}

// ArchiveGlob matches the names of scrub's archives in a [[ship]] destination,
// and the name that one has while it is being written.
const ArchiveGlob = "{,.}????????T??????Z-{,run*-}{logs,record}-????????-????????.tar.gz"

// Build works out the scope. What is protected is protected under every name.
func Build(f Facts) *Scope {
	s := &Scope{facts: f, names: newNames(f)}
	for _, path := range f.Own {
		s.protect(path, Decision{Own, "it is scrub's own"})
	}
	for _, cache := range s.MachineCaches() {
		s.protect(s.Real(cache.Path), Decision{Cache, "it is a " + cache.Kind + " cache"})
	}
	for _, folder := range f.Policy.SystemState {
		s.protect(s.Real(folder), Decision{System, "it is the running system's own"})
	}
	for _, path := range f.RuntimeFlags {
		s.protect(path, Decision{Runtime, "a container's runtime adds it; it has no content, but keeps its owner, times and attributes"})
	}
	for _, path := range f.Job.Warm {
		s.protect(path, Decision{InUse, "it is the running task's copy of a warm folder"})
	}
	s.separateRoots()

	output := Decision{Output, "scrub writes its own records here"}
	if path := f.Policy.Metrics.Textfile; path != "" {
		s.keepGlob(pattern.Quote(s.Real(path)), output)
	}
	pinned := slices.Concat(f.Job.Pinned, f.RecordedMounts)
	for _, ship := range f.Policy.Ship {
		if ship.To != "" {
			s.keepGlob(pattern.Quote(s.Real(ship.To))+"/"+ArchiveGlob, output)
			pinned = append(pinned, s.Real(ship.To))
		}
	}
	for _, keep := range f.Job.Live {
		s.keepGlob(keep.Path, Decision{InUse, keep.Why})
	}
	for _, keep := range f.Policy.Keep {
		s.keepGlob(keep.Path, Decision{Kept, keep.Why})
	}
	s.keep = pattern.Compile(globsOf(s.entries)...)
	for _, path := range pinned {
		s.pinned = append(s.pinned, s.Names(path)...)
	}
	// What the policy keeps is kept, whichever job left it.
	s.stale = append(slices.DeleteFunc(slices.Clone(f.Job.Stale), s.KeptByPolicy()), f.Job.Planted...)
	return s
}

func (s *Scope) protect(path string, d Decision) {
	for _, name := range s.Names(path) {
		s.places = append(s.places, place{d, name})
	}
}

func (s *Scope) keepGlob(glob string, d Decision) {
	if glob == "" {
		return
	}
	glob = s.absolute(glob)
	for _, name := range s.names.ofGlob(glob) {
		if !slices.ContainsFunc(s.entries, func(e Entry) bool { return e.Glob == name }) {
			s.entries = append(s.entries, Entry{d, name, glob})
		}
	}
}

// separateRoots keeps each root to its own files: not those of a mount in it, nor
// those of a root of another zone that shows in it under another name.
func (s *Scope) separateRoots() {
	for _, root := range s.facts.Roots {
		if why, hidden := s.facts.Hidden[root.Path]; hidden {
			s.places = append(s.places, place{Decision{Mounted, why}, root.Path})
		}
		for _, name := range s.Names(root.Path)[1:] {
			if around := s.Root(name); around != nil && around.Path != name && around.Zone != root.Zone {
				s.places = append(s.places, place{otherNameOf(root.Path, &root), name})
			}
		}
	}
	for _, point := range s.MountPoints() {
		s.places = append(s.places, place{Decision{Mounted, "something is mounted at " + point}, point})
	}
}

func otherNameOf(path string, root *tree.Root) Decision {
	return Decision{OtherName, "it is " + path + ", under " + string(root.Zone)}
}

// Decide says what a scrub does at a clean, absolute path.
func (s *Scope) Decide(path string) Decision {
	d := s.decideByName(path)
	if d.Treatment != Outside && d.Treatment != Mounted {
		return d
	}
	for _, name := range s.Names(path)[1:] {
		if s.decideByName(name).Compared() {
			return otherNameOf(name, s.Root(name))
		}
	}
	return d
}

func (s *Scope) decideByName(path string) Decision {
	root := s.Root(path)
	i := slices.IndexFunc(s.places, func(p place) bool {
		rootInside := root != nil && root.Path != p.path && pattern.Within(p.path, root.Path)
		return pattern.Within(p.path, path) && !rootInside
	})
	if i >= 0 && (s.places[i].Treatment == Own || s.places[i].Treatment == Cache) {
		return s.places[i].Decision
	}
	switch keep := s.keepAt(path); {
	case keep.Covered():
		return s.entries[keep.Glob()].Decision
	case i >= 0:
		return s.places[i].Decision
	case root == nil:
		return Decision{Outside, "it is in no root"}
	}
	return Decision{Treatment(root.Zone), "it is under " + string(root.Zone)}
}

func (s *Scope) keepAt(path string) pattern.State {
	for _, stale := range s.stale {
		if pattern.Within(stale, path) {
			return s.keep.At(filepath.Dir(stale)).Dropped()
		}
	}
	return s.keep.At(path)
}

// Walk returns the same decisions in the form that a walk of the roots takes. Its
// Keep has the order of Entries.
func (s *Scope) Walk() *tree.Scope {
	walk := &tree.Scope{
		Roots: s.facts.Roots, Who: tree.Access{User: s.facts.User},
		Keep: globsOf(s.entries), Pinned: s.pinned, Stale: s.stale,
	}
	for _, p := range s.places {
		walk.Skip = append(walk.Skip, p.path)
	}
	return walk
}

// Entries returns what is protected by a glob, which the caller must not change.
func (s *Scope) Entries() []Entry { return s.entries }

// Root returns the innermost root around a path, or nil.
func (s *Scope) Root(path string) *tree.Root { return tree.Innermost(s.facts.Roots, path) }

// Mounts returns every mount point of the machine.
func (s *Scope) Mounts() (points []string) {
	for _, mount := range s.facts.Mounts {
		points = append(points, mount.Mountpoint)
	}
	return points
}

// MountPoints returns those that lie inside a root and are not roots, in order.
func (s *Scope) MountPoints() (points []string) {
	for _, mount := range s.facts.Mounts {
		if root := s.Root(mount.Mountpoint); root != nil && root.Path != mount.Mountpoint {
			points = append(points, mount.Mountpoint)
		}
	}
	slices.Sort(points)
	return slices.Compact(points)
}

func globsOf(entries []Entry) (globs []string) {
	for _, e := range entries {
		globs = append(globs, e.Glob)
	}
	return globs
}
