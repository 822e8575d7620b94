package baseline

import (
	"cmp"
	"context"
	"errors"

	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/lifecycle"
	"github.com/scrub/scrub/internal/state"
)

// OpenAndBoot is Boot for one of several programs that start with the machine. While
// another has the lock it waits, unless the boot is recorded or it is too late for that.
func OpenAndBoot(ctx context.Context, o enrolment.Options) (recorded bool, warnings []string, err error) {
	var e *enrolment.Enrolment
	late := enrolment.Await(ctx, func() (done bool) {
		if e, err = enrolment.Open(o); !errors.Is(err, state.ErrBusy) {
			return true
		}
		already, mayStill := peekAtBoot(o)
		if already {
			err = nil
		}
		return !mayStill
	})
	if err := cmp.Or(late, err); err != nil || e == nil {
		return false, nil, err
	}
	defer e.Close()
	booted, warnings, err := Boot(ctx, e)
	return booted != nil, warnings, err
}

// peekAtBoot says, without the lock, whether this boot is recorded, and if not whether it still may be.
func peekAtBoot(o enrolment.Options) (already, mayStill bool) {
	o.ReadOnly, o.Outline = true, true
	e, err := enrolment.Open(o)
	if err != nil {
		return false, false
	}
	defer e.Close()
	if e.ThisBoot() != nil {
		return true, false
	}
	use, err := lifecycle.Of(e).BootUse()
	return false, err == nil && !use.Task
}
