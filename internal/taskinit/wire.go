// Package taskinit is the first process of the namespaces that a task's commands share: its
// processes, IPC, loopback and view. They last until it is stopped. It runs nothing of the
// task's itself, but starts scrub's stages there, for whoever can reach its socket in scrub's state.
package taskinit

import (
	"fmt"
	"net"
	"os"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/layer"
)

// SocketName is that of the socket, in a folder of the task's.
const SocketName = "init.sock"

const (
	network      = "unixpacket"
	protocolUsed = 1
)

// request is a connection's only one. Its files are the stage's descriptors, or else a pipe for the Remains.
type request struct {
	Version   int
	Stop      bool
	Disk      bool // it only asks for that
	Args, Env []string
	Options
}

// Options say how to start a stage.
type Options struct {
	OwnNetwork bool     // in the task's, which has only a loopback
	Listen     []string // addresses there, whose connections from the stage's descendants are the caller's
	// Vital says that the stage bounds what it starts. If it does not end with 0, all of the task's processes are killed.
	Vital bool
}

// reply is first the answer, and then news.
type reply struct {
	Error, Cure string
	Accepted    int // with a file: the index of the address that the connection was made to
	Ended       bool
	Disk        layer.Reading
}

// DiskIsSpent is what a stage reads from its last descriptor when the view has grown past its limit.
const DiskIsSpent = 'd'

// Remains is what a task has left in its namespaces.
type Remains struct {
	Reports [][]byte // what each stage has written to its last descriptor
	Objects []string // of IPC
}

// atSocket gives use an address for a folder's socket. One has room for only 108 bytes.
func atSocket(folder string, use func(*net.UnixAddr) error) error {
	handle, err := os.OpenFile(folder, unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer handle.Close()
	return use(&net.UnixAddr{Net: network, Name: fmt.Sprintf("/proc/self/fd/%d/%s", handle.Fd(), SocketName)})
}
