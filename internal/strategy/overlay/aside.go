package overlay

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/held"
	"github.com/scrub/scrub/internal/layer"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/scope"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/atomicfile"
	"github.com/scrub/scrub/internal/sys/step"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/internal/verdict"
)

// The folders of what a run has set aside.
const (
	asideView     = "view"     // its layers
	asideReplaced = "replaced" // files that gave way to others, by their paths
)

// asidePath returns a path among the things that the run has set aside.
func (d *drop) asidePath(name string) string {
	return filepath.Join(state.RunPath(d.StateDir(), d.run, state.UnsavedLayers), name)
}

// saveReplaced keeps the loser of two writers at one kept name. It tells the report if they are
// known to have met.
func (d *drop) saveReplaced(path string, file *os.File, met bool) error {
	switch {
	case d.run == "" && met:
		return errors.New("another has written it meanwhile")
	case d.run == "":
		return nil
	}
	aside := d.asidePath(filepath.Join(asideReplaced, path))
	if err := os.MkdirAll(filepath.Dir(aside), 0o700); err != nil {
		return err
	}
	err := preserve(file, aside)
	if err == nil && met {
		verdict.Warn(d.report, "both this task and another writer changed "+path+"; the version that gave way is in "+aside)
	}
	return err
}

// preserve links a file that has no other name, so that a writer who has it open loses nothing later either.
func preserve(file *os.File, name string) error {
	var now, saved unix.Stat_t
	if err := unix.Fstat(int(file.Fd()), &now); err != nil {
		return err
	}
	beforeACrash := unix.Lstat(name, &saved) == nil && saved.Ino == now.Ino && saved.Dev == now.Dev
	if beforeACrash || now.Nlink == 1 && layer.Link(file, name) == nil {
		return nil
	}
	return atomicfile.Fill(name, state.FileMode, func(w io.Writer) error {
		_, err := io.Copy(w, file)
		return err
	})
}

// setAside moves the layers into the run's folder, with nothing in them but what was to be
// saved. That frees room first, and the move needs next to none.
func (d *drop) setAside(ctx context.Context, why error) error {
	toSave := pattern.Compile(slices.Concat(d.kept, d.scope.ToShip())...)
	doomed := d.plan.Scratch()
	for i, l := range d.plan.Layers {
		doomed = append(doomed, unmatched(ctx, d.plan.Upper(i), toSave.At(l.Path))...)
	}
	var err error
	for _, path := range doomed {
		err = errors.Join(err, d.Store.Remove(ctx, path))
	}
	aside := d.asidePath(asideView)
	if err == nil {
		err = os.MkdirAll(filepath.Dir(aside), 0o700)
	}
	if err == nil {
		err = step.Do(func() error { return os.Rename(d.plan.Folder, aside) })
	}
	if err != nil {
		return fault.New("make room in "+d.StateDir(), "the task's kept files could be neither saved (%w) nor set aside: %w", why, err)
	}
	d.reportAside(why.Error())
	return nil
}

func (d *drop) reportAside(why string) {
	d.report.Checks = append(d.report.Checks, audit.Check{
		Name: audit.HandoverCheck, Result: audit.CheckUnproven,
		Detail: "not all that should outlive the task was saved: " + why + "; what it wrote is in " + d.asidePath(""),
	})
}

// unmatched returns the uppermost paths in an upper folder at and below which no glob can match.
func unmatched(ctx context.Context, upper string, top pattern.State) (paths []string) {
	var mu sync.Mutex
	_ = tree.Walk(ctx, upper, func(e *tree.Entry) bool { // what cannot be listed is set aside too
		at := top.At(e.Path()[len(upper):])
		leads := at.Open() && e.IsDir()
		if !at.Covered() && !leads {
			mu.Lock()
			defer mu.Unlock()
			paths = append(paths, e.Path())
		}
		return leads && !at.Covered()
	}, func(string, error) {})
	return paths
}

func isFolder(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.IsDir()
}

// doomed says where in the upper folders the findings lie.
func (d *drop) doomed(ctx context.Context, findings []audit.Finding) held.Wipe {
	wipe := held.Wipe{Findings: findings, May: scope.Owned(d.plan.Folder)}
	for _, f := range findings {
		upper := d.plan.InUpper(f.Name)
		if upper == "" || f.Within != "" || f.Fingerprint != "" {
			continue
		}
		doomed := &held.Doomed{Item: held.Item{Path: f.Name, Kind: held.Whole}, From: upper}
		seen, err := tree.Look(upper)
		switch {
		case f.Change == audit.Deleted:
			doomed.Kind = held.Absence
		case err != nil:
			continue
		case f.Change == audit.Modified && seen.IsDir() && isFolder(d.plan.Began(f.Name)):
			doomed.Kind = held.Attributes
		default:
			doomed.Seen, doomed.Movable = seen, true
		}
		doomed.Measure(ctx, nil)
		wipe.Doomed = append(wipe.Doomed, doomed)
	}
	return wipe
}
