// Package watch keeps a journal of what is done to the files below some roots.
// It explains residue and never finds it: a verdict does not depend on it.
package watch

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/moby/sys/mountinfo"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/pattern"
)

// The backends.
const (
	Auto     = "auto"     // fanotify for each root that allows it, fsnotify for the rest
	Fanotify = "fanotify" // needs root and Linux 5.17; adds processes and programs started
	Fsnotify = "fsnotify" // works anywhere
)

const (
	// batchPeriod lets the kernel merge a file's events, and spares the task
	// the cost of waking us for each.
	batchPeriod = 10 * time.Millisecond
	// drainDeadline bounds Stop, since a task can make events for ever.
	drainDeadline = 10 * time.Second
)

// Options says what to watch, and where events go.
type Options struct {
	Roots    []string          // absolute; one that is missing is watched once it exists
	Skip     func(string) bool // paths to leave out, with all below them; may be called concurrently
	Journal  io.Writer         // gets JSON lines; may be nil
	MaxBytes int64             // cap on the journal; 0 means 64 MiB, and the least is 4 KiB
	Backend  string            // "" means Auto
	Live     func(Event)       // gets every action and gap, one at a time, even past the cap
	// Rewrite, if set, may change an event before it is recorded, or drop it. It may be called concurrently.
	Rewrite func(Event) (Event, bool)
}

// backend reads one kernel interface.
type backend interface {
	// run records events until stop is closed, then those that were queued by
	// then, and releases what it holds.
	run(stop <-chan struct{})
}

// Watcher is a running watch.
type Watcher struct {
	backend string
	stop    func() error
	journal *journal
}

// Start returns once every root is watched. The watch ends with Stop or ctx.
func Start(ctx context.Context, o Options) (*Watcher, error) {
	if !slices.Contains([]string{"", Auto, Fanotify, Fsnotify}, o.Backend) {
		return nil, fault.New("choose auto, fanotify or fsnotify", "there is no watcher called %q", o.Backend)
	}
	s, err := newScope(o)
	if err != nil {
		return nil, err
	}
	j := newJournal(o)
	backends, name, err := openBackends(ctx, o.Backend, s, j)
	if err != nil {
		return nil, err
	}
	j.begin(name)

	stop := make(chan struct{})
	var running sync.WaitGroup
	for _, b := range backends {
		running.Go(func() { b.run(stop) })
	}
	finish := sync.OnceValue(func() error {
		close(stop)
		running.Wait()
		return j.end()
	})
	forget := context.AfterFunc(ctx, func() { _ = finish() }) // Stop reports the error
	return &Watcher{journal: j, backend: name, stop: func() error { forget(); return finish() }}, nil
}

func openBackends(ctx context.Context, wanted string, s *scope, j *journal) (backends []backend, name string, err error) {
	rest, names := s.roots, []string(nil)
	var fan *fanotify
	if wanted != Fsnotify {
		fan, rest, err = openFanotify(s, j)
		if err != nil && wanted == Fanotify {
			fan.close()
			return nil, "", fault.New("it needs root, Linux 5.17 and a filesystem with file handles; choose auto or fsnotify", "cannot use fanotify: %w", err)
		}
		if fan != nil {
			backends, names = append(backends, fan), append(names, Fanotify)
		}
	}
	if len(rest) > 0 {
		notify, err := openFsnotify(ctx, rest, s, j)
		if err != nil {
			fan.close()
			return nil, "", err
		}
		backends, names = append(backends, notify), append(names, Fsnotify)
	}
	return backends, strings.Join(names, "+"), nil
}

// Backend names what is in use: "fanotify", "fsnotify" or "fanotify+fsnotify".
func (w *Watcher) Backend() string { return w.backend }

// Record adds an event that was seen by other means. It must come before Stop.
func (w *Watcher) Record(e Event) {
	w.journal.record(e)
	w.journal.flush()
}

// Appender is Record for a journal that another process keeps, opened to append.
func Appender(journal io.Writer, maxBytes int64) func(Event) {
	j := newJournal(Options{Journal: journal, MaxBytes: maxBytes})
	j.begun = true
	return (&Watcher{journal: j}).Record
}

// Stop records everything that was done before the call, and ends the journal.
// The error is the journal's first failed write. It may be called again.
func (w *Watcher) Stop() error { return w.stop() }

// scope says which paths belong in the journal.
type scope struct {
	roots   []string
	skip    func(string) bool
	journal string // its own writes must not feed it
}

func newScope(o Options) (*scope, error) {
	s := &scope{skip: o.Skip}
	for _, root := range o.Roots {
		if !filepath.IsAbs(root) {
			return nil, fault.New("give its absolute path", "cannot watch %q", root)
		}
		root = filepath.Clean(root)
		if parent, err := filepath.EvalSymlinks(filepath.Dir(root)); err == nil {
			root = filepath.Join(parent, filepath.Base(root))
		}
		s.roots = append(s.roots, root)
	}
	if len(s.roots) == 0 {
		return nil, errors.New("there is nothing to watch")
	}
	slices.Sort(s.roots)
	s.roots = slices.Compact(s.roots)
	if file, ok := o.Journal.(*os.File); ok {
		s.journal = pathOf(int(file.Fd()))
	}
	return s, nil
}

func (s *scope) skips(path string) bool { return path == s.journal || s.skip != nil && s.skip(path) }

func (s *scope) isRoot(path string) bool { return slices.Contains(s.roots, path) }

// hides reports whether folder, or one between it and its root, is skipped.
func (s *scope) hides(folder string) bool {
	for ; s.skip != nil && folder != "/" && folder != "."; folder = filepath.Dir(folder) {
		if s.skip(folder) {
			return true
		}
		if s.isRoot(folder) {
			break
		}
	}
	return false
}

// noteMounts records a gap for each mount below some of the roots.
func (s *scope) noteMounts(roots []string, j *journal) {
	mounts, err := mountinfo.GetMounts(nil)
	if err != nil {
		j.gap("", "cannot tell what is mounted below the roots: "+err.Error())
	}
	for _, m := range mounts {
		below := slices.ContainsFunc(roots, func(root string) bool { return pattern.Within(root, m.Mountpoint) })
		if below && !s.isRoot(m.Mountpoint) && !s.skips(m.Mountpoint) && !s.hides(filepath.Dir(m.Mountpoint)) {
			j.gap(m.Mountpoint, mounted)
		}
	}
}

func procPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

// pathOf returns the path of an open file, or "".
func pathOf(fd int) string {
	path, _ := os.Readlink(procPath(fd))
	return path
}
