package scrub

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/moby/sys/mountinfo"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/source/surface"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/rules"
)

// policyRoots returns the roots that the policy names, in order of path.
func (m *Machine) policyRoots() ([]tree.Root, error) {
	var roots []tree.Root
	for zone, paths := range map[tree.Zone][]string{tree.Restore: m.policy.Restore, tree.Shared: m.policy.Shared, tree.Guard: m.policy.Guard} {
		for _, path := range paths {
			roots = append(roots, tree.Root{Path: filepath.Clean(m.user.Expand(path)), Zone: zone})
		}
	}
	slices.SortFunc(roots, func(a, b tree.Root) int { return strings.Compare(a.Path, b.Path) })
	roots = slices.Compact(roots)
	for i, root := range roots {
		if i > 0 && roots[i-1].Path == root.Path {
			return nil, fault.New("keep it in one of them", "%s: %s is in two lists of roots", m.policyFile, root.Path)
		}
		if root.Zone != tree.Guard && !m.policy.WholeSystem && rules.SystemFolder(root.Path) {
			return nil, fault.New("name a narrower folder, or enrol a disposable sandbox with --whole-system",
				"%s is a system folder, which scrub will not wipe", root.Path)
		}
	}
	return roots, nil
}

// drift is one way in which the roots now hold what the baseline never saw. A
// scrub would take all of that for residue.
type drift struct {
	cause, cure string
	cases       []string
}

// drifts returns each kind that there is.
func (m *Machine) drifts() ([]drift, error) {
	changed, err := m.changedRoots()
	if err != nil {
		return nil, err
	}
	missing, err := m.missingDisks()
	return slices.DeleteFunc([]drift{
		{"the policy's roots are not the baseline's", "record the new roots with `scrub baseline update`, or undo the edit", changed},
		{"a disk of the baseline is missing", "mount it; if it has gone for good, run `scrub baseline update`", missing},
		{"the baseline has no copy of what the policy used to keep",
			"undo the edit, record it with `scrub baseline update`, or name it under exclude to have it removed", m.exposedKeeps()},
	}, func(d drift) bool { return len(d.cases) == 0 }), err
}

const nothingDone = ", so nothing was done"

// checkRoots refuses roots that the baseline does not describe.
func (m *Machine) checkRoots() error {
	const most = 5
	all, err := m.drifts()
	if err != nil || len(all) == 0 {
		return err
	}
	cases := all[0].cases
	if len(cases) > most {
		cases = append(cases[:most], fmt.Sprintf("and %d more", len(cases)-most))
	}
	return fault.New(all[0].cure, "%s (%s)%s", all[0].cause, strings.Join(cases, "; "), nothingDone)
}

func (m *Machine) changedRoots() (cases []string, err error) {
	roots, err := m.policyRoots()
	among := func(all []tree.Root, root tree.Root) bool {
		return slices.ContainsFunc(all, func(r tree.Root) bool { return r.Path == root.Path && r.Zone == root.Zone })
	}
	for _, root := range roots {
		if !among(m.baseline.Roots, root) {
			cases = append(cases, fmt.Sprintf("%s is new under %s", root.Path, root.Zone))
		}
	}
	for _, root := range m.baseline.Roots {
		if !among(roots, root) {
			cases = append(cases, fmt.Sprintf("%s is no longer under %s", root.Path, root.Zone))
		}
	}
	return cases, err
}

// disksOf returns the mount points on which restored roots lie. What a boot
// makes afresh is not among them.
func disksOf(roots []tree.Root, mounts []*mountinfo.Info) (points []string) {
	for _, root := range roots {
		if mount := audit.MountOf(mounts, root.Path); mount != nil && mount.Mountpoint != "/" && root.Zone == tree.Restore && !audit.Volatile(root) {
			points = append(points, mount.Mountpoint)
		}
	}
	slices.Sort(points)
	return slices.Compact(points)
}

// missingDisks names the mount points that now show what lay hidden below them.
// One inside a root may have served only to build an image, so it counts only
// if it shows something that is older than the baseline.
func (m *Machine) missingDisks() (cases []string, err error) {
	mounts, err := surface.Mounts()
	points := slices.Concat(m.baseline.Disks, m.baseline.Mounts)
	slices.Sort(points)
	for _, point := range slices.Compact(points) {
		mounted := slices.ContainsFunc(mounts, func(mount *mountinfo.Info) bool { return mount.Mountpoint == point })
		if !mounted && (slices.Contains(m.baseline.Disks, point) || m.showsOlder(point, mounts)) {
			cases = append(cases, "nothing is mounted at "+point)
		}
	}
	return cases, err
}

// showsOlder reports whether a scrub would enter a folder and find something
// there that is older than the baseline.
func (m *Machine) showsOlder(folder string, mounts []*mountinfo.Info) bool {
	root := tree.Innermost(m.baseline.Roots, folder)
	entered := root != nil && root.Zone != tree.Guard && !slices.ContainsFunc(mounts, func(mount *mountinfo.Info) bool {
		return tree.Contains(mount.Mountpoint, folder) && !tree.Contains(mount.Mountpoint, root.Path) // as /proc is for /proc/sys
	})
	return entered && holds(folder, func(e *tree.Entry) (found, descend bool) {
		return e.Path() != folder && e.Ctime < m.baseline.Recorded.UnixNano(), e.Path() == folder
	})
}

// exposedKeeps names what is older than the baseline, and has lost its [[keep]].
func (m *Machine) exposedKeeps() (cases []string) {
	if len(m.baseline.Unrecorded) == 0 {
		return nil
	}
	kept, excluded := m.Ignorer(), m.matcher(m.policy.Exclude)
	settled := func(path string) bool { return kept(path) || excluded(path) }
	for _, path := range m.baseline.Unrecorded {
		root := tree.Innermost(m.baseline.Roots, path)
		if root == nil || root.Zone == tree.Guard || root.Find(path) != nil || settled(path) {
			continue
		}
		if holds(path, func(e *tree.Entry) (found, descend bool) {
			open := !settled(e.Path())
			return open && !e.IsDir(), open
		}) {
			cases = append(cases, path+" is no longer kept")
		}
	}
	return cases
}

// holds reports whether judge finds an entry at or below a path. A folder that
// cannot be read may hold anything.
func holds(path string, judge func(*tree.Entry) (found, descend bool)) bool {
	var some atomic.Bool
	unread := func(_ string, err error) {
		if !errors.Is(err, tree.ErrMounted) {
			some.Store(true)
		}
	}
	_ = tree.Walk(context.Background(), path, func(e *tree.Entry) bool {
		found, descend := judge(e)
		if found {
			some.Store(true)
		}
		return descend && !some.Load()
	}, unread) // a path that leads nowhere holds nothing
	return some.Load()
}

// matcher returns a function that reports whether a path is at or below a match
// of one of the policy's patterns.
func (m *Machine) matcher(patterns []string) func(path string) bool {
	scope := &tree.Scope{}
	for _, pattern := range patterns {
		scope.Keep = append(scope.Keep, m.glob(pattern))
	}
	return scope.Ignores()
}

func (m *Machine) keptByPolicy() func(path string) bool {
	var patterns []string
	for _, keep := range m.policy.Keep {
		if keep.Path != "" {
			patterns = append(patterns, keep.Path)
		}
	}
	return m.matcher(patterns)
}
