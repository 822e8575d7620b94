package saved

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/atomicfile"
	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/internal/sys/step"
)

const baseNote = "base.json"

// Work is a folder in which the next version of a series is made. For as long as it is there,
// the parts of its base stay.
type Work struct {
	Base *Version // nil if the series had none

	store  Store
	series Series
	name   string
}

// lease is what a Work's folder says of it.
type lease struct {
	Format int      `json:"version"`
	Series Series   `json:"series"`
	Base   *Version `json:"base,omitempty"`
}

// Begin starts from the newest version of a series, which counts as a use. The name is a run,
// or a run with a dot and a suffix; Sweep ends the work of runs that are closed.
func (s Store) Begin(name string, of Series) (*Work, error) {
	w := &Work{store: s, series: of, name: name}
	err := s.locked(func() error {
		if of.Kind != Bundle {
			if err := s.recover(); err != nil {
				return err
			}
		}
		w.Base = s.Newest(of)
		if w.Base != nil {
			s.Use(w.Base)
		}
		return w.claim()
	})
	return w, err
}

func (w *Work) claim() error {
	if err := w.store.discard(w.Path("")); err != nil {
		return err
	}
	if err := step.Do(func() error { return os.Mkdir(w.Path(""), 0o700) }); err != nil {
		return err
	}
	return WriteNote(w.Path(baseNote), lease{state.RecordVersion, w.series, w.Base})
}

// Resume returns the work of that name. For none, the error is fs.ErrNotExist.
func (s Store) Resume(name string) (*Work, error) {
	w := &Work{store: s, name: name}
	var l lease
	if err := state.ReadRecord(w.Path(baseNote), &l); err != nil {
		return nil, err
	}
	if l.Base != nil && slices.ContainsFunc(l.Base.Parts, func(p Part) bool { return !partID().MatchString(p.ID) }) {
		return nil, fmt.Errorf("%s is damaged", w.Path(baseNote))
	}
	w.series, w.Base = l.Series, l.Base
	return w, nil
}

// Path returns the path of a name in the work's folder, or the folder's own for "".
func (w *Work) Path(name string) string { return filepath.Join(w.store.path(workFolder, w.name), name) }

func (w *Work) mark(name string) error {
	return step.Do(func() error { return os.WriteFile(w.Path(name), nil, state.FileMode) })
}

func (w *Work) marked(name string) bool {
	_, err := os.Lstat(w.Path(name))
	return err == nil
}

// NewPart names a part, which the caller makes at the path.
func (w *Work) NewPart() (p Part, path string) {
	p.ID = strings.ToLower(rand.Text()[:26])
	return p, w.Path(p.ID)
}

// ErrWithdrawn means that a version would hand on what has been dropped meanwhile, or has expired.
var ErrWithdrawn = errors.New("the version that it builds on was dropped meanwhile, or has expired")

var errTooLarge = errors.New("it is larger than size under [saved] allows")

// Commit makes v the newest of the series. Its parts are new ones, or those of the base. The
// caller gives its Labels, Run, Digest, Parts and Holds, and the Begun of what it builds on.
// It does not wait for the disk (see Sync), but for a bundle, whose part the caller has synced.
func (w *Work) Commit(v *Version) error {
	v.Format, v.Series, v.Saved, v.Unsynced = state.RecordVersion, w.series, time.Now().UTC(), proc.Boot()
	builds := !v.Begun.IsZero()
	if !builds {
		v.Begun = v.Saved
	}
	return w.store.locked(func() error {
		if v.Kind != Bundle && w.spoilt() {
			return errSpoilt
		}
		if builds && (w.marked(withdrawnMark) || w.store.expired(v)) {
			return ErrWithdrawn
		}
		if v.Kind == Snapshot && !w.store.hasRoomFor(v) {
			return ErrNoRoom
		}
		if _, bytes := v.Size(); v.Kind != Bundle && bytes > w.store.Cap() {
			return w.outgrown(builds)
		}
		v.Revision = w.store.lastRevision(w.series) + 1
		if w.Base != nil && w.Base.Series == w.series {
			v.Revision = max(v.Revision, w.Base.Revision+1)
		}
		if err := w.moveParts(v); err != nil {
			return err
		}
		if v.Kind == Bundle {
			return w.store.publishBundle(v)
		}
		return WriteNote(w.store.path(versionsFolder, v.noteName()), v)
	})
}

// outgrown has a series that can grow no further begin anew.
func (w *Work) outgrown(builds bool) error {
	if builds {
		return errors.Join(fmt.Errorf("%w, so the next task starts cold", errTooLarge), w.store.forget(w.store.Versions(w.series)))
	}
	return errTooLarge
}

func (w *Work) moveParts(v *Version) error {
	for _, p := range v.Parts {
		if w.Base != nil && slices.Contains(w.Base.Parts, p) {
			continue
		}
		if err := step.Do(func() error { return os.Rename(w.Path(p.ID), w.store.Path(p)) }); err != nil {
			return err
		}
	}
	return nil
}

// Replace puts one new part, which is on the disk, in the place of a run of the base's that hold
// the same together, in every version that has them.
func (w *Work) Replace(old []Part, with Part) error {
	s := w.store
	return s.locked(func() error {
		if err := w.moveParts(&Version{Parts: []Part{with}}); err != nil {
			return err
		}
		for _, v := range s.Versions(w.series) {
			at := slices.Index(v.Parts, old[0])
			if at < 0 || !slices.Equal(v.Parts[at:min(at+len(old), len(v.Parts))], old) {
				continue
			}
			v.Parts = slices.Replace(v.Parts, at, at+len(old), with)
			if err := s.rewrite(v); err != nil {
				return err
			}
		}
		return nil
	})
}

// rewrite durably replaces a note, which is no use of its version.
func (s Store) rewrite(v *Version) error {
	path := s.path(versionsFolder, v.noteName())
	if err := state.WriteRecord(path, v); err != nil {
		return err
	}
	return os.Chtimes(path, time.Time{}, v.Used)
}

// Alone reports whether no other task stands on a version of the series.
func (w *Work) Alone() bool {
	return !slices.ContainsFunc(w.store.works(), func(other *Work) bool {
		return other.series == w.series && other.name != w.name && other.name != tidying
	})
}

func (s Store) works() (all []*Work) {
	for _, name := range s.names(workFolder) {
		if w, err := s.Resume(name); err == nil {
			all = append(all, w)
		}
	}
	return all
}

// End leaves the work's folder for Empty to delete.
func (w *Work) End() error { return w.store.discard(w.Path("")) }

// Delete is End for a work that is not to wait.
func (w *Work) Delete(ctx context.Context) error { return w.store.State.Remove(ctx, w.Path("")) }

// WriteNote replaces a JSON file, without waiting for the disk.
func WriteNote[T any](path string, note T) error {
	text, err := json.Marshal(note)
	if err != nil {
		return err
	}
	return atomicfile.WriteNoSync(path, state.FileMode, text)
}
