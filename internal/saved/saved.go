// Package saved is the store of what tasks hand on to later tasks with the same labels.
// A version never changes, and appears whole or not at all:
//
//	versions/SERIES.N.json  a note that lists its parts; its time is that of its last use
//	parts/ID                a folder or a file, which versions may share
//	work/NAME               a task's own copy, or a version in the making, with the parts that it needs
//	spent                   what waits to be deleted
//	least-rights            with most-rights, shows that nobody has changed the modes in here
package saved

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/rules"
)

const (
	versionsFolder = "versions"
	partsFolder    = "parts"
	workFolder     = "work"
	spentFolder    = "spent"

	defaultAge = 30 * 24 * time.Hour
	// By default the store may take one part in diskShare of its disk.
	diskShare = 4
)

// Store is one enrolment's. Several processes may use it at once.
type Store struct {
	State  *state.Dir
	Bounds rules.Saved
}

func (s Store) path(names ...string) string {
	return filepath.Join(s.State.Path(state.SavedFolder), filepath.Join(names...))
}

// Cap returns how many bytes the versions may take together.
func (s Store) Cap() int64 { return cmp.Or(int64(s.Bounds.Size), s.State.Total().Bytes/diskShare) }

// Expiry returns when a version stops being handed on, or zero for never.
func (s Store) Expiry(v *Version) time.Time {
	if v.Kind == Bundle {
		return time.Time{}
	}
	since := v.Begun
	if v.Kind == Snapshot {
		since = cmp.Or(v.Used, v.Saved)
	}
	return since.Add(cmp.Or(time.Duration(s.Bounds.Age), defaultAge))
}

func (s Store) expired(v *Version) bool {
	expiry := s.Expiry(v)
	return !expiry.IsZero() && time.Now().After(expiry) && !s.inUse(v)
}

// exists reports whether anything was ever saved, or begun.
func (s Store) exists() bool {
	_, err := os.Lstat(s.path())
	return err == nil
}

// locked runs a change of the notes, or of who needs which part. Nothing slow happens in one.
func (s Store) locked(change func() error) error {
	for _, name := range []string{versionsFolder, partsFolder, workFolder, spentFolder} {
		if err := os.MkdirAll(s.path(name), 0o700); err != nil {
			return err
		}
	}
	unlock, err := s.lock()
	if err != nil {
		return err
	}
	defer unlock()
	return change()
}

func (s Store) lock() (unlock func(), err error) {
	folder, err := os.OpenFile(s.path(), os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil, err
	}
	err = unix.EINTR
	for errors.Is(err, unix.EINTR) {
		err = unix.Flock(int(folder.Fd()), unix.LOCK_EX)
	}
	if err != nil {
		folder.Close()
		return nil, err
	}
	return func() { folder.Close() }, nil
}

func (s Store) names(folder string) (names []string) {
	entries, _ := os.ReadDir(s.path(folder) + "/") // made on first use; the slash keeps a pipe from being opened
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}
