package state

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// A hold on the state folder asks the gates to let no new task in, one on a task's folder says
// that a command runs there, and one on Runs that an abandoned task is being closed. It is a
// byte-range lock on the folder, which has nothing to do with Lock's, and ends with its process.

// Runs returns the folder of the runs' records.
func (d *Dir) Runs() *Dir { return At(d.Path(RunsFolder)) }

// Hold holds the gate until release.
func (d *Dir) Hold() (release func(), err error) {
	folder, err := os.OpenFile(d.path, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	if err := unix.FcntlFlock(folder.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_RDLCK}); err != nil {
		folder.Close()
		return nil, fmt.Errorf("hold %s: %w", d.path, err)
	}
	return func() {
		_ = unix.FcntlFlock(folder.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_UNLCK}) // see Unlock
		folder.Close()
	}, nil
}

// Held reports whether any process holds the gate.
func (d *Dir) Held() bool {
	folder, err := os.OpenFile(d.path, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return false
	}
	defer folder.Close()
	rival := unix.Flock_t{Type: unix.F_WRLCK}
	return unix.FcntlFlock(folder.Fd(), unix.F_OFD_GETLK, &rival) == nil && rival.Type != unix.F_UNLCK
}
