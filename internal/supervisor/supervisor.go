// Package supervisor follows an open task: it keeps the journal, and notes what the task's
// containers mount or, in a view, answers at its socket. The scrub that stays with a task, as `run` and `serve` do, is its
// supervisor. A task that outlives its opener has a process of its own for that.
package supervisor

import (
	"context"
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/ledger"
	"github.com/scrub/scrub/internal/scope"
	"github.com/scrub/scrub/internal/source"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/watch"
)

// NoWitness starts the note for a task that has none.
const NoWitness = "the files of containers that remove themselves cannot be told from root's: "

// Supervisor follows one task from this process. Its failures are notes for the task's receipt.
type Supervisor struct {
	e     *enrolment.Enrolment
	stops []func() (note string)
	add   atomic.Pointer[func(watch.Event)]
}

// New returns one that follows nothing yet.
func New(e *enrolment.Enrolment) *Supervisor { return &Supervisor{e: e} }

// Witness notes what the task's containers mount, and which images it pulls, where that matters. It
// returns once it can miss none.
func (s *Supervisor) Witness(ctx context.Context) {
	s.followImages(ctx)
	if !source.NeedsWitness(s.e) {
		return
	}
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	started, ended := make(chan struct{}), make(chan error, 1)
	start := sync.OnceFunc(func() { close(started) })
	go func() {
		defer start()
		ended <- source.Witness(ctx, s.e, start)
	}()
	<-started
	s.onStop(NoWitness, func() error {
		cancel()
		return <-ended
	})
}

// JournalOptions returns those for a journal of the machine's roots.
func JournalOptions(e *enrolment.Enrolment) watch.Options {
	now, _ := e.Scope() // a warm folder's name does not depend on the mounts
	e = e.Sparing(scope.Job{Warm: now.WarmFolders()})
	return watch.Options{Roots: e.Roots(), Skip: e.Ignorer(), MaxBytes: int64(e.Policy.Task.JournalSize)}
}

func (s *Supervisor) openJournal(run string) (*os.File, error) {
	return state.OpenRecord(state.RunPath(s.e.StateDir(), run, state.JournalFile), os.O_WRONLY|os.O_CREATE|os.O_APPEND)
}

// Journal adds what happens in the roots to a run's journal, and what Record is given.
func (s *Supervisor) Journal(ctx context.Context, run string, o watch.Options) error {
	journal, err := s.openJournal(run)
	if err != nil {
		return err
	}
	o.Journal = journal
	watcher, err := watch.Start(context.WithoutCancel(ctx), o)
	if err != nil {
		journal.Close()
		return err
	}
	s.record(watcher.Record, func() error { return errors.Join(watcher.Stop(), journal.Close()) })
	return nil
}

// Join is Journal for a task whose journal another process keeps: it adds only what Record is given.
func (s *Supervisor) Join(run string) error {
	journal, err := s.openJournal(run)
	if err != nil {
		return err
	}
	s.record(watch.Appender(journal, int64(s.e.Policy.Task.JournalSize)), journal.Close)
	return nil
}

func (s *Supervisor) record(add func(watch.Event), stop func() error) {
	s.add.Store(&add)
	s.onStop("the journal is incomplete: ", func() error {
		s.add.Store(nil)
		return stop()
	})
}

// Record adds what scrub itself has seen to the journal, if there is one. Any goroutine may call it.
func (s *Supervisor) Record(e watch.Event) {
	if add := s.add.Load(); add != nil {
		e.Time = time.Now()
		(*add)(e)
	}
}

func (s *Supervisor) onStop(prefix string, stop func() error) {
	s.stops = append(s.stops, func() string {
		if err := stop(); err != nil {
			return prefix + err.Error()
		}
		return ""
	})
}

// Stop writes down all that happened before the call, and returns the notes. It may be called again.
func (s *Supervisor) Stop() (notes []string) {
	for _, stop := range s.stops {
		if note := stop(); note != "" {
			notes = append(notes, note)
		}
	}
	s.stops = nil
	return notes
}

// Outlast returns when ctx ends, or when a run is no longer open.
func Outlast(ctx context.Context, e *enrolment.Enrolment, run string) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(5 * time.Second):
			if record, err := ledger.ReadAt(e.StateDir()); err != nil || record.Task(run) == nil {
				return
			}
		}
	}
}
