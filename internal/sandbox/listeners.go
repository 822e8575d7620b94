package sandbox

import (
	"errors"
	"net"
	"os"

	"golang.org/x/sys/unix"
)

// A socket belongs to the network in which it was made. So the init listens in the
// task's, and hands the sockets to its caller, who answers from the machine's.

// sendListeners sends them with one space, which the JSON after it can begin with.
func sendListeners(line *os.File, addresses []string) error {
	if len(addresses) == 0 {
		return nil
	}
	var fds []int
	for _, address := range addresses {
		listener, err := net.Listen("tcp", address)
		if err != nil {
			return err
		}
		f, err := listener.(*net.TCPListener).File()
		if err := errors.Join(err, listener.Close()); err != nil {
			return err
		}
		defer f.Close()
		fds = append(fds, int(f.Fd()))
	}
	raw, err := line.SyscallConn()
	if err != nil {
		return err
	}
	return errors.Join(raw.Control(func(fd uintptr) { err = unix.Sendmsg(int(fd), []byte(" "), unix.UnixRights(fds...), nil, 0) }), err)
}

// receiveListeners reads the line's first byte, and whatever came with it.
func receiveListeners(line *os.File, most int) (first []byte, listeners []net.Listener, err error) {
	raw, err := line.SyscallConn()
	if err != nil {
		return nil, nil, err
	}
	first, rights := make([]byte, 1), make([]byte, unix.CmsgSpace(4*most))
	var n, size int
	waitErr := raw.Read(func(fd uintptr) bool {
		n, size, _, _, err = unix.Recvmsg(int(fd), first, rights, unix.MSG_CMSG_CLOEXEC)
		return !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.EINTR)
	})
	if err := errors.Join(waitErr, err); err != nil || size == 0 {
		return first[:max(n, 0)], nil, err
	}
	messages, err := unix.ParseSocketControlMessage(rights[:size])
	if err != nil {
		return nil, nil, err
	}
	fds, err := unix.ParseUnixRights(&messages[0])
	for _, fd := range fds {
		f := os.NewFile(uintptr(fd), "listener")
		listener, failure := net.FileListener(f)
		listeners, err = append(listeners, listener), errors.Join(err, failure, f.Close())
	}
	return first, listeners, err
}
