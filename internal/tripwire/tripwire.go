// Package tripwire notices when files that a task should leave alone are opened.
package tripwire

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/fault"
)

// The limits on one tripwire.
const (
	mostEntries = 10_000
	mostBytes   = 64 << 20
)

// Trip is the first opening of one file. An empty one says that some were missed.
type Trip struct{ Wire, File string }

// Check refuses a path that cannot be a tripwire, and reports whether one of its files
// has another name.
func Check(wire string) (linked bool, err error) {
	var entries, bytes int64
	err = filepath.WalkDir(wire, func(path string, _ fs.DirEntry, err error) error {
		var s unix.Stat_t
		if err := cmp.Or(err, unix.Lstat(path, &s)); err != nil {
			return unlessClosed(err)
		}
		if s.Mode&unix.S_IFMT == unix.S_IFREG {
			bytes, linked = bytes+s.Size, linked || s.Nlink > 1
		} else if path == wire && s.Mode&unix.S_IFMT != unix.S_IFDIR {
			return errors.New("it is neither a file nor a folder")
		}
		entries++
		if entries > mostEntries || bytes > mostBytes {
			return fmt.Errorf("it holds over %d entries or %d MiB", mostEntries, mostBytes>>20)
		}
		return nil
	})
	if err != nil {
		return false, fault.New("name a file, or a small folder, that exists", "cannot make a tripwire of %s: %w", wire, err)
	}
	return linked, nil
}

// unlessClosed passes over what root may not read: a screen then keeps the task from it as well.
func unlessClosed(err error) error {
	if errors.Is(err, fs.ErrPermission) && os.Geteuid() == 0 {
		return nil
	}
	return err
}

// watcher is fsnotify's job, but that library cannot report an open.
type watcher struct {
	fd      int
	watches map[int32]Trip
	seen    map[Trip]bool
	tripped func(Trip)
}

// Watch calls tripped, one at a time, for each file at or below the wires that any process
// opens. stop returns once all that came before it are told.
func Watch(wires []string, tripped func(Trip)) (stop func(), err error) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil, fault.New("raise fs.inotify.max_user_instances", "cannot watch the tripwires: %w", err)
	}
	w, events := &watcher{fd, map[int32]Trip{}, map[Trip]bool{}, tripped}, os.NewFile(uintptr(fd), "inotify")
	for _, wire := range wires {
		if err := w.add(wire); err != nil {
			events.Close()
			return nil, fault.New("raise fs.inotify.max_user_watches", "cannot watch the tripwire %s: %w", wire, err)
		}
	}
	done, buffer := make(chan struct{}), make([]byte, 64<<10)
	go func() {
		defer close(done)
		for n, err := events.Read(buffer); err == nil; n, err = events.Read(buffer) {
			w.tell(buffer[:n])
		}
	}()
	return func() {
		_ = events.SetReadDeadline(time.Now()) // it ends the loop
		<-done
		for n, err := unix.Read(fd, buffer); err == nil; n, err = unix.Read(fd, buffer) {
			w.tell(buffer[:n])
		}
		events.Close()
	}, nil
}

// add watches each file by itself, so that it is known under any name.
func (w *watcher) add(wire string) error {
	return filepath.WalkDir(wire, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		id, err := unix.InotifyAddWatch(w.fd, path, unix.IN_OPEN|unix.IN_ONESHOT|unix.IN_DONT_FOLLOW)
		w.watches[int32(id)] = Trip{wire, path}
		return err
	})
}

func (w *watcher) tell(events []byte) {
	for len(events) >= unix.SizeofInotifyEvent {
		id, mask := int32(binary.NativeEndian.Uint32(events)), binary.NativeEndian.Uint32(events[4:])
		if trip := w.watches[id]; mask&(unix.IN_OPEN|unix.IN_Q_OVERFLOW) != 0 && !w.seen[trip] {
			w.seen[trip] = true
			w.tripped(trip)
		}
		events = events[unix.SizeofInotifyEvent+binary.NativeEndian.Uint32(events[12:]):]
	}
}

// Copy makes a twin of a wire, which only one task will see. With hollow, its files are empty.
func Copy(wire, twin string, hollow bool) error {
	return filepath.WalkDir(wire, func(path string, entry fs.DirEntry, err error) error {
		var s unix.Stat_t
		if err := cmp.Or(err, unix.Lstat(path, &s)); err != nil {
			return unlessClosed(err)
		}
		to := twin + strings.TrimPrefix(path, wire)
		if err := copyEntry(path, to, entry.Type(), hollow); err != nil || entry.Type()&^fs.ModeDir != 0 {
			return err
		}
		_ = unix.Lchown(to, int(s.Uid), int(s.Gid)) // without root, all is the task user's
		return errors.Join(unix.Chmod(to, s.Mode&0o777), unix.UtimesNano(to, []unix.Timespec{s.Atim, s.Mtim}))
	})
}

func copyEntry(from, to string, kind fs.FileMode, hollow bool) error {
	switch {
	case kind.IsDir():
		return os.Mkdir(to, 0o700)
	case kind == fs.ModeSymlink:
		target, err := os.Readlink(from)
		return errors.Join(err, os.Symlink(target, to))
	case !kind.IsRegular():
		return nil
	case hollow:
		return os.WriteFile(to, nil, 0o600)
	}
	content, err := os.ReadFile(from)
	return errors.Join(unlessClosed(err), os.WriteFile(to, content, 0o600))
}
