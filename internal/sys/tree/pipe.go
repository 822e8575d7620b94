package tree

import (
	"errors"
	"iter"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// A pipe's reader gets this many pauses to show that it is at work.
const (
	readerPause  = 10 * time.Millisecond
	readerPauses = 20
)

// Pipes yields the recorded named pipes. It makes a path only for a folder or a pipe,
// since a root may hold a million files.
func (r *Root) Pipes() iter.Seq2[string, *Node] {
	return func(yield func(string, *Node) bool) {
		if r.Node != nil {
			r.Node.pipes(r.Path, yield)
		}
	}
}

func (n *Node) isPipe() bool { return n.Mode&unix.S_IFMT == unix.S_IFIFO }

func (n *Node) pipes(abs string, yield func(string, *Node) bool) bool {
	if n.isPipe() {
		return yield(abs, n)
	}
	for i := range n.Children() {
		child := &n.Children()[i]
		if (child.IsDir() || child.isPipe()) && !child.pipes(strings.TrimSuffix(abs, "/")+"/"+child.Name, yield) {
			return false
		}
	}
	return true
}

// Unread returns how many bytes lie in a named pipe with nobody reading them, and
// takes none. Call it only for a pipe that is held open: to open any other could
// wake a writer that waits for its reader.
func Unread(abs string) (int, error) {
	fd, err := openPipe(abs)
	if err != nil {
		return 0, err
	}
	defer unix.Close(fd)
	waiting := 0
	for range readerPauses {
		now, err := unix.IoctlGetInt(fd, unix.TIOCINQ)
		if err != nil || now == 0 || now < waiting {
			return 0, err
		}
		waiting = now
		time.Sleep(readerPause)
	}
	return waiting, nil
}

// Drain discards what a named pipe holds. It stops after that much, so a writer that
// goes on writing cannot keep scrub here.
func Drain(abs string) error {
	fd, err := openPipe(abs)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	waiting, err := unix.IoctlGetInt(fd, unix.TIOCINQ)
	for buffer := make([]byte, blockSize); err == nil && waiting > 0; {
		var n int
		n, err = unix.Read(fd, buffer)
		if n == 0 || errors.Is(err, unix.EAGAIN) {
			return nil
		}
		waiting -= n
	}
	return err
}

// openPipe opens nothing but a pipe with one name, and follows no link.
func openPipe(abs string) (int, error) {
	d, name, err := above(abs)
	if err != nil {
		return -1, err
	}
	defer d.close()
	handle, s, err := d.openEntry(name, unix.O_PATH)
	if err != nil {
		return -1, err
	}
	defer unix.Close(handle)
	if s.Mode&unix.S_IFMT != unix.S_IFIFO || s.Links != 1 {
		return -1, ErrChanged
	}
	return reopen(handle, unix.O_RDONLY)
}

// reopen opens the very inode behind a handle.
func reopen(handle, flags int) (int, error) {
	return unix.Open(procPath(handle, ""), flags|unix.O_CLOEXEC|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
}
