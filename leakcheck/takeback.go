package leakcheck

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/sys/proc"
)

// searchWindow is how much of a file's end is searched for a marker.
const searchWindow = 64 << 20

// takeBack removes what is left of the markers. It writes only where it finds one.
func (t *trial) takeBack() error {
	if t.out.ID == "" {
		return nil
	}
	var errs []error
	err := t.asUser(func() {
		if !t.FilesOnly && t.out.Boot == proc.Boot() {
			errs = append(errs, t.daemons.end(t.out.Processes), t.out.takeBackKernel())
		}
		errs = append(errs, t.takeBackFiles())
	})
	if err := errors.Join(append(errs, err)...); err != nil {
		return fault.New("remove them by hand; each has scrub-marker in its name or on its line", "some markers could not be taken back: %w", err)
	}
	return nil
}

func (t *trial) takeBackFiles() error {
	var errs []error
	shrunk := map[string]bool{}
	remove := func(path string, wanted func(os.FileInfo) bool) {
		if info, err := os.Lstat(path); err != nil || !wanted(info) || !t.reaches(path) {
			return
		}
		switch err := os.Remove(path); {
		case err == nil:
			shrunk[filepath.Dir(path)] = true
		case !gone(err) && !errors.Is(err, unix.ENOTEMPTY): // others have put things in it
			errs = append(errs, err)
		}
	}
	for _, e := range slices.Backward(t.out.Edits) {
		if t.reaches(e.Path) {
			errs = append(errs, e.undo())
		}
		if e.Created {
			remove(e.Path, func(info os.FileInfo) bool { return info.Mode().IsRegular() && info.Size() == 0 })
		}
	}
	for _, path := range t.out.Sockets {
		remove(path, func(info os.FileInfo) bool { return info.Mode().Type() == os.ModeSocket && !listening(path) })
	}
	for _, path := range slices.Backward(t.out.Folders) {
		remove(path, os.FileInfo.IsDir)
	}
	for folder, modified := range t.out.Times {
		if shrunk[folder] {
			setModified(folder, modified)
		}
	}
	return errors.Join(errs...)
}

// listening tells our dead daemon's socket from a live one that has taken git's
// default path since.
func listening(path string) bool {
	if strings.Contains(path, namePrefix) {
		return false
	}
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	return unix.Connect(fd, &unix.SockaddrUnix{Name: path}) == nil
}

// undo cuts the text out of the file, and keeps whatever else has been written
// to it. A file that is as long as it was gets its old mtime too.
func (e edit) undo() error {
	if info, err := os.Lstat(e.Path); gone(err) || err == nil && !info.Mode().IsRegular() {
		return nil
	}
	const safely = unix.O_NOFOLLOW | unix.O_NONBLOCK
	at, rest, err := e.locate(safely)
	if err != nil || at < 0 {
		return err
	}
	file, err := os.OpenFile(e.Path, os.O_WRONLY|safely, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	size := at + int64(len(rest))
	if _, err := file.WriteAt(rest, at); err != nil {
		return err
	}
	if err := file.Truncate(size); err != nil {
		return err
	}
	if !e.Created && size == e.Size {
		setModified(e.Path, e.Modified)
	}
	return nil
}

// locate returns the offset of the text, or -1, and what must take its place.
func (e edit) locate(flags int) (at int64, rest []byte, err error) {
	file, err := os.OpenFile(e.Path, os.O_RDONLY|flags, 0)
	if err != nil {
		return -1, nil, err
	}
	defer file.Close()
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return -1, nil, err
	}
	start := max(0, size-searchWindow)
	tail := make([]byte, size-start)
	if _, err := file.ReadAt(tail, start); err != nil {
		return -1, nil, err
	}
	line := bytes.TrimPrefix([]byte(e.Text), []byte("\n"))
	before, rest, found := bytes.Cut(tail, line)
	if !found {
		return -1, nil, nil
	}
	// The newline that ended the file's last line for us goes too, unless
	// later lines need it.
	if len(line) < len(e.Text) && len(rest) == 0 {
		before = bytes.TrimSuffix(before, []byte("\n"))
	}
	return start + int64(len(before)), rest, nil
}

// setModified does its best: only an owner may set a time, and /tmp is root's.
func setModified(path string, nanoseconds int64) {
	times := []unix.Timespec{{Nsec: unix.UTIME_OMIT}, unix.NsecToTimespec(nanoseconds)}
	_ = unix.UtimesNanoAt(unix.AT_FDCWD, path, times, unix.AT_SYMLINK_NOFOLLOW)
}
