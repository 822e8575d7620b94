package source

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/source/cache"
)

// PinLockfiles reads the caches' lockfiles that a task could write, so that later
// scrubs go by what they hold now. Call it only between tasks.
func PinLockfiles(e *enrolment.Enrolment) error {
	if err := e.MayChange(); err != nil || len(e.Policy.Cache) == 0 {
		return err
	}
	now, err := e.Scope()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), pinTime)
	defer cancel()
	for _, c := range cachesOf(e, now, e.Policy.Cache) {
		if err := pin(ctx, e, c); err != nil {
			return fault.New("correct the lockfile, or the [[cache]] for "+c.Path+" in "+e.PolicyFile, "read a cache's lockfile: %w", err)
		}
	}
	return nil
}

func pin(ctx context.Context, e *enrolment.Enrolment, c cache.Cache) error {
	name := filepath.Join(pinsFolder, c.PinName())
	old, _ := e.Store.Read(name) // there may be none yet
	pinned, err := c.Pin(ctx, old)
	if err != nil || bytes.Equal(old, pinned) {
		return err
	}
	if err := os.Mkdir(e.Store.Path(pinsFolder), 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return e.Store.Write(name, pinned)
}
