package spawn

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/internal/sys/thread"
)

// OnThread calls work on a thread of its own that has u's ids and groups, so
// that the kernel judges each of work's system calls as it would the user's.
// Goroutines and programs that work starts must not rely on this.
func OnThread(u *account.User, work func() error) error {
	return thread.Spend(func() error { return impersonate(u, work) })
}

func impersonate(u *account.User, work func() error) error {
	if u.IsCaller() {
		return work()
	}
	groups := make([]int, len(u.Groups))
	for i, gid := range u.Groups {
		groups[i] = int(gid)
	}
	// These are the raw calls, which change one thread. The saved id stays
	// root's, so the user cannot trace the thread.
	if err := errors.Join(unix.Setgroups(groups), setIDs(unix.SYS_SETRESGID, u.GID)); err != nil {
		return fmt.Errorf("act as %s: %w", u.Name, err)
	}
	if err := setIDs(unix.SYS_SETRESUID, u.UID); err != nil {
		return fmt.Errorf("act as %s: %w", u.Name, err)
	}
	// The thread may take a moment to end, and must not pass for one of the user's meanwhile.
	return errors.Join(work(), setIDs(unix.SYS_SETRESUID, 0))
}

func setIDs(call uintptr, id uint32) error {
	const unchanged = ^uintptr(0)
	if _, _, errno := unix.RawSyscall(call, uintptr(id), uintptr(id), unchanged); errno != 0 {
		return errno
	}
	return nil
}

// AsOwner calls work, and once more under the ids if it was refused: with a
// container's default capabilities, root has fewer rights over a process or an
// IPC object than its owner has.
func AsOwner(uid, gid uint32, work func() error) error {
	err := work()
	if !errors.Is(err, os.ErrPermission) || os.Geteuid() != 0 || uid == 0 {
		return err
	}
	return OnThread(&account.User{Name: fmt.Sprint(uid), UID: uid, GID: gid}, work)
}

// Allowed reports whether a user has these rights to a path.
func Allowed(u *account.User, path string, rights uint32) bool {
	return OnThread(u, func() error { return unix.Access(path, rights) }) == nil
}
