// Package peer says who is at the other end of a Unix socket.
package peer

import (
	"errors"
	"fmt"
	"net"

	"golang.org/x/sys/unix"
)

// Of returns who connected, or began to listen, as the kernel noted it then. The pid is 0
// for a process outside the caller's namespace.
func Of(conn net.Conn) (*unix.Ucred, error) {
	socket, ok := conn.(*net.UnixConn)
	if !ok {
		return nil, fmt.Errorf("a %T has no peer", conn)
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return nil, err
	}
	var who *unix.Ucred
	var refusal error
	err = raw.Control(func(fd uintptr) { who, refusal = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	if err := errors.Join(err, refusal); err != nil {
		return nil, err
	}
	return who, nil
}
