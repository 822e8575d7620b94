package enrolment

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/scope"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/state/aspect"
	"github.com/scrub/scrub/internal/sys/mounts"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/rules"
)

// NothingDone ends the cause of a refusal.
const NothingDone = ", so nothing was done"

// Drift is one way in which a scrub would now reach what the baseline never
// looked at, and take all of it for residue.
type Drift struct {
	Cause, Cure string
	Cases       []string
}

func (d Drift) Error() string {
	const most = 5
	cases := d.Cases
	if len(cases) > most {
		cases = append(cases[:most:most], fmt.Sprintf("and %d more", len(cases)-most))
	}
	return fmt.Sprintf("%s (%s)", d.Cause, strings.Join(cases, "; "))
}

// Drifts returns each kind that there is.
func (e *Enrolment) Drifts() ([]Drift, error) {
	roots, err := e.PolicyRoots()
	if err != nil {
		return nil, err
	}
	missing, err := e.MissingDisks()
	if err != nil {
		return nil, err
	}
	for i, point := range missing {
		missing[i] = "nothing is mounted at " + point
	}
	now, err := e.Scope()
	if err != nil {
		return nil, err
	}
	drifts := []Drift{
		{"the task user's ids are not the baseline's", "undo that, or record the change with `scrub baseline update`", e.changedIDs()},
		{"the policy's roots are not the baseline's", "`scrub baseline update` shows what is in the new roots, records those alone, and scrubs the old ones; or undo the edit", e.changedRoots(roots)},
		{"a disk of the baseline is missing", "mount it; if it has gone for good, run `scrub baseline update`", missing},
		{"one folder is in two lists of roots", "take one of its names out of the policy, then run `scrub baseline update`", now.Conflicts()},
		{"the baseline has no copy of what the policy used to keep",
			"undo the edit, record it with `scrub baseline update`, or name it under exclude to have it removed", e.exposedKeeps(now)},
		{"the policy reaches further than the baseline looked",
			"`scrub baseline update` shows what is at risk, and records it; or undo the edit", e.widerReach(now)},
		{"each scrub would put back a service's data", ServiceDataCure, ServiceDataAtRisk(now, e.Baseline.Reach.ServiceData)},
	}
	if e.PolicyEdited() { // a policy that is recorded still loads, with a warning
		for _, slip := range e.Slips(context.Background(), now) {
			drifts = append(drifts, Drift{"a glob in the policy looks like a slip: " + slip.Cause, slip.Cure, []string{slip.Glob}})
		}
		drifts = append(drifts, e.warmDrifts(now)...)
	}
	return slices.DeleteFunc(drifts, func(d Drift) bool { return len(d.Cases) == 0 }), nil
}

// CheckReach refuses a machine that the baseline does not describe.
func (e *Enrolment) CheckReach() error {
	drifts, err := e.Drifts()
	if len(drifts) > 0 && e.Baseline.Outline && e.Fill() == nil { // the files may explain it
		drifts, err = e.Drifts()
	}
	if err != nil || len(drifts) == 0 {
		return cmp.Or(err, e.CheckAlone())
	}
	return fault.New(drifts[0].Cure, "%w%s", drifts[0], NothingDone)
}

// Cause words a refusal of CheckReach for a place where something was done all the same.
func Cause(refusal error) string {
	if drift, ok := errors.AsType[Drift](refusal); ok {
		return drift.Error()
	}
	return refusal.Error()
}

// Slips returns the policy's, but for those that do match something.
func (s Setup) Slips(ctx context.Context, now *scope.Scope) []scope.Slip {
	return slices.DeleteFunc(scope.Slips(s.Policy), func(slip scope.Slip) bool {
		return len(Matching(ctx, now.Walk().Roots, now.Globs(slip.Glob))) > 0
	})
}

