package namespace

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/sys/thread"
)

// Aside runs work in a private copy of this process's mounts, which ends with it.
func Aside(work func() error) error {
	return thread.Spend(func() error {
		if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
			return err
		}
		if err := Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
			return err
		}
		return work()
	})
}

// AmongMountsOf runs work in another process's mount namespace, where /proc may not show this one.
func AmongMountsOf(pid int, work func() error) error {
	theirs, err := os.Open(fmt.Sprintf("/proc/%d/ns/mnt", pid))
	if err != nil {
		return err
	}
	defer theirs.Close()
	return thread.Spend(func() error {
		if err := unix.Unshare(unix.CLONE_FS); err != nil {
			return err
		}
		if err := unix.Setns(int(theirs.Fd()), unix.CLONE_NEWNS); err != nil {
			return err
		}
		return work()
	})
}
