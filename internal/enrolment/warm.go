package enrolment

import (
	"os"
	"path/filepath"
	"slices"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/layer"
	"github.com/scrub/scrub/internal/scope"
	"github.com/scrub/scrub/internal/sys/mounts"
	"github.com/scrub/scrub/internal/sys/tree"
)

// CheckWarm refuses a policy with a warm folder that no task could be given.
func (s Setup) CheckWarm(now *scope.Scope) error {
	for _, warm := range s.Policy.Warm {
		if cause, cure := s.NotWarm(now, warm.Path); cause != "" {
			return fault.New(cure+", in "+s.PolicyFile, "%s cannot be warm: %s%s", warm.Path, cause, NothingDone)
		}
	}
	return nil
}

// NotWarm says why a path of the policy cannot be a warm folder of this machine, and what to do about it, or returns "".
func (s Setup) NotWarm(now *scope.Scope, path string) (cause, cure string) {
	folder := now.Real(path)
	if cause, cure := now.NotWarm(folder, slices.DeleteFunc(now.MountPoints(), onWarmMount())); cause != "" {
		return cause, cure
	}
	for at := folder; at != now.Root(folder).Path; at = filepath.Dir(at) {
		if info, err := os.Lstat(at); err == nil && !info.IsDir() {
			return at + " is no folder", "remove that, or name another folder"
		}
	}
	return "", ""
}

// onWarmMount returns a function that reports whether a path lies in an open task's copy of a warm folder.
func onWarmMount() func(path string) bool {
	visible, _ := mounts.Visible() // whoever asks has met that error
	return func(path string) bool { return layer.IsWarm(mounts.Of(visible, path)) }
}

// warmDrifts is for a policy that has been edited. A new warm folder applies at once if it could
// be recorded and nothing is lost to it.
func (e *Enrolment) warmDrifts(now *scope.Scope) (drifts []Drift) {
	var points, filled []string
	for _, record := range e.Records() {
		points = append(points, record.Mounts...)
	}
	for _, folder := range now.WarmFolders() {
		if cause, cure := now.NotWarm(folder, points); cause != "" {
			drifts = append(drifts, Drift{"a folder cannot be warm: " + cause, cure, []string{folder}})
		}
		if root := tree.Innermost(e.Baseline.Roots, folder); root != nil && root.Find(folder) != nil && len(root.Find(folder).Children()) > 0 {
			filled = append(filled, "the baseline has files in "+folder)
		}
	}
	for _, cache := range now.WarmCaches() {
		if name := cacheName(now, cache); slices.Contains(e.Baseline.Reach.Caches, name) {
			filled = append(filled, "the "+name+" has stayed on the machine so far")
		}
	}
	return append(drifts, Drift{"a new warm folder would be emptied", "`scrub baseline update` shows what is at risk, and records it; or undo the edit", filled})
}
