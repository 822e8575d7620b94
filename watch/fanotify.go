package watch

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/sys/spawn"
)

const (
	maxBatch = 1 << 16

	fileEvents = unix.FAN_CREATE | unix.FAN_DELETE | unix.FAN_RENAME | unix.FAN_MODIFY | unix.FAN_ATTRIB | unix.FAN_ONDIR | unix.FAN_OPEN_EXEC
)

// fanotify marks whole filesystems, and keeps the events below its roots.
type fanotify struct {
	*scope
	journal  *journal
	fd       int
	wake     int // an eventfd that ends a wait
	mine     []string
	folders  *folders
	programs programs
	buffer   []byte
	batch    []notice
}

// openFanotify returns the roots that it cannot watch, and why not. The
// watcher is nil if that is all of them. A mark covers a whole filesystem, so
// the kernel's bound on the queue stays: an overflow is a gap in the journal.
func openFanotify(s *scope, j *journal) (f *fanotify, rest []string, err error) {
	const flags = unix.FAN_CLOEXEC | unix.FAN_NONBLOCK | unix.FAN_REPORT_DFID_NAME_TARGET
	fd, err := unix.FanotifyInit(flags, unix.O_RDONLY)
	if err != nil {
		return nil, s.roots, err
	}
	f = &fanotify{scope: s, journal: j, fd: fd, folders: newFolders(), programs: programs{}}
	f.wake, err = unix.Eventfd(0, unix.EFD_CLOEXEC)
	if err != nil {
		f.close()
		return nil, s.roots, err
	}
	for _, root := range s.roots {
		if failed := f.mark(root, unix.FAN_MARK_FILESYSTEM, fileEvents); failed != nil {
			rest, err = append(rest, root), fmt.Errorf("%s: %w", root, failed)
		} else {
			f.mine = append(f.mine, root)
		}
	}
	if len(f.mine) == 0 {
		f.close()
		return nil, rest, err
	}
	f.markPrograms()
	f.noteMounts(f.mine, j)
	f.buffer = make([]byte, 256<<10)
	return f, rest, err
}

// mark watches the filesystem or mount that holds path, or will hold it.
func (f *fanotify) mark(path string, kind uint, events uint64) error {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if (errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR)) && path != "/" {
		return f.mark(filepath.Dir(path), kind, events)
	}
	if err != nil {
		return err
	}
	if err := f.folders.addMount(fd); err != nil {
		return err
	}
	return unix.FanotifyMark(f.fd, unix.FAN_MARK_ADD|kind, events, fd, "")
}

func (f *fanotify) markPrograms() {
	for _, folder := range filepath.SplitList(spawn.SystemPath) {
		folder, err := filepath.EvalSymlinks(folder)
		if err != nil {
			continue
		}
		if err := f.mark(folder, unix.FAN_MARK_MOUNT, unix.FAN_OPEN_EXEC); err != nil {
			f.journal.gap(folder, "programs started from here are not recorded: "+err.Error())
		}
	}
}

func (f *fanotify) has(path string) bool {
	return slices.ContainsFunc(f.mine, func(root string) bool { return pattern.Within(root, path) }) && !f.skips(path)
}

func (f *fanotify) close() {
	if f != nil {
		unix.Close(f.fd)
		unix.Close(f.wake)
		f.folders.close()
	}
}

func (f *fanotify) run(stop <-chan struct{}) {
	woken := make(chan struct{})
	go func() {
		<-stop
		_, _ = unix.Write(f.wake, binary.NativeEndian.AppendUint64(nil, 1)) // a fresh counter cannot be full
		close(woken)
	}()
	defer func() { <-woken; f.close() }()
	for {
		_, _ = unix.Poll([]unix.PollFd{{Fd: int32(f.fd), Events: unix.POLLIN}, {Fd: int32(f.wake), Events: unix.POLLIN}}, -1) // the read decides
		more := f.pass()
		select {
		case <-stop:
			f.drain()
			return
		default:
		}
		if !more {
			time.Sleep(batchPeriod)
		}
	}
}

// drain removes the marks first, so that the queue has an end.
func (f *fanotify) drain() {
	for _, kind := range []uint{unix.FAN_MARK_FILESYSTEM, unix.FAN_MARK_MOUNT} {
		_ = unix.FanotifyMark(f.fd, unix.FAN_MARK_FLUSH|kind, 0, unix.AT_FDCWD, "") // else the deadline ends it
	}
	for start := time.Now(); f.pass(); {
		if time.Since(start) > drainDeadline {
			f.journal.gap("", "actions were still queued when the watch ended")
			return
		}
	}
}

