package task

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"

	"github.com/scrub/scrub/internal/reuse"
	"github.com/scrub/scrub/internal/source/surface"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/spawn"
	"github.com/scrub/scrub/scrub"
	"github.com/scrub/scrub/watch"
)

const (
	watcherName = "scrub-watcher"
	ready       = "ready"
	readyTime   = 2 * time.Minute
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
func Watch(ctx context.Context, enrolment scrub.Options, o WatchOptions) error {
	enrolment.ReadOnly = true
	m, err := scrub.Open(enrolment)
	if err != nil {
		return err
	}
	defer m.Close()
	t, err := state.ReadTask(m.StateDir())
	if err != nil {
		return err
	}
	if reuse.Watched(t.Open) {
		o.Started(t.Open.Run, "following its journal")
		return follow(ctx, m.StateDir(), t.Open, o.Live)
	}
	enrolment.ReadOnly = false
	run, err := enlist(enrolment)
	if err != nil {
		return err
	}
	stop, err := record(ctx, m, run, o.Backend, o.Live)
	if err != nil {
		return err
	}
	o.Started(run, "writing its journal")
	outlast(ctx, m.StateDir(), run)
	return stop()
}

// enlist makes this process the watcher of the open task, or of a new run.
func enlist(enrolment scrub.Options) (run string, err error) {
	m, err := scrub.Open(enrolment)
	if err != nil {
		return "", err
	}
	defer m.Close()
	t, err := state.ReadTask(m.StateDir())
	switch {
	case err != nil:
		return "", err
	case reuse.Watched(t.Open):
		return "", errors.New("another watcher has just started")
	case t.Open == nil:
		receipt := newReceipt(m, "watch")
		if err := state.NewRun(m.StateDir(), receipt); err != nil {
			return "", err
		}
		t.Open = &state.OpenTask{Run: receipt.Run, Boot: surface.Boot(), Ended: true}
	case t.Open.Boot != surface.Boot():
		t.Open.Boot, t.Open.Holder = surface.Boot(), state.Holder{}
	}
	t.Open.Watcher = identify(os.Getpid())
	return t.Open.Run, state.WriteTask(m.StateDir(), t)
}

// record adds what happens in the roots to a run's journal, until stop.
func record(ctx context.Context, m *scrub.Machine, run, backend string, live func(watch.Event)) (stop func() error, err error) {
	journal, err := state.OpenRecord(state.RunPath(m.StateDir(), run, state.JournalFile), os.O_WRONLY|os.O_CREATE|os.O_APPEND)
	if err != nil {
		return nil, err
	}
	watcher, err := watch.Start(context.WithoutCancel(ctx), watch.Options{
		Roots: m.Roots(), Skip: m.Ignorer(), Journal: journal, MaxBytes: int64(m.Policy().Task.JournalSize), Backend: backend, Live: live,
	})
	if err != nil {
		journal.Close()
		return nil, err
	}
	return func() error { return errors.Join(watcher.Stop(), journal.Close()) }, nil
}

// outlast returns when ctx ends, or when the run is no longer open.
func outlast(ctx context.Context, dir, run string) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(5 * time.Second):
			if t, err := state.ReadTask(dir); err != nil || t.Open == nil || t.Open.Run != run {
				return
			}
		}
	}
}

// follow reads a journal as it grows, for as long as its watcher lives.
func follow(ctx context.Context, dir string, open *state.OpenTask, live func(watch.Event)) error {
	alive := func() bool {
		select {
		case <-ctx.Done():
			return false
		case <-time.After(100 * time.Millisecond):
			return reuse.Watched(open)
		}
	}
	for {
		journal, err := state.OpenRecord(state.RunPath(dir, open.Run, state.JournalFile), os.O_RDONLY)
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

// startWatcher starts this program again as the run's watcher, and returns
// once it watches. It keeps none of the caller's streams or variables, for
// which a CI runner would wait, or by which it would find and kill it.
func startWatcher(m *scrub.Machine, run string) error {
	answer, speaker, err := os.Pipe()
	if err != nil {
		return err
	}
	defer answer.Close()
	cmd := &exec.Cmd{
		Path: "/proc/self/exe", Args: []string{watcherName, m.User(), m.PolicyFile(), m.StateDir(), run},
		Dir: "/", Env: []string{"HOME=" + os.Getenv("HOME")}, Stdout: speaker, SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	spawn.SealInherited()
	err = cmd.Start()
	speaker.Close()
	if err != nil {
		return err
	}
	err = errors.Join(answer.SetReadDeadline(time.Now().Add(readyTime)), state.UpdateTask(m.StateDir(), func(t *state.Task) {
		if t.Open != nil {
			t.Open.Watcher = identify(cmd.Process.Pid)
		}
	}))
	if err == nil {
		var said []byte
		if said, err = io.ReadAll(answer); err == nil && string(said) != ready {
			err = fmt.Errorf("the watcher did not start: %s", bytes.TrimSpace(said))
		}
	}
	if err != nil {
		_, _ = cmd.Process.Kill(), cmd.Wait() // err says why
		return err
	}
	return cmd.Process.Release()
}

// WatcherMain acts as a background watcher if this process was started as one.
// It then returns true, and the caller must exit with the code.
func WatcherMain() (code int, handled bool) {
	if len(os.Args) != 5 || os.Args[0] != watcherName {
		return 0, false
	}
	ctx, cancel := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	defer cancel()
	if err := watchInBackground(ctx, scrub.Options{User: os.Args[1], Policy: os.Args[2], State: os.Args[3], ReadOnly: true}, os.Args[4]); err != nil {
		fmt.Fprint(os.Stdout, err)
		return 1, true
	}
	return 0, true
}

func watchInBackground(ctx context.Context, enrolment scrub.Options, run string) error {
	m, err := scrub.Open(enrolment)
	if err != nil {
		return err
	}
	defer m.Close()
	stop, err := record(ctx, m, run, "", nil)
	if err != nil {
		return err
	}
	fmt.Fprint(os.Stdout, ready)
	os.Stdout.Close()
	outlast(ctx, m.StateDir(), run)
	return stop()
}
