package sandbox

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/nameserver"
	"github.com/scrub/scrub/internal/sys/unixmsg"
)

// A socket belongs to the network in which it was made. So the init listens in the
// task's, and hands the sockets to its caller, who answers from the machine's.

func openListeners(addresses []string) (files []*os.File, err error) {
	for _, address := range addresses {
		f, err := openListener(address)
		if err != nil {
			return files, err
		}
		files = append(files, f)
	}
	return files, nil
}

func openListener(address string) (*os.File, error) {
	if address == nameserver.Address {
		socket, err := nameserver.Bind()
		if err != nil {
			return nil, err
		}
		defer socket.Close()
		return socket.File()
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	return listener.(*net.TCPListener).File()
}

func listenersOf(addresses []string, files []*os.File) (listeners []net.Listener, err error) {
	for i, f := range files {
		if addresses[i] == nameserver.Address {
			socket, failure := unixmsg.Conn[*net.UDPConn](f)
			listeners, err = append(listeners, nameserver.Listen(socket)), errors.Join(err, failure)
			continue
		}
		listener, failure := net.FileListener(f)
		listeners, err = append(listeners, listener), errors.Join(err, failure)
	}
	return listeners, err
}

// sendFiles sends them with one space, which the JSON after it can begin with.
func sendFiles(line *os.File, files ...*os.File) error {
	if len(files) == 0 {
		return nil
	}
	raw, err := line.SyscallConn()
	if err != nil {
		return err
	}
	rights := unix.UnixRights(unixmsg.Descriptors(files)...)
	return errors.Join(raw.Control(func(fd uintptr) { err = unix.Sendmsg(int(fd), []byte(" "), rights, nil, 0) }), err)
}

// receiveFiles returns whatever comes with the line's first byte, and all of the line.
func receiveFiles(line *os.File, most int) (files []*os.File, all io.Reader, err error) {
	raw, err := line.SyscallConn()
	if err != nil {
		return nil, line, err
	}
	first, rights := make([]byte, 1), make([]byte, unix.CmsgSpace(4*most))
	var n, size int
	waitErr := raw.Read(func(fd uintptr) bool {
		n, size, _, _, err = unix.Recvmsg(int(fd), first, rights, unix.MSG_CMSG_CLOEXEC)
		for errors.Is(err, unix.EINTR) {
			n, size, _, _, err = unix.Recvmsg(int(fd), first, rights, unix.MSG_CMSG_CLOEXEC)
		}
		return !errors.Is(err, unix.EAGAIN)
	})
	if err := errors.Join(waitErr, err); err != nil {
		return nil, line, err
	}
	files, err = unixmsg.Files(rights[:size])
	return files, io.MultiReader(bytes.NewReader(first[:n]), line), err
}