// Reach returns what a baseline recorded under this scope must remember.
func (s Setup) Reach(of *scope.Scope, links map[string]string) *state.Reach {
	reach := &state.Reach{UID: s.User.UID, SubUIDs: s.User.SubUIDs, Lasting: of.Lasting(), Links: links, Containers: s.containerSocket()}
	if s.Policy.FilesOnly {
		reach.Keeps = append(reach.Keeps, filesOnlyKeep)
	}
	for _, cache := range of.MachineCaches() {
		reach.Caches = append(reach.Caches, cacheName(of, cache))
	}
	for _, keep := range s.Policy.Keep {
		for kind, value := range map[string]string{"process": keep.Process, "unit": keep.Unit, "mount": keep.Mount, "container": keep.Container} {
			if value != "" {
				reach.Keeps = append(reach.Keeps, strings.Join(append([]string{kind, value}, keep.Args...), " "))
			}
		}
	}
	return reach
}

func cacheName(of *scope.Scope, c rules.Cache) string { return c.Kind + " cache " + of.Real(c.Path) }

func (s Setup) containerSocket() string {
	if s.Policy.Containers.Socket == "" {
		return ""
	}
	return filepath.Clean(s.User.Expand(strings.TrimPrefix(s.Policy.Containers.Socket, "unix://")))
}

func (e *Enrolment) changedIDs() (cases []string) {
	recorded := e.Baseline.Reach
	if recorded.UID != e.User.UID {
		cases = append(cases, fmt.Sprintf("%s had user id %d, and now has %d", e.User.Name, recorded.UID, e.User.UID))
	}
	for _, ids := range e.User.SubUIDs {
		if !slices.Contains(recorded.SubUIDs, ids) {
			cases = append(cases, fmt.Sprintf("%s has new subordinate ids, from %d", e.User.Name, ids[0]))
		}
	}
	return cases
}

func (e *Enrolment) widerReach(now *scope.Scope) (cases []string) {
	present, recorded := e.Reach(now, nil), e.Baseline.Reach
	listed := e.Baseline.LookedAt(aspect.ContainerDaemon) && present.Containers == recorded.Containers
	if present.Containers != "" && !listed {
		cases = append(cases, "the containers, images and volumes behind "+present.Containers+" are not recorded")
	}
	for _, cache := range present.Caches {
		if !slices.Contains(recorded.Caches, cache) {
			cases = append(cases, "the "+cache+" is not recorded")
		}
	}
	var keeps []string
	for _, record := range e.Records() {
		keeps = append(keeps, record.Reach.Keeps...)
	}
	slices.Sort(keeps)
	for _, keep := range slices.Compact(keeps) {
		if !slices.Contains(present.Keeps, keep) {
			cases = append(cases, keep+" is no longer kept")
		}
	}
	return cases
}

func (e *Enrolment) changedRoots(roots []tree.Root) (cases []string) {
	among := func(all []tree.Root, root tree.Root) bool {
		return slices.ContainsFunc(all, func(r tree.Root) bool { return r.Path == root.Path && r.Zone == root.Zone })
	}
	for _, root := range roots {
		if !among(e.Baseline.Roots, root) {
			cases = append(cases, fmt.Sprintf("%s is new under %s", root.Path, root.Zone))
		}
	}
	for _, root := range e.Baseline.Roots {
		if !among(roots, root) {
			cases = append(cases, fmt.Sprintf("%s is no longer under %s", root.Path, root.Zone))
		}
	}
	return cases
}

// MissingDisks returns the mount points that now show what lay hidden below them.
// One inside a root may have served only to build an image, so it counts only
// if it shows something that is older than the baseline.
func (e *Enrolment) MissingDisks() (missing []string, err error) {
	table, err := mounts.All()
	if err != nil {
		return nil, err
	}
	points := slices.Concat(e.Baseline.Disks, e.Baseline.Mounts)
	slices.Sort(points)
	for _, point := range slices.Compact(points) {
		mounted := slices.ContainsFunc(table, func(mount *mounts.Mount) bool { return mount.Mountpoint == point })
		if !mounted && (slices.Contains(e.Baseline.Disks, point) || e.showsOlder(point, table)) {
			missing = append(missing, point)
		}
	}
	return missing, nil
}

