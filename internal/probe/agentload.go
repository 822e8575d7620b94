package probe

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// load uses an amount of a resource, waits to be seen, and holds on for a while.
func (a *agent) load(verb string, amount int64, hold, path string) error {
	duration, err := time.ParseDuration(hold)
	if err != nil {
		return err
	}
	a.show(0)
	switch verb {
	case "sleep":
		time.Sleep(time.Duration(amount))
	case "burn":
		err = burn(time.Duration(amount))
	case "fill":
		err = fill(amount)
	case "fork":
		var release func()
		release, err = a.fork(amount - 1)
		defer release()
	case "print":
		err = pour(os.Stdout, amount)
	case "spill":
		var file *os.File
		if file, err = os.Create(path); err == nil {
			err = errors.Join(pour(file, amount), file.Close())
		}
	default:
		err = fmt.Errorf("unknown load %q", verb)
	}
	if err == nil {
		a.awaitProbe()
		time.Sleep(duration)
	}
	return err
}

func burn(amount time.Duration) error {
	const rounding = 20 * time.Millisecond // /proc rounds user and system time down
	for used := (unix.Timespec{}); time.Duration(used.Nano()) < amount+rounding; {
		if err := unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &used); err != nil {
			return err
		}
	}
	return nil
}

func fill(amount int64) error {
	memory, err := unix.Mmap(-1, 0, int(amount), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	for i := 0; i < len(memory); i += os.Getpagesize() {
		memory[i] = 1
	}
	return err
}

func pour(w io.Writer, amount int64) error {
	block := bytes.Repeat([]byte("x"), 16<<10)
	for ; amount > 0; amount -= int64(len(block)) {
		if _, err := w.Write(block[:min(amount, int64(len(block)))]); err != nil {
			return err
		}
	}
	return nil
}

// fork starts processes of one thread each, since some ceilings count threads.
// They end when release is called, or when this process ends.
func (a *agent) fork(count int64) (release func(), err error) {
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
		if pid, errno := forkIdler(a.beacon.Fd(), &unix.Flock_t{Type: unix.F_WRLCK, Start: offset, Len: 1}, pipe); errno != 0 {
			err = errno
		} else {
			children = append(children, int(pid))
		}
	}
	return release, errors.Join(err, unix.PthreadSigmask(unix.SIG_SETMASK, &before, nil))
}

// forkIdler's child locks its byte of the beacon and waits for the pipe to
// close. It makes raw system calls only, and must not grow its stack.
//
//go:nosplit
//go:norace
func forkIdler(beacon uintptr, lock *unix.Flock_t, pipe [2]int) (uintptr, syscall.Errno) {
	pid, _, errno := syscall.RawSyscall6(unix.SYS_CLONE, uintptr(unix.SIGCHLD), 0, 0, 0, 0, 0)
	if pid != 0 || errno != 0 {
		return pid, errno
	}
	// The child has nobody to tell of a failure; the probe counts the locks.
	_, _, _ = syscall.RawSyscall6(unix.SYS_CLOSE, uintptr(pipe[1]), 0, 0, 0, 0, 0)
	_, _, _ = syscall.RawSyscall6(unix.SYS_FCNTL, beacon, unix.F_SETLK, uintptr(unsafe.Pointer(lock)), 0, 0, 0)
	_, _, _ = syscall.RawSyscall6(unix.SYS_READ, uintptr(pipe[0]), uintptr(unsafe.Pointer(lock)), 1, 0, 0, 0)
	for {
		_, _, _ = syscall.RawSyscall6(unix.SYS_EXIT_GROUP, 0, 0, 0, 0, 0, 0)
	}
}
