package source

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/discover"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/scope"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/dpkg"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/internal/system"
)

// Under whole_system the system's files lie in the roots. What the admin, an upgrade or a timer does
// to them is left alone, and the baseline follows before a task's changes could hide among theirs.

// follows is false of a container whose baseline cannot change. It is meant to stay as it was built.
func (s *Set) follows() bool {
	return s.e.Policy.WholeSystem && !s.e.Observing() && (s.fixed() == nil || enrolment.Booted())
}

// fixed says why the baseline cannot be changed, or returns nil.
func (s *Set) fixed() error {
	if s.e.Options.Expect != "" {
		return enrolment.ErrPinned
	}
	if err := unix.Access(s.e.Store.Path(string(state.Baseline)), unix.W_OK); err != nil {
		return fmt.Errorf("the baseline cannot be written: %w", err)
	}
	return nil
}

// inSystem returns a function that reports whether a change is to the system's files, rather than
// to the task user's or to what a scrub has failed to undo.
func (s *Set) inSystem(now *scope.Scope) func(*tree.Change) bool {
	own, left, who := append([]string{s.e.RealHome()}, s.Workspaces()...), s.left().Touches(), s.e.Access()
	excluded := now.Matcher(now.Excluded()...)
	return func(c *tree.Change) bool {
		holds := func(folder string) bool { return folder != "/" && pattern.Within(folder, c.Path) }
		if c.Root.Zone != tree.Restore || slices.ContainsFunc(own, holds) || left(c.Path) || excluded(c.Path) {
			return false
		}
		usersRoot := c.Root.Node == nil || who.Owns(c.Root.Node.UID)
		return who.UID == 0 || !usersRoot && !who.Writes(filepath.Dir(c.Path)) && (c.Added() || !who.Writes(c.Path))
	}
}

// leaveSystem has a comparison pass over what is not a task's to answer for. When that is over,
// conclude adds what there is to say of it.
func (s *Set) leaveSystem(now *scope.Scope, walk *tree.Scope, how *tree.Comparison) (conclude func(*Observation)) {
	if !s.follows() {
		return func(*Observation) {}
	}
	services := s.newServiceData(now)
	walk.Skip = append(walk.Skip, services...)
	var passed atomic.Int64
	if s.Between() && !s.followed && !s.e.Options.Job.Recording {
		admins := s.inSystem(now)
		how.Ignore = func(c *tree.Change) bool {
			if !admins(c) {
				return false
			}
			passed.Add(1)
			return true
		}
	}
	return func(seen *Observation) {
		for _, place := range services {
			seen.Survivors = append(seen.Survivors, audit.Survivor{Name: place, Why: "a service that has come since the baseline keeps its data here"})
		}
		if err := s.fixed(); err != nil && passed.Load() > 0 {
			seen.Gaps = append(seen.Gaps, s.Gap(systemName, fmt.Sprintf("changes between tasks, which are left alone: %d; %v; "+
				"record them with `scrub baseline accept /`, without --expect", passed.Load(), err)))
		}
	}
}

// newServiceData returns where services keep data that a scrub would otherwise put back.
func (s *Set) newServiceData(now *scope.Scope) []string {
	if s.Between() {
		return enrolment.ServiceDataAtRisk(now, s.e.ServiceData())
	}
	sketch, err := s.e.Store.LoadSketch(state.SystemSketch)
	if err != nil {
		return nil
	}
	return enrolment.ServiceDataAtRisk(now, sketch.Services)
}

// Follow takes into the baseline what is not a task's: between tasks all changes to the system, and
// after one those of upgrades and timers. It returns their paths. With an error the baseline lacks them.
func (s *Set) Follow(ctx context.Context) (paths []string, err error) {
	sketch, missing := s.e.Store.LoadSketch(state.SystemSketch)
	sketched := missing == nil // without that, nothing tells an upgrade from the task's work
	if !s.follows() || !s.Between() && (!sketched || !system.Stirred(ctx, sketch)) {
		return nil, nil
	}
	s.followed = true
	for range 3 { // the system may be at work
		if sketched {
			system.AwaitUpgrade(ctx, sketch.At)
		}
		paths, err = s.follow(ctx, sketch)
		if !errors.Is(err, tree.ErrChanged) {
			break
		}
	}
	return paths, err
}

func (s *Set) follow(ctx context.Context, sketch *state.Sketch) (paths []string, err error) {
	if err := s.e.Fill(); err != nil {
		return nil, err
	}
	now, err := files{s}.scope(&Observation{})
	if err != nil {
		return nil, err
	}
	walk, inSystem := now.Walk(), s.inSystem(now)
	walk.Skip = append(walk.Skip, s.newServiceData(now)...)
	diff, err := tree.Compare(ctx, walk, tree.Comparison{Ignore: func(c *tree.Change) bool { return !inSystem(c) }})
	if err != nil {
		return nil, err
	}
	changes, status := diff.Changes, []byte(nil)
	if !s.Between() {
		changes, status = system.Theirs(ctx, s.e, sketch, changes)
	}
	for _, c := range changes {
		paths = append(paths, c.Path)
	}
	if len(paths) == 0 {
		return nil, nil
	}
	if err := s.fixed(); err != nil {
		return paths, err
	}
	read, err := tree.RecordChanges(ctx, walk, now.Globs(now.Excluded()...), changes)
	if err != nil {
		return paths, err
	}
	return paths, s.e.Amend(ctx, true, func(baseline, boot *state.Manifest) {
		for i := range changes {
			c := &changes[i]
			root := tree.Innermost(baseline.Roots, c.Path)
			if boot != nil && discover.Volatile(*root) && slices.Contains(tree.Paths(boot.Roots), root.Path) {
				root = tree.Innermost(boot.Roots, c.Path)
			}
			root.Adopt(read[i], c)
		}
		if status != nil {
			digest, stream := tree.Innermost(baseline.Roots, dpkg.StatusFile).Rewrite(dpkg.StatusFile, status)
			baseline.Unwritten[digest] = stream
		}
	})
}
