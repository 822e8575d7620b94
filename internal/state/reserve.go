package state

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/sys/step"
)

// ReserveFolder holds room that no task can take, for the records and the proof
// of a scrub on a full disk. Its files are numbered: the first has the bytes, all
// zero, and the others are empty.
const ReserveFolder = "reserve"

const (
	reserveBytes  = 4 << 20
	reserveInodes = 32
	reserveShare  = 16 // a small disk gives one part in so many
)

// Reserve returns the size of the whole reserve.
func (d *Dir) Reserve() Room {
	_, total := d.disk()
	return Room{min(reserveBytes, total.Bytes/reserveShare), min(reserveInodes, total.Inodes/reserveShare)}
}

// Low reports whether the disk has less to spare than the reserve's size.
func (d *Dir) Low() bool { return !d.Free().Covers(d.Reserve()) }

// HoldReserve takes as much of the reserve as the disk has room for. The caller
// holds the lock.
func (d *Dir) HoldReserve() {
	_ = step.Do(func() error { // a scrub frees space first, so it seldom needs the reserve
		if err := os.Mkdir(d.Path(ReserveFolder), 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
		folder, err := d.openReserve()
		if err != nil {
			return err
		}
		defer folder.Close()
		want := d.Reserve()
		for i := range want.Inodes {
			fd, err := unix.Openat(int(folder.Fd()), strconv.FormatInt(i, 10), unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, FileMode)
			if err == nil {
				unix.Close(fd)
			}
		}
		return d.holdBytes(want.Bytes)
	})
}

func (d *Dir) holdBytes(want int64) error {
	f, err := OpenRecord(filepath.Join(d.Path(ReserveFolder), "0"), os.O_WRONLY)
	if err != nil {
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return err
	}
	more := min(want-info.Size(), d.Free().Bytes)
	if more <= 0 || unix.Fallocate(int(f.Fd()), 0, info.Size(), more) == nil {
		return nil
	}
	_, err = f.WriteAt(make([]byte, more), info.Size()) // not every filesystem can allocate
	return err
}

// ReleaseReserve gives the reserve to whoever writes next, so no task should be running.
func (d *Dir) ReleaseReserve() {
	_ = step.Do(func() error { // a failure shows in the write that needed the room
		folder, err := d.openReserve()
		if err != nil {
			return err
		}
		defer folder.Close()
		for i := range reserveInodes {
			_ = unix.Unlinkat(int(folder.Fd()), strconv.Itoa(i), 0)
		}
		return unix.Syncfs(int(folder.Fd())) // some filesystems free blocks only as they commit
	})
}

func (d *Dir) openReserve() (*os.File, error) {
	return os.OpenFile(d.Path(ReserveFolder), os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
}

// IsReserve reports whether an entry of the reserve's folder is scrub's own, and
// holds nothing of a task's.
func (d *Dir) IsReserve(entry os.DirEntry) bool {
	number, err := strconv.ParseUint(entry.Name(), 10, 8)
	if err != nil || number >= reserveInodes || strconv.FormatUint(number, 10) != entry.Name() {
		return false
	}
	info, err := entry.Info()
	switch {
	case err != nil:
		return errors.Is(err, fs.ErrNotExist) // a scrub has just released it
	case !info.Mode().IsRegular():
		return false
	case info.Size() == 0:
		return true
	case number > 0 || info.Size() > reserveBytes:
		return false
	}
	content, err := d.Read(filepath.Join(ReserveFolder, entry.Name()))
	return err == nil && bytes.Count(content, []byte{0}) == len(content)
}

// WithReserve writes a record, out of the reserve if it must.
func (d *Dir) WithReserve(write func() error) error {
	if err := write(); !IsFull(err) {
		return err
	}
	d.ReleaseReserve()
	defer d.HoldReserve()
	return write()
}
