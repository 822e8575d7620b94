// Package baseline records a clean machine: at enrolment, at an update, at a boot,
// and one accepted finding at a time.
package baseline

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/discover"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/scope"
	"github.com/scrub/scrub/internal/source"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/state/aspect"
	"github.com/scrub/scrub/internal/sys/mounts"
	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/internal/sys/tree"
)

// recording is a manifest that is being made.
type recording struct {
	enrolment.Setup
	record *state.Manifest
	links  map[string]string // those to follow on the way to what the policy names

	uncovered []tree.Root // the writable places that the policy leaves out
	replaced  []tree.Root // of the baseline that an update replaces
	takesOnly items       // unless it is nil, all that the record has beside files that the old one lacked

	sifted
	scanned
}

// newRecording starts a manifest of the policy's roots, with nothing in it yet.
func newRecording(s enrolment.Setup, links map[string]string) (*recording, error) {
	roots, err := s.PolicyRoots()
	if err != nil {
		return nil, err
	}
	visible, err := mounts.Visible()
	if err != nil {
		return nil, err
	}
	for i, root := range roots {
		if target := enrolment.Resolved(root.Path); target != root.Path {
			return nil, fault.New("write "+target+" in the policy instead", "the root %s leads through a link, and scrub follows none", root.Path)
		}
		info, err := os.Lstat(root.Path)
		mount := mounts.Of(visible, root.Path)
		roots[i].InPlace = err == nil && info.Mode().IsRegular() && mount != nil && mount.Mountpoint == root.Path
	}
	now, err := s.ScopeOf(roots, links)
	if err != nil {
		return nil, err
	}
	for _, root := range roots {
		if slices.ContainsFunc(now.Names(s.StateDir()), func(name string) bool { return pattern.Within(name, root.Path) }) {
			return nil, fault.New("choose another --state folder", "the root %s lies in scrub's own folder", root.Path)
		}
	}
	r := &recording{Setup: s, links: links, record: &state.Manifest{
		Recorded: time.Now().UTC(), User: s.User.Name, Home: s.User.Home, Boot: proc.Boot(), Machine: enrolment.MachineName(),
		Key: []byte(rand.Text()), Roots: roots, Disks: disksOf(roots, visible), Mounts: now.MountPoints(),
	}}
	r.recordPolicy(now)
	return r, nil
}

// newBaseline is newRecording for a baseline, which refuses a policy that looks mistaken.
func newBaseline(ctx context.Context, s enrolment.Setup, links map[string]string) (*recording, error) {
	if err := checkShares(s.User, s.Options.Share); err != nil {
		return nil, err
	}
	r, err := newRecording(s, links)
	if err != nil {
		return nil, err
	}
	now, err := r.scope()
	if err != nil {
		return nil, err
	}
	if conflicts := now.Conflicts(); len(conflicts) > 0 {
		return nil, fault.New("take one of its names out of "+s.PolicyFile, "one folder is in two lists of roots: %s%s", conflicts[0], enrolment.NothingDone)
	}
	if slips := s.Slips(ctx, now); len(slips) > 0 {
		return nil, fault.New(slips[0].Cure, "%s: %q looks like a slip, since %s%s", s.PolicyFile, slips[0].Glob, slips[0].Cause, enrolment.NothingDone)
	}
	r.record.Reach.ServiceData = s.ServiceData()
	return r, cmp.Or(s.CheckWarm(now), source.CheckCaches(s, now))
}

func (r *recording) scope() (*scope.Scope, error) { return r.ScopeOf(r.record.Roots, r.links) }

// disksOf returns the mount points on which restored roots lie. What a boot
// makes afresh is not among them.
func disksOf(roots []tree.Root, visible []*mounts.Mount) (points []string) {
	for _, root := range roots {
		lasting := root.Zone == tree.Restore && !discover.Volatile(root)
		if mount := mounts.Of(visible, root.Path); lasting && mount != nil && mount.Mountpoint != "/" {
			points = append(points, mount.Mountpoint)
		}
	}
	slices.Sort(points)
	return slices.Compact(points)
}

