package saved

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/step"
)

const (
	// tidying is the work of whoever has the turn to tidy.
	tidying = "tidying"
	// withdrawnMark is in the folder of a work whose base has been dropped.
	withdrawnMark = "withdrawn"
)

func (s Store) discard(path string) error {
	err := step.Do(func() error { return os.Rename(path, s.path(spentFolder, rand.Text())) })
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil: // even a new name may need room
		return s.State.Remove(context.Background(), path)
	}
	return nil
}

// Sweep ends the work of the runs that are not open. The caller holds the enrolment's lock.
func (s Store) Sweep(open func(run string) bool) (err error) {
	for _, name := range s.names(workFolder) {
		run, _, _ := strings.Cut(name, ".")
		if name != tidying && !open(run) {
			err = errors.Join(err, s.discard(s.path(workFolder, name)))
		}
	}
	return err
}

// Drop takes every version of a series away. A task that stands on one can save nothing on top of it.
func (s Store) Drop(of Series) error {
	return s.locked(func() error {
		for _, w := range s.works() {
			if w.series != of || w.Base == nil {
				continue
			}
			if err := w.mark(withdrawnMark); err != nil {
				return err
			}
		}
		return errors.Join(s.remove(s.notes(of.is)), s.sync(versionsFolder), s.collect())
	})
}

// Flush waits until all that has been written in the store is on the disk.
func (s Store) Flush() error { return s.flush(versionsFolder, unix.Syncfs) }

// Sync makes the versions that are there outlast a loss of power. Until then, each leaves the one
// before it in the store.
func (s Store) Sync() error {
	fresh := slices.DeleteFunc(s.All(), func(v *Version) bool { return v.Unsynced == "" })
	if len(fresh) == 0 {
		return nil
	}
	if err := s.Flush(); err != nil {
		return err
	}
	return s.locked(func() (err error) {
		for _, was := range fresh {
			v, gone := s.read(was.noteName())
			if gone == nil && v.Digest == was.Digest {
				v.Unsynced = ""
				err = errors.Join(err, s.rewrite(v))
			}
		}
		return err
	})
}

// Trim drops what is expired, lost or superseded, and then the series that were used longest
// ago, until the rest is within the cap.
func (s Store) Trim() error {
	if !s.exists() {
		return nil
	}
	return s.locked(func() error {
		if err := s.trimBundles(); err != nil {
			return err
		}
		all := s.bySeries()
		for i, versions := range all {
			newestSynced := lastIndex(versions, func(v *Version) bool { return v.Unsynced == "" })
			first := max(0, newestSynced)
			if err := s.forget(versions[:first]); err != nil {
				return err
			}
			all[i] = versions[first:]
		}
		snapshots, all := splitSnapshots(all)
		total := Bytes(snapshots)
		for _, versions := range all {
			total += bytesOf(versions)
		}
		for ; total > s.Cap() && len(all) > 0; all = all[1:] {
			if err := s.forget(all[0]); err != nil {
				return err
			}
			total -= bytesOf(all[0])
		}
		return s.collect()
	})
}

func lastIndex(versions []*Version, test func(*Version) bool) int {
	for i, v := range slices.Backward(versions) {
		if test(v) {
			return i
		}
	}
	return -1
}

// bySeries returns the versions of each series that can be made again, from the one that was
// used longest ago. Bundles cannot, so they give way to nothing.
func (s Store) bySeries() (all [][]*Version) {
	for _, v := range s.All() {
		if len(all) == 0 || all[len(all)-1][0].Series != v.Series {
			all = append(all, nil)
		}
		all[len(all)-1] = append(all[len(all)-1], v)
	}
	all = slices.DeleteFunc(all, func(versions []*Version) bool { return versions[0].Kind == Bundle })
	slices.SortFunc(all, func(a, b []*Version) int { return a[len(a)-1].Used.Compare(b[len(b)-1].Used) })
	return all
}

// bytesOf counts the newest alone, since the others stay only until that is synced.
func bytesOf(versions []*Version) int64 {
	_, bytes := versions[len(versions)-1].Size()
	return bytes
}

