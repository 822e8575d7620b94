package held

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/scan"
	"github.com/scrub/scrub/internal/scope"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/stage"
	"github.com/scrub/scrub/internal/sys/step"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/internal/trash"
	"github.com/scrub/scrub/rules"
)

// A large tree is moved first and sifted for credentials afterwards, so that the wipe need not
// wait. Nothing is read from it until then: whoever comes before the helper does its work.

const sifterName = "scrub-sift"

var sifter = stage.Define(sifterName, siftIdly)

// sifting is the work on one batch.
type sifting struct {
	Folder string
	Trees  places
	Policy rules.Scan
	State  string // the folder that has the key to its fingerprints
}

func (s Store) unsiftedPath(b Batch, item Item) string {
	return s.path(b, unsiftedName, strconv.Itoa(item.Moved))
}

func (s Store) sifting(b Batch, items []Item) sifting {
	work := sifting{s.path(b), places{}, s.e.ScanPolicy(), s.e.StateDir()}
	for _, item := range items {
		if at := s.unsiftedPath(b, item); item.Moved != 0 && exists(at) {
			work.Trees[at] = item.Path
		}
	}
	return work
}

// do may run beside another of its kind, since each removes all that it finds before it moves a tree on.
func (work sifting) do(ctx context.Context) error {
	holders, err := work.Trees.search(ctx, scan.Options{Policy: work.Policy, Key: state.At(work.State).FingerprintKey()})
	if err != nil {
		return err
	}
	own := scope.Owned(work.Folder)
	for _, at := range holders {
		if err := remove(ctx, own, at); err != nil {
			return err
		}
	}
	for at := range work.Trees {
		err := step.Do(func() error { return os.Rename(at, filepath.Join(work.Folder, movedName, filepath.Base(at))) })
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// remove deletes an entry, whatever the mode and flags of its folder.
func remove(ctx context.Context, may tree.Permit, path string) error {
	relock := tree.Unlock(filepath.Dir(path))
	defer relock()
	return tree.Remove(ctx, may, path)
}

// SiftLater starts a helper for what is yet to be sifted. If that fails, the next scrub starts another.
func (s Store) SiftLater() {
	var all []sifting
	for _, b := range s.Batches() {
		waiting, _ := os.ReadDir(s.path(b, unsiftedName) + "/") // most have no such folder
		if len(waiting) == 0 || b.Run == "" {
			continue
		}
		if index, err := s.Index(b); err == nil {
			all = append(all, s.sifting(b, index.Items))
		}
	}
	if len(all) > 0 {
		_, _ = trash.InBackground(sifter, all)
	}
}

func siftIdly(all []sifting) (code int) {
	trash.BeIdle(sifterName)
	for _, work := range all {
		turn, err := os.Open(work.Folder)
		if err != nil { // the batch has been dropped
			continue
		}
		taken := unix.Flock(int(turn.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil
		if !taken && work.do(context.Background()) != nil {
			code = 1
		}
		turn.Close()
	}
	return code
}