// readFiles reads the machine into the record's roots, and returns what it counted.
func (r *recording) readFiles(ctx context.Context, exclude []string) (*tree.Tally, error) {
	now, err := r.scope()
	if err != nil {
		return nil, err
	}
	tally := &tree.Tally{}
	defer r.ShowProgress("reading", &tally.Files, &tally.Bytes)()
	walk := now.Walk()
	walk.Earlier = r.replaced
	err = recordFiles(ctx, walk, now.Globs(slices.Concat(now.Excluded(), exclude)...), tally)
	kept := now.KeptByPolicy()
	r.record.Unrecorded = slices.DeleteFunc(tally.Omitted, func(path string) bool { return !kept(path) })
	slices.Sort(r.record.Unrecorded)
	return tally, err
}

func recordFiles(ctx context.Context, walk *tree.Scope, exclude []string, tally *tree.Tally) error {
	err := tree.Record(ctx, walk, exclude, tally)
	if failure, ok := errors.AsType[tree.Failure](err); ok {
		return fault.New("remove it, or name it under exclude or [[keep]] in the policy", "cannot record %w", failure)
	}
	return err
}

// readSifted is readFiles for a baseline, which leaves out the traces of earlier tasks.
func (r *recording) readSifted(ctx context.Context, exclude []string) (*tree.Tally, error) {
	tally, err := r.readFiles(ctx, exclude)
	if err != nil {
		return nil, err
	}
	r.leftOut, r.record.LeftOut = nil, nil
	return tally, r.leaveOut(tally)
}

// readItems lists the state other than files into the record, and returns what it
// could not see.
func (r *recording) readItems(ctx context.Context) ([]audit.Gap, error) {
	now, err := r.scope()
	if err != nil {
		return nil, err
	}
	gaps, looked, err := source.RecordItems(ctx, r.Setup, r.record, now)
	r.record.Looked = looked.With(aspect.Reach, aspect.FolderTimes) // every new record has these
	return gaps, err
}

// save stores the record, reusing the copies of the one that it replaces.
func (r *recording) save(ctx context.Context, which state.Record, old *state.Manifest) error {
	return r.store(func(tally *tree.Tally) error { return r.Store.Save(ctx, which, r.record, old, tally) })
}

// store shows the progress of a write to the store, and explains its failure.
func (r *recording) store(write func(*tree.Tally) error) error {
	tally := &tree.Tally{}
	defer r.ShowProgress("storing copies", &tally.Files, &tally.Bytes)()
	switch err := write(tally); {
	case errors.Is(err, tree.ErrChanged):
		return fault.New("stop what writes to it, or name it under [[keep]] in the policy", "%w, so nothing was recorded", err)
	case errors.Is(err, unix.ENOSPC), errors.Is(err, unix.EDQUOT):
		return fault.New("free some space there and try again", "%s is full, so nothing was recorded: %w", r.StateDir(), err)
	default:
		return err
	}
}

// checkSpace refuses to start on a store that cannot fit.
func (r *recording) checkSpace(tally *tree.Tally, old *state.Manifest) error {
	const perEntry = 160 // manifest, stamp and index
	need := tally.Bytes.Load() + perEntry*tally.Files.Load()
	if old != nil {
		// Sound packs are kept. If too few are, saving fails, and safely.
		for _, pack := range old.Packs {
			need -= pack.Size
		}
	}
	var disk unix.Statfs_t
	folder := r.StateDir()
	for unix.Statfs(folder, &disk) != nil && folder != "/" {
		folder = filepath.Dir(folder)
	}
	if free := int64(disk.Bavail) * disk.Bsize; disk.Blocks > 0 && free < need {
		return fault.New("free some space, choose another disk with --state, or leave large folders out with [[keep]] or guard",
			"the baseline needs %s in %s, which has %s free, so nothing was recorded", megabytes(need), r.StateDir(), megabytes(free))
	}
	return nil
}

func megabytes(bytes int64) string { return fmt.Sprintf("%.1f MB", float64(bytes)/1e6) }
