package enrolment

import (
	"cmp"
	"context"
	"errors"
	"os"
	"time"

	"github.com/scrub/scrub/internal/state"
)

const pollInterval = 25 * time.Millisecond

// Await polls until done, or until ctx ends.
func Await(ctx context.Context, done func() bool) error {
	for !done() {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(pollInterval):
		}
	}
	return nil
}

// AwaitGate returns once no maintenance holds the gate, be it at work or waiting for
// its turn. The task user's own scrub does not wait, since that would end it.
func (s Site) AwaitGate(ctx context.Context) error {
	if s.User.IsCaller() || os.Geteuid() != 0 {
		return nil
	}
	return Await(ctx, func() bool { return !s.Store.Held() })
}

// AwaitMaintenance is AwaitGate for a job that a runner has taken already. Maintenance
// that has not begun is waiting for that job, so it is no obstacle.
func (s Site) AwaitMaintenance(ctx context.Context) error {
	return Await(ctx, func() bool {
		if !s.Store.Held() {
			return true
		}
		defer s.Store.Unlock()
		return !errors.Is(s.Store.Lock(), state.ErrBusy)
	})
}

// AwaitLock takes the lock once whoever has it is done.
func (s Site) AwaitLock(ctx context.Context) (err error) {
	late := Await(ctx, func() bool {
		err = s.Store.Lock()
		return !errors.Is(err, state.ErrBusy)
	})
	return cmp.Or(late, err)
}
