package snapshot

import (
	"context"
	"errors"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/layer"
	"github.com/scrub/scrub/internal/saved"
	"github.com/scrub/scrub/internal/strata"
)

// Start is a snapshot that a task is about to start from. A nil Start is none.
type Start struct {
	e       *enrolment.Enrolment
	version *saved.Version
	stale   string
}

// Find returns the snapshot of that name for a task with these labels, or nil for the name "".
func Find(e *enrolment.Enrolment, name string, labels audit.Labels) (*Start, error) {
	if name == "" {
		return nil, nil
	}
	if err := CheckName(name); err != nil {
		return nil, err
	}
	v := e.Saved().Newest(saved.SeriesOf(saved.Snapshot, name, labels))
	if v == nil {
		return nil, fault.New("make it with --save "+name+" and the same --repository, --team and --trust; `scrub saved list` shows those that there are",
			"there is no snapshot %s for this task's repository, team and trust: it was never saved, was dropped, or has expired unused", name)
	}
	return &Start{e: e, version: v}, nil
}

// Lay puts the snapshot into the plan of a view that is yet to be made. It refuses one that
// would not show all of it.
func (s *Start) Lay(p *layer.Plan) error {
	if s == nil {
		return nil
	}
	layers := strata.Of(s.e.Saved(), s.version.Parts)
	unplaced, err := layers.Names()
	if err != nil {
		return err
	}
	p.Base, p.FromOthers = map[string][]string{}, s.version.Others
	for _, l := range p.Layers {
		top, err := layers.Look(folderOf(l))
		if err != nil {
			return err
		}
		if top.IsFolder() {
			p.Base[l.Path] = top.Inside
			unplaced = slices.DeleteFunc(unplaced, func(name string) bool { return name == folderOf(l) })
		}
	}
	if len(unplaced) > 0 {
		return s.misfit(strings.Join(slices.DeleteFunc(slices.Clone(s.version.Holds), func(path string) bool { return p.Base[path] != nil }), ", "))
	}
	for _, l := range p.Layers {
		if covers(p, l) {
			return s.misfit(l.Path)
		}
	}
	s.stale = s.whyStale(p)
	return nil
}

// covers reports whether a layer lies on something that the snapshot has in an outer one.
func covers(p *layer.Plan, inner layer.Layer) bool {
	others := layer.Plan{Layers: slices.DeleteFunc(slices.Clone(p.Layers), func(l layer.Layer) bool { return l == inner })}
	outer := others.Around(inner.Path)
	if outer == nil {
		return false
	}
	saved, err := strata.Stack(p.Base[outer.Path]).Find(inner.Path[len(outer.Path):])
	return err == nil && saved.Mode != 0
}

func (s *Start) misfit(where string) error {
	return fault.New("save it again, or put the mounts and the policy's roots back as they were",
		"snapshot %s does not fit this task's view, which is laid out otherwise at %s", s.version.Name, where)
}

// packageLists are replaced whenever packages are installed.
var packageLists = []string{"/var/lib/dpkg/status", "/var/lib/rpm/rpmdb.sqlite", "/usr/lib/sysimage/rpm/rpmdb.sqlite"}

func (s *Start) whyStale(p *layer.Plan) string {
	if s.version.Baseline != s.e.Baseline.Digest {
		return "the baseline has changed since it was saved"
	}
	for _, path := range packageLists {
		var list unix.Stat_t
		if unix.Stat(path, &list) == nil && list.Ctim.Nano() > s.version.Begun.UnixNano() && p.Began(path) != path {
			return "the machine's packages have changed since it was saved, and it has its own list of them"
		}
	}
	return ""
}

// Lease keeps the snapshot's layers in the store for as long as a run is open, and counts as a use.
func (s *Start) Lease(run string) error {
	if s == nil {
		return nil
	}
	work, err := s.e.Saved().Begin(run+workSuffix, s.version.Series)
	if err != nil {
		return fault.New("make room in "+s.e.StateDir(), "cannot start from snapshot %s: %w", s.version.Name, err)
	}
	if work.Base == nil || !slices.Equal(work.Base.Parts, s.version.Parts) {
		return errors.Join(fault.New("save it again", "snapshot %s was dropped just now", s.version.Name), work.End())
	}
	return nil
}

// Release ends a run's lease, if it has one, at once: left to the store's tidying, it would cost each task a process.
func Release(ctx context.Context, e *enrolment.Enrolment, run string) {
	if work, err := e.Saved().Resume(run + workSuffix); err == nil {
		_ = e.Store.Remove(ctx, work.Path("")) // the store's sweep tries again
	}
}

// Describe is for the receipt, once the snapshot is laid.
func (s *Start) Describe() *audit.Snapshot {
	if s == nil {
		return nil
	}
	described := describe(s.version)
	described.Stale = s.stale
	return described
}
