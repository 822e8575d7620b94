package baseline

import (
	"context"

	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/lifecycle"
)

// OpenAndBoot is Boot for one of several programs that start with the machine. While
// another has the lock it waits, unless the boot is recorded or it is too late for that.
func OpenAndBoot(ctx context.Context, o enrolment.Options) (recorded bool, warnings []string, err error) {
	var already bool
	e, err := enrolment.Await(ctx, o, enrolment.Wait{Patient: func() (mayStill bool) {
		already, mayStill = peekAtBoot(o)
		return mayStill
	}})
	if already {
		return false, nil, nil
	}
	if err != nil {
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
