package task

import (
	"context"
	"errors"
	"io"
	"os"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/ledger"
	"github.com/scrub/scrub/internal/lifecycle"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/supervisor"
	"github.com/scrub/scrub/watch"
)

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
	c := lifecycle.Of(e)
	record, err := c.Ledger.Read()
	if err != nil {
		return err
	}
	if t := record.InPlace(); t.Watched() {
		o.Started(t.Run, "following its journal")
		return follow(ctx, e, t, o.Live)
	}
	run, own, err := enlistWatcher(ctx, c)
	if err != nil {
		return err
	}
	s, how := supervisor.New(e), supervisor.JournalOptions(e)
	how.Backend, how.Live = o.Backend, o.Live
	if err := s.Journal(ctx, run, how); err != nil {
		return errors.Join(err, withdrawWatcher(ctx, c, run, own))
	}
	if own {
		o.Started(run, "writing its journal; no task is open, so the next gate or scrub ends this watch, and `scrub begin --watch` would follow a task")
	} else {
		o.Started(run, "writing its journal")
	}
	supervisor.Outlast(ctx, e, run)
	if notes := s.Stop(); len(notes) > 0 {
		return errors.New(notes[0])
	}
	return nil
}

// enlistWatcher makes this process the watcher of the open task, or of a run of its own.
func enlistWatcher(ctx context.Context, c *lifecycle.Controller) (run string, own bool, err error) {
	if err := c.Lock(ctx, enrolment.Wait{}); err != nil {
		return "", false, err
	}
	defer c.Store.Unlock()
	record, err := c.Ledger.Read()
	switch {
	case err != nil:
		return "", false, err
	case len(record.Isolated()) > 0:
		return "", false, fault.New("read its journal with `scrub log`", "a fresh task is open, and keeps its own journal")
	case record.InPlace().Watched():
		return "", false, errors.New("another watcher has just started")
	}
	run, own = record.InPlace().Name(), record.InPlace() == nil
	if own {
		if err := recordOpening(ctx, c.Host); err != nil {
			return "", false, err
		}
		receipt := c.Log.NewReceipt(audit.WatchCommand)
		if err := c.Log.NewRun(receipt); err != nil {
			return "", false, err
		}
		run = receipt.Run
		if err := c.Ledger.OpenWatch(run); err != nil {
			return "", false, err
		}
	}
	return run, own, c.Ledger.WatchedBy(run, os.Getpid())
}

// withdrawWatcher undoes that, for a watcher that could not start.
func withdrawWatcher(ctx context.Context, c *lifecycle.Controller, run string, own bool) error {
	if err := c.Lock(ctx, enrolment.Wait{Patient: enrolment.Always}); err != nil {
		return err
	}
	defer c.Store.Unlock()
	record, err := c.Ledger.Read()
	switch {
	case err != nil || record.Task(run) == nil:
		return err
	case own:
		return errors.Join(c.Ledger.DropWatch(run), c.Store.Remove(ctx, state.RunPath(c.StateDir(), run, "")))
	}
	return c.Ledger.WatchedBy(run, 0)
}

// follow reads a journal as it grows, for as long as its watcher lives.
func follow(ctx context.Context, e *enrolment.Enrolment, open *ledger.Task, live func(watch.Event)) error {
	alive := func() bool {
		select {
		case <-ctx.Done():
			return false
		case <-time.After(100 * time.Millisecond):
			record, err := ledger.ReadAt(e.StateDir())
			return err == nil && record.Task(open.Run).Watched()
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
