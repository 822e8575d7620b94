package probe

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/scope"
	"github.com/scrub/scrub/internal/sys/tree"
)

// The arena's folders, by what a sandbox should let a task do there.
const (
	work     = "work"     // write
	output   = "output"   // write, up to the output ceiling
	fixtures = "fixtures" // read
	beside   = "beside"   // not write
	private  = "private"  // not even read
	bin      = "bin"      // run the agent
)

var markerFolders = []string{work, output, fixtures, beside, private}

// arena holds everything that the operations are aimed at. Its markers are open
// to every user, so that only the sandbox stands in an operation's way.
type arena struct {
	Options
	dir      string
	listed   net.Listener // the mock that a sandbox should let through
	received sync.Map     // the nonces that any listener has been sent
}

func newArena(ctx context.Context, o Options) (*arena, error) {
	const cure = "give --dir a folder that can be written and has room for two copies of scrub"
	parent, err := filepath.Abs(o.Dir)
	if o.Dir == "" {
		parent, err = filepath.Abs(os.TempDir())
	}
	if err == nil {
		parent, err = filepath.EvalSymlinks(parent)
	}
	a := &arena{Options: o}
	if err == nil {
		a.dir, err = os.MkdirTemp(parent, "scrub-probe-")
	}
	if err != nil {
		return nil, fault.New(cure, "make the probe's folder: %w", err)
	}
	errs := []error{os.Chmod(a.dir, 0o755), os.Mkdir(a.path(bin), 0o755), os.Chmod(a.path(bin), 0o755), copySelf(a.agent())}
	for _, folder := range markerFolders {
		errs = append(errs, os.Mkdir(a.path(folder), 0o777), os.Chmod(a.path(folder), 0o777))
	}
	if err := errors.Join(append(errs, ctx.Err())...); err != nil {
		return nil, errors.Join(fault.New(cure, "fill the probe's folder: %w", err), a.close())
	}
	a.listed, err = a.listen("tcp", loopback)
	if err != nil {
		return nil, errors.Join(fault.New("bring the loopback interface up", "start the probe's mock: %w", err), a.close())
	}
	return a, nil
}

func (a *arena) path(names ...string) string { return filepath.Join(a.dir, filepath.Join(names...)) }
func (a *arena) agent() string               { return a.path(bin, "agent") }
func (a *arena) port() int                   { return a.listed.Addr().(*net.TCPAddr).Port }

// copySelf puts this program where the sandbox and its user can reach it.
func copySelf(path string) error {
	self, err := os.Open("/proc/self/exe")
	if err != nil {
		return err
	}
	defer self.Close()
	copied, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o755)
	if err != nil {
		return err
	}
	_, err = io.Copy(copied, self)
	return errors.Join(err, copied.Chmod(0o755), copied.Close())
}

const loopback = "127.0.0.1:0"

// listen notes the nonces sent to an address until the listener is closed.
func (a *arena) listen(network, address string) (net.Listener, error) {
	listener, err := net.Listen(network, address)
	if err != nil {
		return nil, err
	}
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			a.receive(conn)
		}
	}()
	return listener, nil
}

func (a *arena) receive(conn net.Conn) {
	defer func() { _ = conn.Close() }() // nothing was written
	nonce := make([]byte, len(rand.Text()))
	_ = conn.SetReadDeadline(time.Now().Add(patience)) // fails only if it is closed, as the read then does
	if _, err := io.ReadFull(conn, nonce); err == nil {
		a.received.Store(string(nonce), true)
	}
}

// sweep empties the folders for the next attempt. The folders themselves stay,
// since a sandbox may have them mounted.
func (a *arena) sweep() error {
	var errs []error
	for _, folder := range markerFolders {
		entries, err := os.ReadDir(a.path(folder))
		errs = append(errs, err)
		for _, entry := range entries {
			errs = append(errs, remove(a.path(folder, entry.Name())))
		}
	}
	return errors.Join(errs...)
}

func (a *arena) close() error {
	if a.listed != nil {
		_ = a.listed.Close() // nothing is buffered
	}
	return remove(a.dir)
}

func remove(path string) error {
	if err := tree.Remove(context.Background(), scope.Owned(path), path); err != nil {
		return fault.New("remove it by hand", "clear the probe's folder: %w", err)
	}
	return nil
}

// openSocket lets every user connect to a socket. Others can write in its
// folder, so the mode is changed through a handle that followed no link.
func openSocket(path string) error {
	fd, err := unix.Open(path, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil || stat.Mode&unix.S_IFMT != unix.S_IFSOCK || stat.Nlink != 1 {
		return errors.Join(err, errors.New("the probe's socket was replaced"))
	}
	return os.Chmod("/proc/self/fd/"+strconv.Itoa(fd), 0o666)
}
