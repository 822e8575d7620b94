package scrub

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/source/surface"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/tree"
)

// newRecord starts a manifest of the policy's roots, with nothing in it yet.
func (m *Machine) newRecord() (*state.Manifest, error) {
	roots, err := m.policyRoots()
	if err != nil {
		return nil, err
	}
	mounts, err := audit.VisibleMounts()
	if err != nil {
		return nil, err
	}
	for i, root := range roots {
		if target := resolved(root.Path); target != root.Path {
			return nil, fault.New("write "+target+" in the policy instead", "the root %s leads through a link, and scrub follows none", root.Path)
		}
		if tree.Contains(m.StateDir(), root.Path) {
			return nil, fault.New("choose another --state folder", "the root %s lies in scrub's own folder", root.Path)
		}
		info, err := os.Lstat(root.Path)
		for _, mount := range mounts {
			roots[i].InPlace = roots[i].InPlace || mount.Mountpoint == root.Path && err == nil && info.Mode().IsRegular()
		}
	}
	record := &state.Manifest{
		Recorded: time.Now().UTC(), User: m.user.Name, Home: m.user.Home, Boot: surface.Boot(), Machine: machineName(),
		Policy: m.policy.Digest(), Key: []byte(rand.Text()), Roots: roots, Disks: disksOf(roots, mounts),
	}
	record.Mounts, err = mountsBelow(roots)
	return record, err
}

// recordFiles reads the machine into the record's roots, and returns what it counted.
func (m *Machine) recordFiles(ctx context.Context, record *state.Manifest, exclude []string) (*tree.Tally, error) {
	scope, _ := m.fileScope(record.Roots)
	points, err := mountsBelow(record.Roots)
	if err != nil {
		return nil, err
	}
	scope.Holes = append(scope.Holes, points...)
	var globs []string
	for _, pattern := range slices.Concat(m.policy.Exclude, exclude) {
		globs = append(globs, m.glob(pattern))
	}
	tally := &tree.Tally{}
	defer m.showProgress("reading", &tally.Files, &tally.Bytes)()
	err = tree.Record(ctx, scope, globs, tally)
	if failure, ok := errors.AsType[tree.Failure](err); ok {
		return nil, fault.New("remove it, or name it under exclude or [[keep]] in the policy", "cannot record %w", failure)
	}
	kept := m.keptByPolicy()
	record.Unrecorded = slices.DeleteFunc(tally.Omitted, func(path string) bool { return !kept(path) })
	slices.Sort(record.Unrecorded)
	return tally, err
}

// recordSurfaces lists the state other than files into the record, and returns
// what it could not see.
func (m *Machine) recordSurfaces(ctx context.Context, record *state.Manifest) (gaps []surface.Note, err error) {
	items := map[string][]surface.Item{}
	for _, on := range m.surfaces(m.surfaceScope(record)) {
		listing, err := on.List(ctx)
		if err != nil {
			// An empty record would make all that is there residue later.
			return nil, fault.New("mend that, or take it out of the policy", "cannot record the %s surface: %w", on.Name(), err)
		}
		items[on.Name()] = slices.DeleteFunc(listing.Items, func(item surface.Item) bool { return item.Spared != "" })
		gaps = append(gaps, listing.Gaps...)
	}
	record.Surfaces, err = json.Marshal(items)
	return gaps, err
}

func (m *Machine) save(ctx context.Context, which state.Record, record, old *state.Manifest) error {
	tally := &tree.Tally{}
	defer m.showProgress("storing copies", &tally.Files, &tally.Bytes)()
	switch err := m.store.Save(ctx, which, record, old, tally); {
	case errors.Is(err, tree.ErrChanged):
		return fault.New("stop what writes to it, or name it under [[keep]] in the policy", "%w, so nothing was recorded", err)
	case errors.Is(err, unix.ENOSPC), errors.Is(err, unix.EDQUOT):
		return fault.New("free some space there and try again", "%s is full, so nothing was recorded: %w", m.StateDir(), err)
	default:
		return err
	}
}

// checkSpace refuses to start on a store that cannot fit.
func (m *Machine) checkSpace(tally *tree.Tally, old *state.Manifest) error {
	const perEntry = 160 // manifest, stamp and index
	need := tally.Bytes.Load() + perEntry*tally.Files.Load()
	if old != nil {
		// Sound packs are kept. If too few are, saving fails, and safely.
		for _, pack := range old.Packs {
			need -= pack.Size
		}
	}
	var disk unix.Statfs_t
	folder := m.StateDir()
	for unix.Statfs(folder, &disk) != nil && folder != "/" {
		folder = filepath.Dir(folder)
	}
	if free := int64(disk.Bavail) * disk.Bsize; disk.Blocks > 0 && free < need {
		return fault.New("free some space, choose another disk with --state, or leave large folders out with [[keep]] or guard",
			"the baseline needs %s in %s, which has %s free, so nothing was recorded", megabytes(need), m.StateDir(), megabytes(free))
	}
	return nil
}

func megabytes(bytes int64) string { return fmt.Sprintf("%.1f MB", float64(bytes)/1e6) }
