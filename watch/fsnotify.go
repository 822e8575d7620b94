package watch

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/fsnotify/fsnotify"
	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/sys/tree"
)

const (
	tick      = 50 * time.Millisecond
	maxListed = 200_000
)

// notifier watches each folder by itself. Files can appear in a new folder
// before its watch does, so it lists every folder right after watching it.
type notifier struct {
	*scope
	watcher     *fsnotify.Watcher
	errors      <-chan error
	flushErrors chan<- struct{}
	journal     *journal
	mine        []string // the roots that this backend has

	mu      sync.Mutex                 // a walk visits from several goroutines
	watched map[string]map[string]bool // folder → the watched folders in it
	listed  map[string]bool            // recorded from a listing; an event may yet repeat it

	leaving string    // the old name of a rename whose new name has not come
	echo    string    // a moved folder, which reports its own move as well
	calm    time.Time // nothing from before then is still queued
}

func openFsnotify(ctx context.Context, roots []string, s *scope, j *journal) (*notifier, error) {
	watcher, err := fsnotify.NewBufferedWatcher(64)
	if err != nil {
		return nil, fault.New("raise fs.inotify.max_user_instances, or end other watchers", "cannot watch files: %w", err)
	}
	n := &notifier{
		scope: s, watcher: watcher, journal: j, mine: roots, calm: time.Now(),
		watched: map[string]map[string]bool{}, listed: map[string]bool{},
	}
	n.errors, n.flushErrors = relay(watcher.Errors)
	for _, root := range roots {
		n.cover(ctx, root, nil)
	}
	n.noteMounts(roots, j) // a file can be one too
	if err := ctx.Err(); err != nil {
		return nil, errors.Join(err, watcher.Close())
	}
	return n, nil
}

// relay never keeps the library waiting, and passes over what is no trouble. The library
// reports an error while it holds the lock that adding or removing a watch needs. A send on
// flush is taken only once each error that the library has reported so far is passed on.
func relay(from <-chan error) (errs <-chan error, flush chan<- struct{}) {
	to, flushes := make(chan error, maxGaps), make(chan struct{})
	go func() {
		for {
			select {
			case <-flushes:
			case err, open := <-from:
				if !open {
					return
				}
				// EINVAL is of dropping the watch of a folder that had gone already.
				if !errors.Is(err, unix.EINVAL) && len(to) < cap(to) {
					to <- err
				}
			}
		}
	}()
	return to, flushes
}

func (n *notifier) run(stop <-chan struct{}) {
	defer func() { _ = n.watcher.Close() }() // everything has been read
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	go func(stop <-chan struct{}) { <-stop; time.AfterFunc(drainDeadline, cancel) }(stop) // the loop sets its own to nil

	var end *barrier
	defer func() { end.close(); n.settleRename() }()
	for busy, stopping := false, false; ; {
		select {
		case e := <-n.watcher.Events:
			if end.passedBy(e) {
				n.flushErrors <- struct{}{}
				for len(n.errors) > 0 {
					n.recover(ctx, <-n.errors)
				}
				n.findRoots(ctx)
				return
			}
			busy = true
			n.handle(ctx, e)
			if !stopping && n.caughtUp() {
				time.Sleep(batchPeriod)
			}
		case err := <-n.errors:
			n.recover(ctx, err)
		case now := <-ticker.C:
			if !busy && len(n.watcher.Events) == 0 {
				if stopping && end == nil {
					return
				}
				n.settleRename()
				n.calm = now.Add(-time.Second)
			}
			busy = false
			n.findRoots(ctx)
			n.journal.flush()
			end.raise() // again, in case an overflow took it
		case <-stop:
			stop, stopping, end = nil, true, newBarrier(n.watcher)
			end.raise()
		case <-ctx.Done():
			n.journal.gap("", "actions were still queued when the watch ended")
			return
		}
	}
}

// caughtUp gives the library's reader a turn before it believes an empty channel.
func (n *notifier) caughtUp() bool {
	if len(n.watcher.Events) == 0 {
		runtime.Gosched()
	}
	return len(n.watcher.Events) == 0
}

func (n *notifier) handle(ctx context.Context, e fsnotify.Event) {
	path := filepath.Clean(e.Name)
	// Only its String tells which rename a Create completes.
	if from := n.leaving; from != "" && e.Has(fsnotify.Create) && !n.skips(path) && strings.HasSuffix(e.String(), "← "+strconv.Quote(from)) {
		n.leaving = ""
		n.journal.record(Event{Time: time.Now(), Op: Rename, Path: path, From: from})
		n.unwatch(path)
		n.enter(ctx, path, n.echo == from)
		return
	}
	if e.Has(fsnotify.Rename) && path == n.echo {
		return
	}
	n.settleRename()
	if n.skips(path) {
		return
	}
	note := func(op Op) { n.journal.record(Event{Time: time.Now(), Op: op, Path: path}) }
	switch {
	case e.Has(fsnotify.Create):
		if path == n.echo {
			n.echo = ""
		}
		if !n.listed[path] {
			note(Create)
			n.enter(ctx, path, false)
		}
		delete(n.listed, path)
	case e.Has(fsnotify.Write):
		note(Write)
	case e.Has(fsnotify.Chmod):
		note(Chmod)
	case e.Has(fsnotify.Remove):
		delete(n.listed, path)
		n.unwatch(path)
		note(Delete)
	case e.Has(fsnotify.Rename):
		delete(n.listed, path)
		n.leaving = path
		if n.unwatch(path) {
			n.echo = path
		}
	}
}