// pass records one batch, and reports whether more may be queued.
func (f *fanotify) pass() (more bool) {
	f.batch = f.batch[:0]
	more = f.fill(maxBatch)
	now := time.Now()
	for i := 0; i < len(f.batch); i++ {
		// A folder that has just been deleted is named by an event that came since.
		if n := f.batch[i]; !f.handle(n, now) {
			more = f.fill(2*maxBatch) || more
			if !f.handle(n, now) {
				f.journal.gap("", "some actions took place in a folder that was gone before it could be named")
			}
		}
	}
	f.folders.endBatch()
	f.journal.flush()
	return more
}

// fill appends queued events to the batch, and reports whether it hit the limit.
func (f *fanotify) fill(limit int) bool {
	for len(f.batch) < limit {
		size, err := unix.Read(f.fd, f.buffer)
		switch {
		case errors.Is(err, unix.EINTR):
			continue
		case errors.Is(err, unix.EAGAIN):
			return false
		case err != nil:
			f.journal.gap("", "events could not be read: "+err.Error())
			return false
		}
		first := len(f.batch)
		f.batch = parseNotices(f.batch, string(f.buffer[:size]))
		for _, n := range f.batch[first:] {
			f.folders.foresee(n)
		}
		if size < len(f.buffer)/2 {
			return false
		}
	}
	return true
}

// handle records one event. It returns false, having done nothing, if it cannot
// tell where the event took place.
func (f *fanotify) handle(n notice, now time.Time) bool {
	if n.mask&unix.FAN_Q_OVERFLOW != 0 {
		f.journal.gap("", "the kernel's queue overflowed, and actions are missing")
		return true
	}
	path, okPath := f.folders.path(n.at)
	from, okFrom := f.folders.path(n.from)
	if !okPath || !okFrom {
		return n.mask == unix.FAN_OPEN_EXEC
	}
	f.folders.follow(n, from, path)
	if len(path) > unix.PathMax {
		if f.has(path) {
			f.journal.gap("", tooDeep)
		}
		return true
	}
	e := Event{Time: now, Path: path, PID: n.pid}
	if n.mask&unix.FAN_OPEN_EXEC != 0 && n.pid != 0 && path != "" && !isLoader(path) {
		f.programs.started(n.pid, path, now)
		f.journal.record(Event{Time: now, Op: Exec, Path: path, PID: n.pid})
	}
	wanted := func(path string) bool { return path != "" && f.has(path) && !f.hides(filepath.Dir(path)) }
	note := func(op Op) {
		e.Op, e.Program = op, f.programs.of(n.pid, now)
		f.journal.record(e)
	}
	switch here, there := wanted(path), wanted(from); {
	case here && there:
		e.From = from
		note(Rename)
	case there:
		e.Path = from
		note(Delete)
	case here:
		// The kernel merges one process's events for one file. This is their order.
		for _, kind := range []struct {
			mask uint64
			op   Op
		}{{unix.FAN_CREATE | unix.FAN_RENAME, Create}, {unix.FAN_MODIFY, Write}, {unix.FAN_ATTRIB, Chmod}, {unix.FAN_DELETE, Delete}} {
			if n.mask&kind.mask != 0 {
				note(kind.op)
			}
		}
	}
	return true
}

// isLoader recognises the dynamic linker, which the kernel opens for every program.
func isLoader(path string) bool {
	name := filepath.Base(path)
	return strings.HasPrefix(name, "ld-") && strings.Contains(name, ".so")
}

// programs remembers what each process runs, since most have ended by the time
// their events are read. Entries expire, because ids are reused.
type programs map[int]program

type program struct {
	path  string
	since time.Time
}

func (p programs) started(pid int, path string, now time.Time) {
	if len(p) >= 1<<14 {
		clear(p)
	}
	p[pid] = program{path, now}
}

func (p programs) of(pid int, now time.Time) string {
	known, ok := p[pid]
	if pid != 0 && (!ok || now.Sub(known.since) > time.Second) {
		path, err := os.Readlink(fmt.Sprint("/proc/", pid, "/exe"))
		if err != nil && now.Sub(known.since) < time.Minute {
			return known.path
		}
		p.started(pid, path, now)
	}
	return p[pid].path
}
