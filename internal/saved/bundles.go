package saved

import (
	"os"
	"slices"
	"time"

	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/step"
)

// No task can make a bundle again. So it is on the disk before its run ends, it neither expires nor
// gives way to the cap, and one that is damaged is an error rather than a cold start.

// The bounds on bundles.
const (
	BundleVersions = 3
	mostBundles    = 64
)

func isBundle(of Series) bool { return of.Kind == Bundle }

// Get returns a version of a bundle, the newest for 0, or nil if there is none. The path is its
// note's, without which the version before it is the newest; it comes with an error too.
func (s Store) Get(of Series, revision int) (v *Version, path string, err error) {
	if err := s.migrate(); err != nil {
		return nil, "", err
	}
	notes := slices.DeleteFunc(s.notes(of.is), func(n note) bool { return revision != 0 && n.revision != revision })
	if len(notes) == 0 {
		return nil, "", nil
	}
	name := notes[len(notes)-1].name()
	v, err = s.read(name)
	return v, s.path(versionsFolder, name), err
}

// Use notes that a task has been given a version.
func (s Store) Use(v *Version) {
	_ = os.Chtimes(s.path(versionsFolder, v.noteName()), time.Time{}, time.Now()) // it only orders what gives way
}

// publishBundle writes the note of a bundle whose archive is on the disk.
func (s Store) publishBundle(v *Version) error {
	v.Unsynced = ""
	if err := s.sync(partsFolder, "", ".."); err != nil {
		return err
	}
	if err := state.WriteRecord(s.path(versionsFolder, v.noteName()), v); err != nil {
		return err
	}
	_ = s.trimBundles() // the next Trim tries again
	return nil
}

// trimBundles keeps the newest versions of the most recently saved bundles.
func (s Store) trimBundles() error {
	type dated struct {
		notes []note
		saved time.Time
	}
	var all []dated
	for _, n := range s.notes(isBundle) {
		if len(all) == 0 || all[len(all)-1].notes[0].Series != n.Series {
			all = append(all, dated{})
		}
		last := &all[len(all)-1]
		last.notes = append(last.notes, n)
	}
	for i := 0; i < len(all) && len(all) > mostBundles; i++ {
		for _, n := range all[i].notes {
			if v, err := s.read(n.name()); err == nil {
				all[i].saved = v.Saved
			}
		}
	}
	slices.SortStableFunc(all, func(a, b dated) int { return b.saved.Compare(a.saved) })
	for i, d := range all {
		if i < mostBundles {
			d.notes = d.notes[:max(0, len(d.notes)-BundleVersions)]
		}
		for _, n := range d.notes {
			if err := s.removeBundle(n); err != nil {
				return err
			}
		}
	}
	return nil
}

// removeBundle takes the archive at once, so that a run with --carry leaves nothing to tidy.
func (s Store) removeBundle(n note) error {
	v, damage := s.read(n.name())
	if err := s.remove([]note{n}); err != nil {
		return err
	}
	if damage == nil {
		_ = step.Do(func() error { return os.Remove(s.Path(v.Parts[0])) }) // Trim collects one that stays
	}
	return nil
}
