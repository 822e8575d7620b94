// Package warden decides, process by process, who may open some files. It needs the machine's real root.
package warden

import (
	"encoding/binary"
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// Guard has each opening of the files, under any name, wait for allow. That ends with lift, or with this
// process. allow must not open them.
func Guard(paths []string, allow func(pid int) bool) (lift func(), err error) {
	fd, err := unix.FanotifyInit(unix.FAN_CLASS_CONTENT|unix.FAN_CLOEXEC|unix.FAN_NONBLOCK|unix.FAN_UNLIMITED_QUEUE, unix.O_RDONLY|unix.O_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("fanotify_init", err)
	}
	group := os.NewFile(uintptr(fd), "fanotify")
	for _, path := range paths {
		if err := unix.FanotifyMark(fd, unix.FAN_MARK_ADD, unix.FAN_OPEN_PERM, unix.AT_FDCWD, path); err != nil {
			return nil, errors.Join(&fs.PathError{Op: "guard", Path: path, Err: err}, group.Close())
		}
	}
	go func() {
		for answer(group, allow) {
		}
	}()
	return func() { _ = group.Close() }, nil // the kernel allows what still waits
}

// answer deals with one opening, and reports whether more may come.
func answer(group *os.File, allow func(pid int) bool) bool {
	var event unix.FanotifyEventMetadata
	if err := binary.Read(group, binary.NativeEndian, &event); err != nil {
		return !errors.Is(err, fs.ErrClosed) // the kernel has denied an opening that it could not hand over
	}
	defer unix.Close(int(event.Fd))
	response := unix.FanotifyResponse{Fd: event.Fd, Response: unix.FAN_DENY}
	if allow(int(event.Pid)) {
		response.Response = unix.FAN_ALLOW
	}
	return !errors.Is(binary.Write(group, binary.NativeEndian, response), fs.ErrClosed)
}
