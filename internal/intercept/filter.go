// Package intercept turns a confined command's plain TCP connections into ones that its caller carries.
//
// A seccomp filter stops each connect(2), and the command's init looks at it. One for the task's own
// network goes on. About any other the init asks the caller, over a Link. It then fails the call, or
// connects the socket to one of its own, which the caller gets.
//
// A sendto(2) that names an address is stopped too. The caller is told of UDP that is meant for another
// network, and the call goes on. sendmsg(2) has its address where no filter can see it, and is not stopped.
//
// None of this is the boundary. The task's network has no way out, so a call that slips by reaches nothing.
package intercept

import (
	"errors"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Install stops the connections of the calling thread, and of what it becomes, until they are answered
// on the file that it returns. An earlier filter must have refused other instruction sets.
func Install() (notices *os.File, err error) {
	const fifthArgument = 48 // in struct seccomp_data; it has two halves
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}, // the call's number
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.SYS_CONNECT, Jt: 5},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.SYS_SENDTO, Jf: 5},
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: fifthArgument},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: 0, Jf: 2},
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: fifthArgument + 4},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: 0, Jt: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_USER_NOTIF},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	// With the first, no signal restarts a call that is being carried out. Kernels before 5.19 lack it.
	for _, flags := range []uintptr{unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV, 0} {
		fd, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags|unix.SECCOMP_FILTER_FLAG_NEW_LISTENER, uintptr(unsafe.Pointer(&program)))
		if errno == 0 {
			return os.NewFile(fd, "notices"), nil
		}
		err = errno
	}
	if errors.Is(err, unix.EBUSY) {
		return nil, errors.New("the container that scrub runs in already intercepts system calls")
	}
	return nil, err
}

// notice is struct seccomp_notif.
type notice struct {
	id        uint64
	thread, _ uint32
	number, _ uint32
	_         uint64
	socket    uint64
	arguments [5]uint64 // the rest
}

func (n notice) sends() bool { return n.number == unix.SYS_SENDTO }

// address says where in its process the call has its destination.
func (n notice) address() (at uintptr, length uint32) {
	if n.sends() {
		return uintptr(n.arguments[3]), uint32(n.arguments[4])
	}
	return uintptr(n.arguments[0]), uint32(n.arguments[1])
}

// verdict is struct seccomp_notif_resp.
type verdict struct {
	id    uint64
	_     int64
	errno int32
	flags uint32
}

func ioctl[T any](f *os.File, request uintptr, argument *T) error {
	for {
		_, _, errno := unix.Syscall(unix.SYS_IOCTL, f.Fd(), request, uintptr(unsafe.Pointer(argument)))
		if errno == 0 {
			return nil
		}
		if errno != unix.EINTR {
			return errno
		}
	}
}

// await returns the next call, or false once no process has the filter.
func await(notices *os.File) (n notice, more bool) {
	for {
		ready := []unix.PollFd{{Fd: int32(notices.Fd()), Events: unix.POLLIN}}
		_, _ = unix.Poll(ready, -1) // it may be interrupted
		if ready[0].Revents&(unix.POLLHUP|unix.POLLNVAL) != 0 {
			return n, false
		}
		if ready[0].Revents&unix.POLLIN != 0 && ioctl(notices, unix.SECCOMP_IOCTL_NOTIF_RECV, &n) == nil {
			return n, true
		}
	}
}
