package enrolment

import (
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/layer"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/scope"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/mounts"
	"github.com/scrub/scrub/internal/sys/spawn"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/rules"
)

// CheckFresh refuses a policy under which no task can have a view of its own.
func (e *Enrolment) CheckFresh() error {
	switch {
	case e.Observing():
		return fault.New(`set mode = "enforce" in the policy, or run without --fresh`, "the policy only observes, and a fresh task's files are thrown away")
	case e.Policy.Containers.Socket != "":
		return fault.New("run without --fresh; or take the task user's access to the daemon away, and [containers] out of the policy",
			"the policy names the container daemon at %s, which would mount the machine's files and not the task's", e.Policy.Containers.Socket)
	}
	return spawn.CheckStages()
}

// MakeView creates the folders of a new view, in which some paths are read-only.
func (e *Enrolment) MakeView(readOnly []string) (*layer.Plan, error) {
	now, err := e.Scope()
	if err != nil {
		return nil, err
	}
	visible, err := mounts.Visible()
	if err != nil {
		return nil, err
	}
	kept, caches := e.Lasting(now)
	plan := layer.Draw(layer.Facts{
		Roots: e.PresentRoots(), Lasting: slices.Concat(kept, caches), ReadOnly: readOnly, Unrecorded: e.Policy.SystemState,
		Mounts: visible, Kept: e.KeptMounts(),
		IsFolder: func(path string) bool {
			info, err := os.Lstat(path)
			return err == nil && info.IsDir() && Resolved(path) == path
		},
		Readable: func(folder string) bool { return unix.Access(folder, unix.R_OK) == nil },
		Exists: func(path string) bool {
			info, err := os.Lstat(path)
			return err == nil && info.Mode().Type() != os.ModeSymlink
		},
	})
	if err := plan.Make(e.Store.Path(state.ViewsFolder), e.User); err != nil {
		return nil, fault.New("make room in "+e.StateDir()+", or run without --fresh", "cannot make the task's view: %w", err)
	}
	return plan, nil
}

// Lasting returns globs for what outlives a fresh task.
func (e *Enrolment) Lasting(now *scope.Scope) (kept, caches []string) {
	for _, keep := range e.Policy.Keep {
		if keep.Path != "" {
			kept = append(kept, now.RealGlobs(keep.Path)...)
		}
	}
	for _, cache := range e.Policy.Cache {
		caches = append(caches, rules.QuoteGlob(now.Real(cache.Path)))
	}
	return kept, caches
}

// HiddenInViews returns what no fresh task sees: scrub's records, and the roots of other
// enrolments that hold none of this one's.
func (e *Enrolment) HiddenInViews() []string {
	paths := append(e.OtherStateDirs(), e.StateDir())
	for _, other := range e.OtherClaims() {
		for _, root := range other.Roots {
			holdsOwn := slices.ContainsFunc(e.Baseline.Roots, func(own tree.Root) bool { return pattern.Within(root.Path, own.Path) })
			if root.Zone == tree.Restore && !holdsOwn && !rules.SystemFolder(root.Path) {
				paths = append(paths, root.Path)
			}
		}
	}
	return paths
}
