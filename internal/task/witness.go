package task

import (
	"context"
	"sync"

	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/source"
)

const noWitness = "the files of containers that remove themselves cannot be told from root's: "

// witness notes what the task's containers mount, until stop. It returns once it
// can miss none.
func witness(ctx context.Context, e *enrolment.Enrolment) (stop func() error) {
	if !source.NeedsWitness(e) {
		return func() error { return nil }
	}
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	started, ended := make(chan struct{}), make(chan error, 1)
	start := sync.OnceFunc(func() { close(started) })
	go func() {
		defer start()
		ended <- source.Witness(ctx, e, start)
	}()
	<-started
	return func() error {
		cancel()
		return <-ended
	}
}

// startWitness is witness for a task that outlives this process. The next scrub ends it.
func startWitness(e *enrolment.Enrolment, run string) error {
	if !source.NeedsWitness(e) {
		return nil
	}
	return startHelper(source.WitnessName, e, run, func(int) error { return nil })
}

func witnessInBackground(ctx context.Context, e *enrolment.Enrolment, run string) error {
	stop := witness(ctx, e)
	sayReady()
	outlast(ctx, e, run)
	return stop()
}