// settleRename records a file that was renamed out of sight.
func (n *notifier) settleRename() {
	if n.leaving != "" {
		n.journal.record(Event{Time: time.Now(), Op: Delete, Path: n.leaving})
		n.leaving = ""
	}
}

// enter watches path if it is a folder, and records what it holds: everything,
// or for a folder that was watched under another name, what may have been missed.
func (n *notifier) enter(ctx context.Context, path string, known bool) {
	if path == n.echo {
		n.echo = ""
	}
	var st unix.Stat_t
	if err := unix.Lstat(path, &st); errors.Is(err, unix.ENAMETOOLONG) {
		n.trouble(path, err)
	} else if err == nil && st.Mode&unix.S_IFMT == unix.S_IFDIR {
		n.cover(ctx, path, func(e *tree.Entry) bool { return e.Path() != path && (!known || n.recent(e)) })
	}
}

func (n *notifier) recent(e *tree.Entry) bool { return e.Ctime >= n.calm.Add(-tick).UnixNano() }

// recover makes up for lost events with what the files themselves show.
func (n *notifier) recover(ctx context.Context, err error) {
	if !errors.Is(err, fsnotify.ErrEventOverflow) {
		n.trouble("", err)
		return
	}
	n.journal.gap("", "the kernel's queue overflowed; files that changed meanwhile were listed, but deletions and renames are missing")
	for _, root := range n.mine {
		n.unwatch(root)
		n.cover(ctx, root, func(e *tree.Entry) bool { return !e.IsDir() && n.recent(e) })
	}
}

// findRoots watches the roots that have been made, or made again, since.
func (n *notifier) findRoots(ctx context.Context) {
	for _, root := range n.mine {
		if _, known := n.watched[root]; !known {
			n.cover(ctx, root, func(*tree.Entry) bool { return true })
		}
	}
}

// cover watches the folders from top down, and records the entries that are news.
// If news is nil there is none, and the files are not looked at.
func (n *notifier) cover(ctx context.Context, top string, news func(*tree.Entry) bool) {
	walk := tree.Walk
	if news == nil {
		walk = tree.WalkFolders
	}
	err := walk(ctx, top, func(e *tree.Entry) bool {
		path := e.Path()
		if n.skips(path) {
			return false
		}
		n.mu.Lock()
		defer n.mu.Unlock()
		if news != nil && news(e) && !n.listed[path] {
			if len(n.listed) >= maxListed {
				clear(n.listed) // at worst a line is repeated
			}
			n.listed[path] = true
			n.journal.record(Event{Time: time.Now(), Op: Create, Path: path, Listed: true})
		}
		return (e.IsDir() || !e.IsLink() && n.isRoot(path)) && n.watch(path)
	}, func(path string, err error) {
		if !n.isRoot(path) || !errors.Is(err, tree.ErrMounted) {
			n.trouble(path, err)
		}
	})
	if ctx.Err() == nil {
		n.trouble(top, err)
	}
}

func (n *notifier) watch(path string) bool {
	err := n.watcher.Add(path)
	n.trouble(path, err)
	if errors.Is(err, fs.ErrNotExist) {
		return false
	}
	if n.watched[path] == nil {
		n.watched[path] = map[string]bool{}
	}
	if siblings := n.watched[filepath.Dir(path)]; siblings != nil && path != "/" {
		siblings[path] = true
	}
	return err == nil || errors.Is(err, unix.ENOSPC) // what is there can still be listed
}

// unwatch forgets a tree, since a watch would go on reporting under its old
// path. It returns whether path was a watched folder.
func (n *notifier) unwatch(path string) bool {
	inner, known := n.watched[path]
	if !known {
		return false
	}
	for folder := range inner {
		n.unwatch(folder)
	}
	delete(n.watched, path)
	delete(n.watched[filepath.Dir(path)], path)
	_ = n.watcher.Remove(path) // it goes by itself with a deleted folder
	return true
}

func (n *notifier) trouble(path string, err error) {
	if inner, ok := errors.AsType[*fs.PathError](err); ok {
		err = inner.Err
	}
	switch {
	case err == nil, errors.Is(err, fs.ErrNotExist), errors.Is(err, unix.ENOTDIR), path != "" && n.skips(path):
	case errors.Is(err, unix.ENOSPC):
		n.journal.gap("", "the watches ran out, so some folders are not watched; raise fs.inotify.max_user_watches")
	case errors.Is(err, unix.ENAMETOOLONG):
		n.journal.gap("", tooDeep)
	case errors.Is(err, tree.ErrMounted):
		n.journal.gap(path, mounted)
	default:
		n.journal.gap(path, "not watched: "+err.Error())
	}
}

const (
	tooDeep = "paths of more than 4096 bytes are not watched"
	mounted = "another filesystem is mounted here, and is not watched"
)

// barrier is a nameless file whose event queues up behind all earlier ones.
// Where the kernel has no such files it is nil, and a quiet tick must do.
type barrier struct {
	file *os.File
	name string
}

func newBarrier(w *fsnotify.Watcher) *barrier {
	fd, err := unix.MemfdCreate("barrier", unix.MFD_CLOEXEC)
	if err != nil {
		return nil
	}
	b := &barrier{os.NewFile(uintptr(fd), "barrier"), procPath(fd)}
	if w.Add(b.name) != nil {
		b.close()
		return nil
	}
	return b
}

func (b *barrier) raise() {
	if b != nil {
		_ = b.file.Chmod(0o600) // if it fails, the deadline ends the wait with a gap
	}
}

func (b *barrier) passedBy(e fsnotify.Event) bool { return b != nil && e.Name == b.name }

func (b *barrier) close() {
	if b != nil {
		b.file.Close()
	}
}
