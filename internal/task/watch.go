package task

import (
	"context"
	"errors"
	"io"
	"os"
	"time"

	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/lifecycle"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/watch"
)

const watcherName = "scrub-watcher"

// WatchOptions says how to watch in the foreground.
type WatchOptions struct {
	Backend string
	Started func(run, how string) // called once nothing more can be missed
	Live    func(watch.Event)
}

// Watch journals the open task until ctx ends or a scrub does. If the task has
// a watcher already, it follows that one's journal. If no task is open it opens
// a run, so that the next scrub can explain what it finds. It holds the lock
// only for a moment.
func Watch(ctx context.Context, e *enrolment.Enrolment, o WatchOptions) error {
	open, err := lifecycle.Of(e).Task()
	if err != nil {
		return err
	}
	if open.Watched {
		o.Started(open.Run, "following its journal")
		return follow(ctx, e, open, o.Live)
	}
	if err := e.Store.Lock(); err != nil {
		return err
	}
	run, err := lifecycle.Of(e).Enlist()
	e.Store.Unlock()
	if err != nil {
		return err
	}
	how := watchOptions(e)
	how.Backend, how.Live = o.Backend, o.Live
	_, stop, err := record(ctx, e, run, how)
	if err != nil {
		return errors.Join(err, withdraw(ctx, e))
	}
	if open.Run == "" {
		o.Started(run, "writing its journal; no task is open, so the next gate or scrub ends this watch, and `scrub begin --watch` would follow a task")
	} else {
		o.Started(run, "writing its journal")
	}
	outlast(ctx, e, run)
	return stop()
}

func withdraw(ctx context.Context, e *enrolment.Enrolment) error {
	if err := e.AwaitLock(ctx); err != nil {
		return err
	}
	defer e.Store.Unlock()
	return lifecycle.Of(e).Withdraw(ctx)
}

func watchOptions(e *enrolment.Enrolment) watch.Options {
	return watch.Options{Roots: e.Roots(), Skip: e.Ignorer(), MaxBytes: int64(e.Policy.Task.JournalSize)}
}

func openJournal(e *enrolment.Enrolment, run string) (*os.File, error) {
	return state.OpenRecord(state.RunPath(e.StateDir(), run, state.JournalFile), os.O_WRONLY|os.O_CREATE|os.O_APPEND)
}

// record adds what happens in the roots to a run's journal, and what it is given, until stop.
func record(ctx context.Context, e *enrolment.Enrolment, run string, o watch.Options) (add func(watch.Event), stop func() error, err error) {
	journal, err := openJournal(e, run)
	if err != nil {
		return nil, nil, err
	}
	o.Journal = journal
	watcher, err := watch.Start(context.WithoutCancel(ctx), o)
	if err != nil {
		journal.Close()
		return nil, nil, err
	}
	return watcher.Record, func() error { return errors.Join(watcher.Stop(), journal.Close()) }, nil
}

// appendTo is record for a journal that another process keeps.
func appendTo(e *enrolment.Enrolment, run string) (add func(watch.Event), stop func() error, err error) {
	journal, err := openJournal(e, run)
	if err != nil {
		return nil, nil, err
	}
	return watch.Appender(journal, int64(e.Policy.Task.JournalSize)), journal.Close, nil
}

// outlast returns when ctx ends, or when the run is no longer open.
func outlast(ctx context.Context, e *enrolment.Enrolment, run string) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(5 * time.Second):
			if open, err := lifecycle.Of(e).Task(); err != nil || open.Run != run {
				return
			}
		}
	}
}

// follow reads a journal as it grows, for as long as its watcher lives.
func follow(ctx context.Context, e *enrolment.Enrolment, open lifecycle.Task, live func(watch.Event)) error {
	alive := func() bool {
		select {
		case <-ctx.Done():
			return false
		case <-time.After(100 * time.Millisecond):
			now, err := lifecycle.Of(e).Task()
			return err == nil && now == open
		}
	}
	for {
		journal, err := state.OpenRecord(state.RunPath(e.StateDir(), open.Run, state.JournalFile), os.O_RDONLY)
		switch {
		case err == nil:
			defer journal.Close()
			return watch.Read(&growing{File: journal, alive: alive}, live)
		case !errors.Is(err, os.ErrNotExist):
			return err
		case !alive():
			return nil
		}
	}
}

// growing is a file that ends only when its writer has.
type growing struct {
	*os.File
	alive func() bool
	ended bool
}

func (g *growing) Read(p []byte) (int, error) {
	for {
		if n, err := g.File.Read(p); !errors.Is(err, io.EOF) || g.ended {
			return n, err
		}
		g.ended = !g.alive()
	}
}

// startWatcher starts the run's watcher, and returns once it watches.
func startWatcher(e *enrolment.Enrolment, run string) error {
	return startHelper(watcherName, e, run, lifecycle.Of(e).WatchedBy)
}

func watchInBackground(ctx context.Context, e *enrolment.Enrolment, run string) error {
	_, stop, err := record(ctx, e, run, watchOptions(e))
	if err != nil {
		return err
	}
	sayReady()
	outlast(ctx, e, run)
	return stop()
}
