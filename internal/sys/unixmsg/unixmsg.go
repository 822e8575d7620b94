// Package unixmsg passes messages of JSON, with open files, over Unix sockets that keep their bounds.
package unixmsg

import (
	"encoding/json"
	"errors"
	"io"
	"net"
	"os"

	"golang.org/x/sys/unix"
)

const (
	largest   = 64 << 10
	mostFiles = 64
)

// Pair returns the two ends of a socket: one to use, and one to pass on.
func Pair() (own *net.UnixConn, theirs *os.File, err error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	theirs = os.NewFile(uintptr(ends[1]), "socket")
	own, err = Conn[*net.UnixConn](os.NewFile(uintptr(ends[0]), "socket"))
	if err != nil {
		return nil, nil, errors.Join(err, theirs.Close())
	}
	return own, theirs, nil
}

// Conn makes a connection of the one file that a message has come with. It closes the files.
func Conn[T net.Conn](files ...*os.File) (conn T, err error) {
	defer CloseAll(files)
	if len(files) != 1 {
		return conn, errors.New("no socket was passed")
	}
	passed, err := net.FileConn(files[0])
	if err != nil {
		return conn, err
	}
	conn, fits := passed.(T)
	if !fits {
		return conn, errors.Join(errors.New("another kind of socket was passed"), passed.Close())
	}
	return conn, nil
}

// Send leaves the files open.
func Send[T any](conn *net.UnixConn, message T, files ...*os.File) error {
	text, err := json.Marshal(message)
	if err != nil {
		return err
	}
	var rights []byte
	if len(files) > 0 {
		rights = unix.UnixRights(Descriptors(files)...)
	}
	_, _, err = conn.WriteMsgUnix(text, rights, nil)
	return err
}

// Descriptors returns the files' numbers.
func Descriptors(files []*os.File) (fds []int) {
	for _, f := range files {
		fds = append(fds, int(f.Fd()))
	}
	return fds
}

// Receive returns io.EOF once the other end is closed. The caller closes the files, even after an error.
func Receive[T any](conn *net.UnixConn, message *T) (files []*os.File, err error) {
	text, rights := make([]byte, largest), make([]byte, unix.CmsgSpace(4*mostFiles))
	n, size, _, _, err := conn.ReadMsgUnix(text, rights)
	if err != nil {
		return nil, err
	}
	files, err = Files(rights[:size])
	if n == 0 {
		return files, io.EOF
	}
	return files, errors.Join(err, json.Unmarshal(text[:n], message))
}

// Files returns those in a message's control data.
func Files(rights []byte) (files []*os.File, err error) {
	controls, err := unix.ParseSocketControlMessage(rights)
	for _, control := range controls {
		fds, failure := unix.ParseUnixRights(&control)
		for _, fd := range fds {
			files = append(files, os.NewFile(uintptr(fd), "passed"))
		}
		err = errors.Join(err, failure)
	}
	return files, err
}

// CloseAll closes files that were not written to.
func CloseAll(files []*os.File) {
	for _, f := range files {
		f.Close()
	}
}
