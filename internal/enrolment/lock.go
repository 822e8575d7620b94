package enrolment

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/scrub/scrub/internal/state"
)

const (
	firstPause   = 5 * time.Millisecond
	longestPause = 50 * time.Millisecond
)

// Wait says when to take an enrolment's lock. The zero value tries once.
type Wait struct {
	// Ready, if set, must hold before the lock is tried, and still once it is taken.
	Ready func() bool
	// Patient, if set, says whether to go on waiting while another has the lock.
	Patient func() bool
}

// Always is the Patient of a caller that waits for as long as it takes.
func Always() bool { return true }

// Lock takes the enrolment's lock. Nothing else waits for it.
func (s Site) Lock(ctx context.Context, w Wait) error {
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		if settled, err := s.tryLock(w); settled {
			return err
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(pause):
		}
	}
}

func (s Site) tryLock(w Wait) (settled bool, err error) {
	ready := func() bool { return w.Ready == nil || w.Ready() }
	if !ready() {
		return false, nil
	}
	// Nobody has asked for the close of an abandoned task, so it must fail no caller.
	closing := s.Store.Runs().Held
	wasClosing := closing()
	switch err := s.Store.Lock(); {
	case errors.Is(err, state.ErrBusy):
		waits := wasClosing || closing() || w.Patient != nil && w.Patient()
		return !waits, err
	case err != nil || ready():
		return true, err
	}
	s.Store.Unlock()
	return false, nil
}

// GateIsFree reports whether no maintenance holds the gate, be it at work or waiting for
// its turn. The task user's own scrub must not wait for that, which would end it.
func (s Site) GateIsFree() bool { return s.User.IsCaller() || os.Geteuid() != 0 || !s.Store.Held() }
