package box

import (
	"errors"
	"fmt"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// markRequest and markAnswer are the kernel's seccomp_notif and seccomp_notif_resp.
type markRequest struct {
	id           uint64
	pid, _       uint32
	_, _         uint32
	_            uint64
	_, _, _      uint64
	folder, path uint64 // the last two arguments of fanotify_mark
	_            uint64
}

type markAnswer struct {
	id    uint64
	_     int64
	errno int32
	flags uint32
}

// guardMarks keeps what this thread starts from putting a fanotify mark on a
// whole filesystem of the host, which would report all that the host does there.
// Such a mark fails with EPERM, as it does for anyone but the real root user.
func guardMarks() error {
	const numberAt, flagsAt = 0, 24 // in seccomp_data
	const addToFilesystem = unix.FAN_MARK_ADD | unix.FAN_MARK_FILESYSTEM
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: numberAt},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.SYS_FANOTIFY_MARK, Jf: 4},
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: flagsAt},
		{Code: unix.BPF_ALU | unix.BPF_AND | unix.BPF_K, K: addToFilesystem},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: addToFilesystem, Jf: 1},
		{Code: unix.BPF_RET, K: unix.SECCOMP_RET_USER_NOTIF},
		{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW},
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	listener, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER,
		unix.SECCOMP_FILTER_FLAG_NEW_LISTENER, uintptr(unsafe.Pointer(&program)))
	runtime.KeepAlive(filter)
	if errno != 0 {
		return fmt.Errorf("guard the host from fanotify: %w", errno)
	}
	go answerMarks(listener)
	return nil
}

func answerMarks(listener uintptr) {
	defer unix.Close(int(listener)) // from then on each such mark fails
	for {
		var request markRequest
		_, _, errno := unix.Syscall(unix.SYS_IOCTL, listener, unix.SECCOMP_IOCTL_NOTIF_RECV, uintptr(unsafe.Pointer(&request)))
		if errno == unix.EINTR || errno == unix.ENOENT {
			continue
		} else if errno != 0 {
			return
		}
		answer := markAnswer{id: request.id, errno: -int32(unix.EPERM)}
		if request.path == 0 && isOwn(fmt.Sprintf("/proc/%d/fd/%d", request.pid, int32(request.folder))) {
			answer = markAnswer{id: request.id, flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE}
		}
		// A caller that was interrupted meanwhile needs no answer.
		_, _, _ = unix.Syscall(unix.SYS_IOCTL, listener, unix.SECCOMP_IOCTL_NOTIF_SEND, uintptr(unsafe.Pointer(&answer)))
	}
}

// isOwn reports whether a path is on a filesystem of the box. All that the box
// borrows is read-only.
func isOwn(path string) bool {
	var fs unix.Statfs_t
	var file, root unix.Stat_t
	err := errors.Join(unix.Statfs(path, &fs), unix.Stat(path, &file), unix.Stat("/", &root))
	return err == nil && (file.Dev == root.Dev || fs.Flags&unix.ST_RDONLY == 0)
}
