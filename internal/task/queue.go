package task

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/lifecycle"
	"github.com/scrub/scrub/internal/state"
)

const crowdedPause = 100 * time.Millisecond

// Queue opens an enrolment for use, which is about to gate a task. It waits for
// maintenance. For a task that may run beside others it also waits for the lock, and
// for room, and tells of that once.
func Queue(ctx context.Context, o enrolment.Options, fresh, confined bool, tell func(string), use func(*enrolment.Enrolment) error) error {
	site, err := enrolment.Locate(o)
	if err != nil {
		return err
	}
	if setup, err := site.ReadPolicy(); err == nil { // Open reports any fault
		fresh, confined = fresh || setup.Policy.Task.Fresh, confined || setup.Policy.Confine.Required
	}
	o.Outline = fresh
	for told := false; ; told = true {
		if err := site.AwaitGate(ctx); err != nil {
			return err
		}
		err := WithOpen(ctx, o, fresh && confined, use)
		if !errors.Is(err, lifecycle.ErrCrowded) {
			return err
		}
		if !told && tell != nil {
			tell("waiting for other fresh tasks to end")
		}
		time.Sleep(crowdedPause)
		if err := context.Cause(ctx); err != nil {
			return err
		}
	}
}

// WithOpen opens an enrolment for the length of use. If patient, it waits for the lock.
func WithOpen(ctx context.Context, o enrolment.Options, patient bool, use func(*enrolment.Enrolment) error) (err error) {
	var e *enrolment.Enrolment
	late := enrolment.Await(ctx, func() bool {
		e, err = enrolment.Open(o)
		return !patient || !errors.Is(err, state.ErrBusy)
	})
	if err := cmp.Or(late, err); err != nil {
		return err
	}
	defer e.Close()
	return use(e)
}
