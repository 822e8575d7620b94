// Package atomicfile replaces files so that they appear whole or not at all. It
// works through a handle of their folder, and never writes through a link.
package atomicfile

import (
	"bufio"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/sys/step"
)

// Suffix ends the name of a file that is still being written. The name is always
// the same, so crashes leave at most one, and writers of a file must take turns.
const Suffix = ".new"

// File is a file that does not have its name yet. End it with Discard.
type File struct {
	*os.File
	folder   *os.File
	draft    string
	finished bool
}

// Create starts a file that is to replace path.
func Create(path string, mode fs.FileMode) (*File, error) {
	folder, err := os.OpenFile(filepath.Dir(path), unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	return CreateIn(folder, filepath.Base(path)+Suffix, mode)
}

// CreateIn starts a file under a draft's name in an open folder, which it takes over.
func CreateIn(folder *os.File, draft string, mode fs.FileMode) (*File, error) {
	dir, path, fd := int(folder.Fd()), filepath.Join(folder.Name(), draft), -1
	_ = unix.Unlinkat(dir, draft, 0) // there only after a crash; if it stays, creating fails
	err := step.Do(func() (err error) {
		fd, err = unix.Openat(dir, draft, unix.O_RDWR|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
		return err
	})
	if err != nil {
		folder.Close()
		return nil, &fs.PathError{Op: "create", Path: path, Err: err}
	}
	f := &File{File: os.NewFile(uintptr(fd), path), folder: folder, draft: draft}
	_ = f.Chmod(mode) // not every filesystem has modes
	return f, nil
}

// Commit gives the file a name in its folder, durably.
func (f *File) Commit(name string) error {
	if err := f.Sync(); err != nil {
		return err
	}
	if err := f.CommitNoSync(name); err != nil {
		return err
	}
	readable, err := unix.Openat(int(f.folder.Fd()), ".", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err == nil {
		defer unix.Close(readable)
		err = unix.Fsync(readable)
	}
	if errors.Is(err, unix.EACCES) || errors.Is(err, unix.EINVAL) {
		return nil // a drop box cannot be read, nor can every filesystem sync a folder
	}
	return os.NewSyscallError("fsync", err)
}

// CommitNoSync is Commit without waiting for the disk, so a power cut may leave
// the file empty.
func (f *File) CommitNoSync(name string) error {
	dir := int(f.folder.Fd())
	if err := step.Do(func() error { return unix.Renameat(dir, f.draft, dir, name) }); err != nil {
		return &fs.PathError{Op: "replace", Path: filepath.Join(f.folder.Name(), name), Err: err}
	}
	f.finished = true
	return f.Close()
}

// Discard lets go of the file, and removes it unless it was committed.
func (f *File) Discard() {
	if !f.finished {
		f.finished = true
		f.Close()
		_ = unix.Unlinkat(int(f.folder.Fd()), f.draft, 0) // the next Create tries again
	}
	f.folder.Close()
}

// Fill gives path what fill writes, durably, or else leaves it as it was.
func Fill(path string, mode fs.FileMode, fill func(io.Writer) error) error {
	f, err := Create(path, mode)
	if err != nil {
		return err
	}
	defer f.Discard()
	buffered := bufio.NewWriterSize(f, 1<<16)
	if err := errors.Join(fill(buffered), buffered.Flush()); err != nil {
		return err
	}
	return f.Commit(filepath.Base(path))
}

// Write is Fill with the content at hand.
func Write(path string, mode fs.FileMode, data []byte) error {
	return Fill(path, mode, func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	})
}

// WriteNoSync is Write for a file on which no decision rests; see CommitNoSync.
func WriteNoSync(path string, mode fs.FileMode, data []byte) error {
	f, err := Create(path, mode)
	if err != nil {
		return err
	}
	defer f.Discard()
	if _, err := f.Write(data); err != nil {
		return err
	}
	return f.CommitNoSync(filepath.Base(path))
}

// Symlink makes path a link to target, in place of any file or link that is there.
func Symlink(target, path string) error {
	draft := path + Suffix
	_ = unix.Unlink(draft) // there only after a crash; if it stays, linking fails
	if err := step.Do(func() error { return os.Symlink(target, draft) }); err != nil {
		return err
	}
	err := step.Do(func() error { return os.Rename(draft, path) })
	if err != nil {
		_ = unix.Unlink(draft) // the next call tries again
	}
	return err
}
