package saved

import (
	"errors"
	"io/fs"
	"os"

	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/step"
)

// A layer's modes and owners are part of its content, and a task that can reach the store changes
// them all with one `chmod -R` over its home. So does state.Dir.Reclaim, which follows a `chown -R`.
// Whatever rights these add or take away, they change one of two empty files too.
var witnesses = map[string]fs.FileMode{"least-rights": 0o400, "most-rights": 0o777}

// spoiltMark is in the folder of a work that was open when that happened.
const spoiltMark = "spoilt"

var errSpoilt = errors.New("the modes in scrub's own folder were changed meanwhile, as by `chmod -R`")

// disturbed reports whether the modes in the store may not be those that were saved.
func (s Store) disturbed() bool {
	for name, mode := range witnesses {
		if info, err := os.Lstat(s.path(name)); err != nil || info.Mode() != mode || info.Size() > 0 {
			return true
		}
	}
	return false
}

func (w *Work) spoilt() bool { return w.marked(spoiltMark) || w.store.disturbed() }

// recover gives up all that a disturbance may have altered, and only then sets new witnesses.
// The caller holds the store's lock.
func (s Store) recover() error {
	if !s.disturbed() {
		return nil
	}
	for _, w := range s.works() {
		if err := w.mark(spoiltMark); err != nil {
			return err
		}
	}
	if err := errors.Join(s.remove(s.notes(func(of Series) bool { return of.Kind != Bundle })), s.sync(versionsFolder)); err != nil {
		return err
	}
	for name, mode := range witnesses {
		if err := s.discard(s.path(name)); err != nil {
			return err
		}
		err := step.Do(func() error {
			f, err := state.OpenRecord(s.path(name), os.O_WRONLY|os.O_CREATE|os.O_EXCL)
			if err != nil {
				return err
			}
			return errors.Join(f.Chmod(mode), f.Close())
		})
		if err != nil {
			return err
		}
	}
	return nil
}