// showsOlder reports whether a scrub would enter a folder and find something
// there that is older than the baseline.
func (e *Enrolment) showsOlder(folder string, table []*mounts.Mount) bool {
	root := tree.Innermost(e.Baseline.Roots, folder)
	entered := root != nil && root.Zone != tree.Guard && !slices.ContainsFunc(table, func(mount *mounts.Mount) bool {
		return pattern.Within(mount.Mountpoint, folder) && !pattern.Within(mount.Mountpoint, root.Path) // as /proc is for /proc/sys
	})
	return entered && holds(folder, func(entry *tree.Entry) (found, descend bool) {
		top := entry.Path() == folder
		return !top && entry.Ctime < e.Baseline.Recorded.UnixNano(), top
	})
}

// exposedKeeps names the files that were left out of the baseline and have lost
// their protection: to an edit of the policy, a changed link or a missing mount.
func (e *Enrolment) exposedKeeps(now *scope.Scope) (cases []string) {
	var paths []string
	for _, record := range e.Records() {
		paths = append(paths, Unrecorded(context.Background(), record, e.Baseline.Roots, now)...)
	}
	outdated := pattern.Compile(e.Baseline.Reach.Outdated...)
	excluded := now.Matcher(now.Excluded()...)
	atRisk := func(path string) bool {
		return now.Decide(path).Wiped() && !excluded(path) && !slices.Contains(e.Options.Job.Planted, path)
	}
	slices.Sort(paths)
	for _, path := range slices.Compact(paths) {
		if !atRisk(path) || now.Root(path).Find(path) != nil && !outdated.At(path).Covered() {
			continue
		}
		if holds(path, func(entry *tree.Entry) (found, descend bool) {
			open := atRisk(entry.Path())
			return open && !entry.IsDir(), open
		}) {
			cases = append(cases, path+" is no longer kept")
		}
	}
	return cases
}

// Unrecorded returns the paths in some roots that a record has left out, for a reason that now may lack.
func Unrecorded(ctx context.Context, record *state.Manifest, roots []tree.Root, now *scope.Scope) []string {
	present := now.Lasting()
	lost := slices.DeleteFunc(slices.Clone(record.Reach.Lasting), func(glob string) bool { return slices.Contains(present, glob) })
	return slices.Concat(record.Unrecorded, Matching(ctx, roots, lost))
}

// Matching returns the uppermost paths that absolute globs match now, in order. It
// follows no link, and looks for a glob that starts with a wildcard in the roots.
func Matching(ctx context.Context, roots []tree.Root, globs []string) (paths []string) {
	var tops []string
	for _, glob := range globs {
		for _, base := range pattern.Bases(glob) {
			if base != "/" {
				tops = append(tops, base)
			}
			for _, root := range roots { // a walk crosses no mount
				if pattern.Within(base, root.Path) {
					tops = append(tops, root.Path)
				}
			}
		}
	}
	var mu sync.Mutex
	matcher := pattern.Compile(globs...)
	slices.Sort(tops)
	for _, top := range slices.Compact(tops) {
		_ = tree.Walk(ctx, top, func(entry *tree.Entry) bool { // a path that leads nowhere matches nothing
			at := matcher.At(entry.Path())
			if at.Covered() {
				mu.Lock()
				defer mu.Unlock()
				paths = append(paths, entry.Path())
			}
			return at.Open() && !at.Covered()
		}, func(string, error) {})
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

// holds reports whether test finds an entry at or below a path. A folder that
// cannot be read may hold anything.
func holds(path string, test func(*tree.Entry) (found, descend bool)) bool {
	var some atomic.Bool
	unread := func(_ string, err error) {
		if !errors.Is(err, tree.ErrMounted) {
			some.Store(true)
		}
	}
	_ = tree.Walk(context.Background(), path, func(e *tree.Entry) bool {
		found, descend := test(e)
		if found {
			some.Store(true)
		}
		return descend && !some.Load()
	}, unread) // a path that leads nowhere holds nothing
	return some.Load()
}
