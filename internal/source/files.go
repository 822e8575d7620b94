package source

import (
	"context"
	"slices"
	"strings"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/discover"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/scope"
	"github.com/scrub/scrub/internal/state/aspect"
	"github.com/scrub/scrub/internal/surface/mount"
	"github.com/scrub/scrub/internal/sys/tree"
)

// files is the source for what lies in the roots.
type files struct{ *Set }

func (s files) Look(ctx context.Context, how How) (*Observation, error) {
	if err := s.e.Fill(); err != nil {
		return nil, err
	}
	seen := &Observation{}
	now, err := s.scope(seen)
	if err != nil {
		return nil, err
	}
	subject := s.subject
	subject.Files, subject.Store = now.Walk(), s.e.Copies() // a wipe may have amended the baseline
	addDoubts := s.weighSharedEntries(ctx, subject.Files, how)
	subject.Files.Handles, subject.Files.Skip = s.handles, append(subject.Files.Skip, s.e.Options.Unchanged...)
	if how.Wiping {
		subject.Files.Trash = s.trashFor()
	}
	for _, entry := range now.Entries() {
		subject.KeepWhy = append(subject.KeepWhy, entry.Why)
	}
	comparison := tree.Comparison{Full: how.Full || s.e.DoubtsShortcuts(), Learn: how.Quiet, Only: how.Only}
	addSystem := s.leaveSystem(now, subject.Files, &comparison)
	found, err := subject.FindFiles(ctx, seen, comparison, how.Found)
	if err != nil {
		return nil, err
	}
	addDoubts(seen, found.Foreign)
	addSystem(seen)
	if unchanged := s.e.Options.Unchanged; len(unchanged) > 0 {
		seen.Rows = append(seen.Rows, audit.Row{Name: "watcher", Result: audit.CheckPassed, Detail: "nothing has changed since it read " + strings.Join(unchanged, ", ")})
	}
	if comparison.Full && comparison.Learn {
		s.e.Baseline.Rehashed = true
	}
	if !how.Wiping {
		s.addKeptElsewhere(ctx, now, seen)
		if !s.e.Baseline.LookedAt(aspect.FolderTimes) {
			seen.Survivors = append(seen.Survivors, audit.Survivor{Name: "the times of folders", Why: "the baseline is too old to have them; `scrub baseline update -- true` records them"})
		}
	}
	residue := fileResidue{e: s.e, scope: now, subject: &subject, found: found, holder: s.Holder}
	var guardChanges []tree.Change
	for _, changes := range found.Changes {
		if changes[0].Root.Zone == tree.Guard {
			guardChanges = append(guardChanges, changes...)
		}
	}
	residue.guarded = tree.MovedFromGuard(guardChanges)
	seen.Findings, seen.Residue = found.Findings, residue
	seen.LostFromGuard = residue.guarded != nil
	return seen, nil
}

// scope sets the roots off from whatever is mounted now, and notes what that hides.
func (s files) scope(seen *Observation) (*scope.Scope, error) {
	facts, err := s.e.Facts(s.e.PresentRoots(), s.e.Links())
	if err != nil {
		return nil, err
	}
	facts.RecordedMounts = s.e.Baseline.Mounts
	if s.e.FilesOnly {
		return scope.Build(facts), nil
	}
	foreign, err := mount.Foreign(&s.recorded)
	if err != nil {
		return nil, err
	}
	s.allowForLogins(&facts)
	facts.Hidden = map[string]string{}
	for _, root := range facts.Roots {
		if why := s.hidden(root, foreign); why != "" {
			facts.Hidden[root.Path] = why
			seen.Gaps = append(seen.Gaps, audit.Gap{Name: root.Path, Why: why})
		}
	}
	if boot := s.e.ThisBoot(); boot != nil && boot != s.e.Baseline {
		for _, path := range boot.Uncovered {
			seen.Gaps = append(seen.Gaps, s.Gap(path, "this boot has mounted it in a root, tasks can use it, and scrub cannot compare it"))
		}
	}
	now := scope.Build(facts)
	for _, point := range now.MountPoints() {
		kernel := slices.ContainsFunc([]string{"/proc", "/sys", "/dev"}, func(folder string) bool { return pattern.Within(folder, point) })
		if !kernel && !slices.Contains(foreign, point) {
			seen.Survivors = append(seen.Survivors, audit.Survivor{Name: point, Why: "a mount that was recorded or is kept; scrub does not enter it"})
		}
	}
	for _, flag := range facts.RuntimeFlags {
		if now.Root(flag) != nil {
			seen.Survivors = append(seen.Survivors, audit.Survivor{Name: flag, Why: now.Decide(flag).Why})
		}
	}
	return now, nil
}

// hidden says why a root shows other files than the recorded ones, or returns "".
func (s files) hidden(root tree.Root, foreignMounts []string) string {
	for _, point := range foreignMounts {
		if pattern.Within(point, root.Path) {
			return "the mount at " + point + " is not the recorded one, so its files were left alone"
		}
	}
	if root.InPlace && discover.Volatile(root) && s.e.ThisBoot() == nil {
		return "the runtime writes it at each start, and `scrub baseline boot` has not recorded this one"
	}
	return ""
}

// addKeptElsewhere adds what the policy keeps outside the roots. The search for
// writable places passes over it, so nothing else would list or scan it.
func (s files) addKeptElsewhere(ctx context.Context, now *scope.Scope, seen *Observation) {
	walk := now.Walk()
	walk.Keep = nil
	var why []string
	for _, keep := range s.e.Policy.Keep {
		if keep.Path == "" {
			continue
		}
		for _, glob := range now.RealGlobs(keep.Path) {
			walk.Keep = append(walk.Keep, glob)
			why = append(why, keep.Why)
		}
	}
	kept, blind := tree.KeptElsewhere(ctx, walk)
	for _, k := range kept {
		if !slices.ContainsFunc(now.Names(k.Path), func(name string) bool { return slices.Contains(seen.Kept, name) }) {
			seen.Kept = append(seen.Kept, k.Path)
			seen.Survivors = append(seen.Survivors, audit.Survivor{Name: k.Path, Why: why[k.Glob]})
		}
	}
	for _, place := range blind {
		seen.Gaps = append(seen.Gaps, s.Gap(place.Path, "it could not be searched for kept paths: "+place.Err.Error()))
	}
}
