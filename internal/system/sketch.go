// Package system tells what tasks that can be root have done to the system's files, from what
// the admin, the system's daemons and timers, and upgrades have done there.
//
// Before each task it sketches all that no root covers. What differs at the task's close is
// remembered until it is as it was, or is accepted. Under whole_system the baseline takes the
// place of the sketch's files.
package system

import (
	"context"
	"errors"
	"io/fs"
	"slices"

	"github.com/scrub/scrub/internal/discover"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/dpkg"
	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/internal/sys/tree"
)

// Renew takes the system as it is now for what the next task finds. What tasks have left stays a finding.
func Renew(ctx context.Context, e *enrolment.Enrolment) error {
	if !e.ComparesSystem() && !e.Policy.WholeSystem {
		return nil
	}
	sketch := &state.Sketch{At: tree.Now(), Services: e.ServiceData(), Packages: versions(dpkg.Status())}
	if !e.Policy.WholeSystem {
		sketch.Services, sketch.Accounts = e.RunningServiceData(), liveAccounts(e)
		if err := draw(ctx, e, sketch, func(tree.Root) bool { return true }); err != nil {
			return err
		}
	}
	return save(e, state.SystemSketch, sketch)
}

// Reset is Renew for a machine that a person has had recorded, with all that tasks have left.
func Reset(ctx context.Context, e *enrolment.Enrolment) error {
	if err := Renew(ctx, e); err != nil {
		return err
	}
	return e.Store.Remove(ctx, e.Store.Path(string(state.LeftSketch)))
}

// Begin is Renew for an enrolment whose system has not been sketched until now.
func Begin(ctx context.Context, e *enrolment.Enrolment) error {
	sketch, err := e.Store.LoadSketch(state.SystemSketch)
	if errors.Is(err, fs.ErrNotExist) || err == nil && len(sketch.Parts) == 0 {
		return Renew(ctx, e)
	}
	return nil // the next comparison reports one that cannot be read
}

// Doubt keeps the baseline of a whole system from following it, until a scrub has put that back or Reset is called.
func Doubt(ctx context.Context, e *enrolment.Enrolment) error {
	if !e.Policy.WholeSystem {
		return nil
	}
	l := Load(e)
	l.Replace([]string{"/"})
	return l.Save(ctx, false)
}

// Booted is Renew for only what each boot makes afresh. The rest may hold the work of a task.
func Booted(ctx context.Context, e *enrolment.Enrolment) error {
	sketch, err := e.Store.LoadSketch(state.SystemSketch)
	if err != nil || !e.ComparesSystem() || e.Policy.WholeSystem {
		return nil //nolint:nilerr // the next comparison reports it
	}
	sketch.Services = e.RunningServiceData()
	if err := draw(ctx, e, sketch, discover.Volatile); err != nil {
		return err
	}
	return save(e, state.SystemSketch, sketch)
}

// draw reads the chosen filesystems into a sketch, in place of what it has of them.
func draw(ctx context.Context, e *enrolment.Enrolment, sketch *state.Sketch, chosen func(tree.Root) bool) error {
	walk, err := walkOf(e, sketch)
	if err != nil {
		return err
	}
	walk.Roots = slices.DeleteFunc(walk.Roots, func(root tree.Root) bool { return !chosen(root) })
	walk.Keep = append(walk.Keep, beingWritten(e).globs()...)
	if earlier, err := e.Store.LoadSketch(state.SystemSketch); err == nil {
		walk.Earlier = rootsOf(earlier.Parts)
	}
	err = tree.Record(ctx, walk, nil, &tree.Tally{})
	if failure, ok := errors.AsType[tree.Failure](err); ok {
		return fault.New("remove it, or name it under [[keep]] in the policy", "cannot compare the system at %w", failure)
	}
	sketch.Keep = slices.Compact(slices.Sorted(slices.Values(walk.Keep)))
	sketch.Parts = slices.DeleteFunc(sketch.Parts, func(part state.SketchPart) bool { return chosen(tree.Root{Path: part.Path}) })
	for _, root := range walk.Roots {
		sketch.Parts = append(sketch.Parts, state.SketchPart{Path: root.Path, Node: root.Node, Boot: proc.Boot()})
	}
	return err
}

func rootsOf(parts []state.SketchPart) []tree.Root {
	roots := make([]tree.Root, len(parts))
	for i, part := range parts {
		roots[i] = tree.Root{Path: part.Path, Zone: tree.Guard, Node: part.Node, Restamped: part.Boot != proc.Boot()}
	}
	return roots
}

func save(e *enrolment.Enrolment, name state.SketchName, sketch *state.Sketch) error {
	err := e.Store.WithReserve(func() error { return e.Store.SaveSketch(name, sketch) })
	if state.IsFull(err) {
		return fault.New("make room in "+e.StateDir(), "cannot note the state of the system: %w", err)
	}
	return err
}
