package layer

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/internal/sys/namespace"
	"github.com/scrub/scrub/internal/sys/step"
	"github.com/scrub/scrub/internal/sys/tree"
)

// A container daemon looks for a bind's source among the machine's mounts, and a container may
// outlive the command that started it. So the view of a task with a daemon is pinned: mounted
// on the machine for the task's whole life, in a folder that only root can enter.

const (
	pinnedFolder = "root"
	socketFile   = "daemon.sock"
	notesFolder  = "daemon"
)

// Pinned returns where a pinned view shows on the machine.
func (p *Plan) Pinned() string { return filepath.Join(p.Folder, pinnedFolder) }

// DaemonNotes returns a folder for what the task has asked of its daemon.
func (p *Plan) DaemonNotes() string { return filepath.Join(p.Folder, notesFolder) }

func (p *Plan) isPinned() bool { return isMountPoint(p.Pinned()) }

func isMountPoint(path string) bool {
	var above, here unix.Statx_t
	err := errors.Join(unix.Statx(unix.AT_FDCWD, filepath.Dir(path), 0, unix.STATX_MNT_ID, &above),
		unix.Statx(unix.AT_FDCWD, path, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_MNT_ID, &here))
	return err == nil && above.Mnt_id != here.Mnt_id
}

// Pin mounts the view on the machine until Unpin, and returns the socket that it has in the daemon's place.
func (p *Plan) Pin(user *account.User) (net.Listener, error) {
	if err := errors.Join(os.Mkdir(p.Pinned(), 0o700), os.Mkdir(p.DaemonNotes(), 0o700)); err != nil {
		return nil, err
	}
	listener, err := p.listen(user)
	if err != nil {
		return nil, fmt.Errorf("make the task's own socket: %w", err)
	}
	whole, err := p.assemble()
	if err == nil {
		defer whole.Close()
		err = step.Do(func() error {
			return unix.MoveMount(int(whole.Fd()), "", unix.AT_FDCWD, p.Pinned(), unix.MOVE_MOUNT_F_EMPTY_PATH)
		})
	}
	if err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}

// listen lets in nobody whom the daemon's own socket would not.
func (p *Plan) listen(user *account.User) (net.Listener, error) {
	var like unix.Stat_t
	if err := unix.Stat(p.Daemon, &like); err != nil {
		return nil, &fs.PathError{Op: "look at", Path: p.Daemon, Err: err}
	}
	if (tree.Access{User: user}).Writes(p.Daemon) { // perhaps by an ACL
		like.Uid = user.UID
	}
	folder, err := openExactly(p.Folder, unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	defer folder.Close()
	name := filepath.Join(handlePath(folder), socketFile) // an address has room for only 108 bytes
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: name})
	if err != nil {
		return nil, err
	}
	listener.SetUnlinkOnClose(false)
	if err := errors.Join(os.Chown(name, int(like.Uid), int(like.Gid)), unix.Chmod(name, like.Mode&0o777)); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}

// assemble mounts the view aside, and returns a copy. Its mounts are private, so unmounting
// them later reaches none of the machine's.
func (p *Plan) assemble() (whole *os.File, err error) {
	err = namespace.Aside(func() error {
		_, err := p.mount(true, nil)
		if err == nil {
			whole, err = clone("/", unix.AT_RECURSIVE)
		}
		return err
	})
	return whole, err
}

// Unpin takes the view off the machine, if it is there.
func (p *Plan) Unpin() error {
	if !p.isPinned() {
		return nil
	}
	return step.Do(func() error { return unix.Unmount(p.Pinned(), unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW) })
}
