// Package screen shows the machine's files with no more rights than the task user has to them,
// whoever looks. An overlay reaches what lies below it with the rights of whoever mounted it, so
// the kernel itself refuses a task's root each secret: no list is made, and none can be out of date.
package screen

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/internal/sys/namespace"
)

// Reader is whose rights a screen has. Only root can use its methods.
type Reader struct {
	UID    uint32 `json:"uid"`
	GID    uint32 `json:"gid"`
	Groups []int  `json:"groups,omitempty"`
}

// For returns the reader that an account is without any capability.
func For(u *account.User) *Reader {
	r := &Reader{UID: u.UID, GID: u.GID}
	for _, gid := range u.Groups {
		r.Groups = append(r.Groups, int(gid))
	}
	return r
}

// act has the kernel judge work's access to files as the reader's, but lets it mount. It stays on
// the calling thread, which may have mounts of its own.
func (r *Reader) act(work func() error) error {
	runtime.LockOSThread()
	header, held := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, [2]unix.CapUserData{}
	groups, err := unix.Getgroups()
	if err := errors.Join(err, unix.Capget(&header, &held[0])); err != nil {
		return err
	}
	lesser := held
	lesser[0].Effective, lesser[1].Effective = 1<<unix.CAP_SYS_ADMIN, 0
	err = errors.Join(r.setIDs(int(r.UID), int(r.GID), r.Groups), unix.Capset(&header, &lesser[0]))
	if err == nil {
		err = work()
	}
	unrestored := errors.Join(unix.Capset(&header, &held[0]), r.setIDs(os.Geteuid(), os.Getegid(), groups))
	if unrestored == nil { // or else no other goroutine gets the thread
		runtime.UnlockOSThread()
	}
	return errors.Join(err, unrestored)
}

func (r *Reader) setIDs(uid, gid int, groups []int) error {
	if int(r.UID) == os.Geteuid() {
		return nil
	}
	err := errors.Join(unix.Setgroups(groups), unix.Setfsgid(gid), unix.Setfsuid(uid))
	now, _ := unix.SetfsuidRetUid(-1) // only asking again tells of a failure
	if err == nil && now != uid {
		return fmt.Errorf("act as user %d: %w", uid, unix.EPERM)
	}
	return err
}

func (r *Reader) may(path string, rights uint32) bool {
	return r.act(func() error { return unix.Faccessat2(unix.AT_FDCWD, path, rights, unix.AT_EACCESS) }) == nil
}

// Reaches reports whether a path exists, and the reader can enter every folder above it.
func (r *Reader) Reaches(path string) bool { return r.may(path, unix.F_OK) }

// Sees reports whether the reader can list an entry and, if that is a file, read it.
func (r *Reader) Sees(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && r.may(filepath.Dir(path), unix.R_OK|unix.X_OK) && (!info.Mode().IsRegular() || r.may(path, unix.R_OK))
}

// Enters reports whether the reader can enter a folder, wherever that lies.
func (r *Reader) Enters(folder *os.File) bool { return r.may(handlePath(folder), unix.X_OK) }

func handlePath(f *os.File) string { return fmt.Sprint("/proc/self/fd/", f.Fd()) }

// Show mounts a read-only screen of a folder at a path, which may be the folder's own. It does not
// show what is mounted below the folder. Sockets and pipes that are seen through it lead nowhere.
func (r *Reader) Show(folder *os.File, at string) error {
	var below unix.Statfs_t
	if err := unix.Fstatfs(int(folder.Fd()), &below); err != nil {
		return err
	}
	if err := namespace.Mount("tmpfs", at, "tmpfs", unix.MS_RDONLY, "mode=755"); err != nil { // an overlay needs two folders
		return err
	}
	empty, err := os.OpenFile(at, unix.O_PATH, 0)
	if err == nil {
		defer empty.Close()
		flags := uintptr(below.Flags&(unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC)) | unix.MS_RDONLY
		options := fmt.Sprintf("lowerdir=%s:%s,redirect_dir=nofollow,metacopy=off,index=off,xino=off", handlePath(empty), handlePath(folder))
		err = r.act(func() error { return unix.Mount("scrub-screen", handlePath(empty), "overlay", flags, options) })
	}
	if err != nil {
		return errors.Join(fmt.Errorf("screen %s: %w", folder.Name(), err), unix.Unmount(at, unix.MNT_DETACH))
	}
	return nil
}

// Withdraw undoes Show. An overlay that has been laid on the screen keeps it.
func Withdraw(at string) {
	for range 2 {
		_ = unix.Unmount(at, unix.MNT_DETACH) // what stays goes with the namespace
	}
}
