// Package state keeps what scrub stores for one enrolment: the baseline with
// its copies and stamps, and the records of tasks and runs. Whatever it writes
// appears whole or not at all.
package state

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/scope"
	"github.com/scrub/scrub/internal/sys/atomicfile"
	"github.com/scrub/scrub/internal/sys/tree"
)

// PolicyName is the policy's file where it lies in the state folder.
const PolicyName = "policy.toml"

// ImagesFolder holds copies of the recorded container images.
const ImagesFolder = "images"

// WatcherSocket is where a gate asks whether the roots have changed.
const WatcherSocket = "watcher.sock"

// dropInsName is the folder beside it, which is the operator's.
const dropInsName = "policy.d"

// FileMode is that of every stored file.
const FileMode = 0o600

const pending = atomicfile.Suffix

// ownNames is all that scrub writes at the top of the folder.
var ownNames = append(strings.Fields(`baseline baseline.stamps boot boot.stamps
	task.json runs bundles unshipped pins cache.memo scan.memo search.memo ledger reserve preset.json views held trash images saved`),
	string(Sightings), string(Revival), string(Traces), string(Opening), string(Serving), string(Changes), string(Exposures), string(Loan),
	fingerprintKeyName, WatcherSocket, string(chainNote), string(SystemSketch), string(LeftSketch))

// ErrBusy means that the folder is locked.
var ErrBusy = errors.New("another scrub is at work")

// Dir is an enrolment's state folder.
type Dir struct {
	path string
	lock *os.File
}

// At names a state folder, without touching it.
func At(path string) *Dir { return &Dir{path: path} }

// Path returns the path of a name in the folder, or the folder's own for "".
func (d *Dir) Path(name string) string { return filepath.Join(d.path, name) }

// Lock keeps every other scrub from changing this enrolment until Unlock, or
// the end of the process.
func (d *Dir) Lock() error {
	folder, err := os.OpenFile(d.path, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	if err := unix.Flock(int(folder.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		folder.Close()
		if errors.Is(err, unix.EWOULDBLOCK) {
			return fault.New("wait for it to end, then try again; beside `scrub serve`, use `scrub baseline update --wait`, or stop its service",
				"%w on %s, so nothing was done", ErrBusy, d.path)
		}
		return fmt.Errorf("lock %s: %w", d.path, err)
	}
	d.lock = folder
	if os.Geteuid() != 0 {
		d.Reclaim()
	}
	return nil
}

// Reclaim undoes a task's `chmod -R` or `chown -R` over the locked folder. It
// is only for tasks that run as scrub's own user: from any other, a folder that
// it could write is refused. A failure shows when something is written.
func (d *Dir) Reclaim() {
	var stat unix.Stat_t
	if unix.Fstat(int(d.lock.Fd()), &stat) != nil || stat.Mode&0o7777 == 0o700 && int(stat.Uid) == os.Geteuid() {
		return
	}
	_ = filepath.WalkDir(d.path, func(path string, entry fs.DirEntry, _ error) error {
		_ = os.Lchown(path, os.Geteuid(), os.Getegid())
		if entry != nil && entry.IsDir() {
			_ = os.Chmod(path, 0o700)
		} else if entry != nil && entry.Type().IsRegular() {
			_ = os.Chmod(path, 0o600)
		}
		return nil
	})
}

// Locked reports whether this process holds the lock.
func (d *Dir) Locked() bool { return d.lock != nil }

// Unlock gives up the lock, if it is held.
func (d *Dir) Unlock() {
	if d.lock != nil {
		// Closing alone would leave it with any child that another goroutine is just starting.
		_ = unix.Flock(int(d.lock.Fd()), unix.LOCK_UN)
		d.lock.Close()
		d.lock = nil
	}
}

// open refuses a link or a pipe in place of a stored file.
func (d *Dir) open(name string) (*os.File, int64, error) {
	f, err := os.OpenFile(d.Path(name), os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, 0, err
	}
	info, err := f.Stat()
	if err == nil && !info.Mode().IsRegular() {
		err = fmt.Errorf("%s is not a regular file", f.Name())
	}
	if err != nil {
		f.Close()
		return nil, 0, err
	}
	return f, info.Size(), nil
}

// Read returns a stored file of up to 1 GiB.
func (d *Dir) Read(name string) ([]byte, error) {
	f, size, err := d.open(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	if size > 1<<30 {
		return nil, fmt.Errorf("%s is larger than 1 GiB", f.Name())
	}
	data := make([]byte, size)
	_, err = io.ReadFull(f, data)
	return data, err
}

// Write replaces a stored file, durably. The caller holds the lock.
func (d *Dir) Write(name string, data []byte) error {
	return atomicfile.Write(d.Path(name), FileMode, data)
}

// Unknown returns the paths in the folder that are neither scrub's own nor
// part of the given records, either of which may be nil.
func (d *Dir) Unknown(baseline, boot *Manifest) (paths []string, err error) {
	for folder, own := range map[Record][]string{"": append([]string{dropInsName}, ownNames...), Baseline: baseline.files(), Boot: boot.files()} {
		entries, err := os.ReadDir(d.Path(string(folder)))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		for _, entry := range entries {
			if !slices.Contains(own, entry.Name()) {
				paths = append(paths, filepath.Join(d.path, string(folder), entry.Name()))
			}
		}
	}
	slices.Sort(paths)
	return paths, nil
}

// IsLeftover reports whether an unknown path has a name that scrub itself leaves
// behind when it is killed.
func (d *Dir) IsLeftover(path string) bool {
	name, inRecord := filepath.Base(path), filepath.Dir(path) != d.path
	stem, unfinished := strings.CutSuffix(name, pending)
	if inRecord {
		return stem == manifestName || strings.HasSuffix(stem, packSuffix) || strings.HasSuffix(stem, previousSuffix)
	}
	return unfinished && (stem == PolicyName || slices.Contains(ownNames, stem))
}

// Owned returns the paths of scrub's own entries, with the baseline last.
func (d *Dir) Owned() (paths []string) {
	for _, name := range slices.Backward(ownNames) {
		paths = append(paths, d.Path(name+pending), d.Path(name))
	}
	return paths
}

// Remove deletes a file or a tree in the folder, if it is there, and refuses any other path.
func (d *Dir) Remove(ctx context.Context, path string) error {
	return tree.Remove(ctx, scope.Owned(d.path), path)
}