// collect discards the notes that no task may be given, and the parts that nothing needs. While
// there is a note of a newer scrub's, any part may be needed.
func (s Store) collect() (err error) {
	var needing []*Version
	for _, name := range s.names(versionsFolder) {
		switch v, unread := s.read(name); {
		case errors.Is(unread, state.ErrNewerRecord):
			return err
		case unread == nil && s.offered(v):
			needing = append(needing, v)
		case isBundleNote(name):
			needing = append(needing, s.asFarAsRead(name))
		default:
			err = errors.Join(err, s.discard(s.path(versionsFolder, name)))
		}
	}
	for _, w := range s.works() {
		needing = append(needing, w.Base)
	}
	for _, id := range s.names(partsFolder) {
		has := func(v *Version) bool {
			return v != nil && slices.ContainsFunc(v.Parts, func(p Part) bool { return p.ID == id })
		}
		if !slices.ContainsFunc(needing, has) {
			err = errors.Join(err, s.discard(s.path(partsFolder, id)))
		}
	}
	return err
}

func isBundleNote(name string) bool {
	n, ok := parseNote(name)
	return ok && isBundle(n.Series)
}

// asFarAsRead returns what a damaged note still says.
func (s Store) asFarAsRead(name string) *Version {
	v := &Version{}
	_ = state.ReadRecord(s.path(versionsFolder, name), v) // then it needs no part
	return v
}

// Empty deletes what waits for that.
func (s Store) Empty(ctx context.Context) (err error) {
	for _, name := range s.names(spentFolder) {
		err = errors.Join(err, s.State.Remove(ctx, s.path(spentFolder, name)))
	}
	return err
}

// Yield deletes until the disk has this much free, in the order of Trim, and reports whether it has.
func (s Store) Yield(ctx context.Context, need state.Room) (enough bool) {
	roomy := func() bool { return s.State.Free().Covers(need) }
	if roomy() || !s.exists() {
		return roomy()
	}
	_ = s.Empty(ctx) // a failure shows in the write that needed the room
	_, yielding := splitSnapshots(s.bySeries())
	for _, versions := range yielding {
		if roomy() {
			break
		}
		_ = s.locked(func() error { return errors.Join(s.forget(versions), s.collect()) }) // likewise
		_ = s.Empty(ctx)
	}
	return roomy()
}

// Untidy reports whether Tidy has anything to do, but for what due says of a version.
func (s Store) Untidy(due func(*Version) bool) bool {
	all := s.All()
	return len(s.names(spentFolder)) > 0 || slices.ContainsFunc(all, func(v *Version) bool { return v.Unsynced != "" || due(v) })
}

// Tidy syncs, trims and empties the store, and has rework done on each series whose newest
// version is due for it. It returns at once if another process is at that.
func (s Store) Tidy(ctx context.Context, due func(*Version) bool, rework func(*Work) error) error {
	if !s.exists() {
		return nil
	}
	turn, err := os.Open(s.path(spentFolder) + "/")
	if err != nil {
		return err
	}
	defer turn.Close()
	// It looks again after giving up its turn: a later one that found the turn taken has left.
	for s.Untidy(due) && unix.Flock(int(turn.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil {
		err := errors.Join(s.Sync(), s.Trim(), s.rework(due, rework), s.Trim(), s.Empty(ctx), unix.Flock(int(turn.Fd()), unix.LOCK_UN))
		if err != nil {
			return err
		}
	}
	return nil
}

// StopTidying waits for the process that is tidying, and keeps any other from it until resume.
func (s Store) StopTidying(ctx context.Context) (resume func(), err error) {
	turn, missing := os.Open(s.path(spentFolder) + "/")
	if missing != nil { // nor can anyone else take the turn
		return func() {}, nil //nolint:nilerr // see above
	}
	for errors.Is(unix.Flock(int(turn.Fd()), unix.LOCK_EX|unix.LOCK_NB), unix.EWOULDBLOCK) {
		select {
		case <-ctx.Done():
			turn.Close()
			return nil, context.Cause(ctx)
		case <-time.After(20 * time.Millisecond):
		}
	}
	return func() { turn.Close() }, nil
}

func (s Store) rework(due func(*Version) bool, rework func(*Work) error) (err error) {
	for _, versions := range s.bySeries() {
		if !slices.ContainsFunc(versions, due) {
			continue
		}
		w := &Work{store: s, series: versions[0].Series, name: tidying}
		failure := s.locked(func() error {
			w.Base = s.Newest(w.series)
			return w.claim()
		})
		if failure == nil && w.Base != nil && due(w.Base) {
			failure = rework(w)
		}
		err = errors.Join(err, failure)
	}
	return errors.Join(err, s.discard(s.path(workFolder, tidying)))
}
