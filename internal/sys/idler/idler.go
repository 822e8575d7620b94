// Package idler starts processes of one thread each, which a Go program cannot be.
//
// They are forks without a runtime, so this package must not be built with coverage:
// under the race detector a counter takes a lock, which another thread may have held
// at the fork.
package idler

import (
	"errors"
	"os"
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Start forks count processes, which lock bytes 1 to count of the beacon. They end
// when release is called, or when this process ends.
func Start(beacon *os.File, count int64) (release func(), err error) {
	var pipe [2]int
	if err := unix.Pipe(pipe[:]); err != nil {
		return func() {}, err
	}
	var children []int
	release = func() {
		unix.Close(pipe[1])
		for _, pid := range children {
			_, _ = unix.Wait4(pid, nil, 0, nil) // their codes mean nothing
		}
	}
	// The copies must run no signal handler, for they have no runtime.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var all, before unix.Sigset_t
	for i := range all.Val {
		all.Val[i] = ^all.Val[i]
	}
	if err := unix.PthreadSigmask(unix.SIG_SETMASK, &all, &before); err != nil {
		return release, err
	}
	for offset := int64(1); offset <= count && err == nil; offset++ {
		if pid, errno := fork(beacon.Fd(), &unix.Flock_t{Type: unix.F_WRLCK, Start: offset, Len: 1}, pipe); errno != 0 {
			err = errno
		} else {
			children = append(children, int(pid))
		}
	}
	return release, errors.Join(err, unix.PthreadSigmask(unix.SIG_SETMASK, &before, nil))
}

// fork's child locks its byte of the beacon and waits for the pipe to
// close. It makes raw system calls only, and must not grow its stack.
//
//go:nosplit
//go:norace
func fork(beacon uintptr, lock *unix.Flock_t, pipe [2]int) (uintptr, syscall.Errno) {
	pid, _, errno := syscall.RawSyscall6(unix.SYS_CLONE, uintptr(unix.SIGCHLD), 0, 0, 0, 0, 0)
	if pid != 0 || errno != 0 {
		return pid, errno
	}
	// The child has nobody to tell of a failure; the caller counts the locks.
	_, _, _ = syscall.RawSyscall6(unix.SYS_CLOSE, uintptr(pipe[1]), 0, 0, 0, 0, 0)
	_, _, _ = syscall.RawSyscall6(unix.SYS_FCNTL, beacon, unix.F_SETLK, uintptr(unsafe.Pointer(lock)), 0, 0, 0)
	_, _, _ = syscall.RawSyscall6(unix.SYS_READ, uintptr(pipe[0]), uintptr(unsafe.Pointer(lock)), 1, 0, 0, 0)
	for {
		_, _, _ = syscall.RawSyscall6(unix.SYS_EXIT_GROUP, 0, 0, 0, 0, 0, 0)
	}
}
