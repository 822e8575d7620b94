package sandbox

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/internal/sys/spawn"
)

// Private is a shared folder, in whose place the task has a subfolder of it. So what others put
// there later is not for it to see.
type Private struct {
	User *account.User
	Path string
	Own  string   // the name of the subfolder, which exists
	Show []string // the names of the entries that it has all the same
}

func (t *confineTerms) showPrivate() error {
	for _, p := range t.Private {
		if err := p.mount(); err != nil {
			return fmt.Errorf("give the task its own %s: %w", p.Path, err)
		}
	}
	return nil
}

// mount follows no link, since whoever can write to the folder can put one there.
func (p Private) mount() error {
	const handle = unix.O_PATH | unix.O_NOFOLLOW | unix.O_CLOEXEC
	shared, err := os.OpenFile(p.Path, handle|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer shared.Close()
	own, err := os.OpenFile(filepath.Join(p.Path, p.Own), handle|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer own.Close()
	if err := bind(own, shared); err != nil {
		return err
	}
	for _, name := range p.Show {
		fd, err := unix.Openat(int(shared.Fd()), name, handle, 0)
		if err != nil { // it has gone
			continue
		}
		if err := showAt(os.NewFile(uintptr(fd), name), filepath.Join(p.Path, name), p.User); err != nil {
			return err
		}
	}
	return nil
}

// showAt leaves out an entry whose name the task has used for something else.
func showAt(entry *os.File, path string, user *account.User) error {
	defer entry.Close()
	info, err := entry.Stat()
	if err != nil || !info.IsDir() && !info.Mode().IsRegular() {
		return err
	}
	err = spawn.OnThread(user, func() error { // so that the wipe knows it for the task's
		if info.IsDir() {
			return os.Mkdir(path, 0o700)
		}
		return unix.Mknod(path, unix.S_IFREG, 0)
	})
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	point, err := os.OpenFile(path, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer point.Close()
	there, err := point.Stat()
	if err != nil || there.Mode().Type() != info.Mode().Type() {
		return err
	}
	return bind(entry, point)
}

func bind(source, point *os.File) error {
	tree, err := unix.OpenTree(int(source.Fd()), "", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_EMPTY_PATH|unix.AT_RECURSIVE)
	if err != nil {
		return err
	}
	defer unix.Close(tree)
	return unix.MoveMount(tree, "", int(point.Fd()), "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH)
}
