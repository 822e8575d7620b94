package task

import (
	"context"
	"errors"
	"sync"

	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/lifecycle"
)

// Queue opens an enrolment for use, which is about to gate a task. It waits for
// maintenance. For a task that may run beside others it also waits for the lock, and
// for room, and tells of that once.
func Queue(ctx context.Context, o enrolment.Options, fresh, confined bool, tell func(string), use func(*enrolment.Enrolment) error) error {
	site, err := enrolment.Locate(o)
	if err != nil {
		return err
	}
	wait := enrolment.Wait{Ready: site.GateIsFree}
	setup, err := site.ReadPolicy()                              // opening it reports any fault
	o.Outline = err == nil && (fresh || setup.Policy.Task.Fresh) // its gate may need none of the recorded files
	if err == nil && lifecycle.Sociable(setup.Policy, fresh, confined) {
		tellOnce := sync.OnceFunc(func() {
			if tell != nil {
				tell("waiting for other fresh tasks to end")
			}
		})
		wait.Patient = enrolment.Always
		wait.Ready = func() bool {
			crowded := lifecycle.MustQueue(setup)
			if crowded {
				tellOnce()
			}
			return !crowded && site.GateIsFree()
		}
	}
	for {
		err := WithOpen(ctx, o, wait, use)
		if !errors.Is(err, lifecycle.ErrCrowded) || wait.Patient == nil {
			return err
		}
		setup, err = site.ReadPolicy()
		if err != nil { // parallel may have been lowered
			return err
		}
	}
}

// WithOpen opens an enrolment for the length of use.
func WithOpen(ctx context.Context, o enrolment.Options, wait enrolment.Wait, use func(*enrolment.Enrolment) error) error {
	e, err := enrolment.Await(ctx, o, wait)
	if err != nil {
		return err
	}
	defer e.Close()
	return use(e)
}
