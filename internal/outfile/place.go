package outfile

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/sys/atomicfile"
)

// absent is the type of a name that nothing has.
const absent = 0

// place is a name in an open folder.
type place struct {
	folder   *os.File
	name     string
	entry    unix.Stat_t
	writable bool // the folder is, by a task of another user than the caller
	exposed  bool // a task can have chosen what the name holds
}

func (p *place) path() string { return filepath.Join(p.folder.Name(), p.name) }

func (p *place) is(fileType uint32) bool { return p.entry.Mode&unix.S_IFMT == fileType }

func (p *place) look() error {
	err := unix.Fstatat(int(p.folder.Fd()), p.name, &p.entry, unix.AT_SYMLINK_NOFOLLOW)
	if err != nil && !errors.Is(err, unix.ENOENT) {
		return &fs.PathError{Op: "stat", Path: p.path(), Err: err}
	}
	return nil
}

func (p *place) target() (string, error) {
	text := make([]byte, unix.PathMax)
	n, err := unix.Readlinkat(int(p.folder.Fd()), p.name, text)
	if err != nil {
		return "", &fs.PathError{Op: "readlink", Path: p.path(), Err: err}
	}
	return string(text[:n]), nil
}

// open is for writing. With O_CREAT, the kernel refuses a stranger's file in a sticky folder.
func (p *place) open(flags int) (*os.File, error) {
	fd, err := unix.Openat(int(p.folder.Fd()), p.name, flags|unix.O_WRONLY|unix.O_NOFOLLOW|unix.O_NOCTTY|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), p.path()), nil
}

// overwrite keeps the file's owner and mode, but private content is never left for everyone to read.
func (p *place) overwrite(content []byte, private bool) error {
	f, err := p.open(unix.O_CREAT | unix.O_TRUNC | unix.O_NONBLOCK)
	if err != nil {
		return err
	}
	if private && p.entry.Mode&unix.S_IROTH != 0 {
		_ = f.Chmod(0o600) // it may be another's, who has chosen its mode
	}
	_, err = f.Write(content)
	return errors.Join(err, f.Close())
}

func (p *place) append(content []byte) error {
	f, err := p.open(unix.O_APPEND | unix.O_NONBLOCK)
	if err != nil {
		return err
	}
	var opened unix.Stat_t
	err = unix.Fstat(int(f.Fd()), &opened)
	if err == nil && (opened.Mode&unix.S_IFMT != unix.S_IFREG || opened.Nlink != 1) {
		err = errors.New(p.path() + " is not a regular file with one name")
	}
	if err == nil {
		_, err = f.Write(content)
	}
	return errors.Join(err, f.Close())
}

// replace puts a new file in the place of whatever is there.
func (p *place) replace(draft string, r rights, content []byte) error {
	folder, err := Duplicate(int(p.folder.Fd()), p.folder.Name())
	if err != nil {
		return err
	}
	f, err := atomicfile.CreateIn(folder, draft, r.mode)
	if err != nil {
		return err
	}
	defer f.Discard()
	_ = f.Chown(r.uid, r.gid) // not every filesystem has owners
	if _, err := f.Write(content); err != nil {
		return err
	}
	return f.CommitNoSync(p.name)
}

// identity tells one file from another. It is zero for none.
type identity struct{ device, inode uint64 }

func identityOf(s *unix.Stat_t) identity { return identity{s.Dev, s.Ino} }

func identityAt(path string) identity {
	var s unix.Stat_t
	_ = unix.Stat(path, &s) // nothing is there yet
	return identityOf(&s)
}
