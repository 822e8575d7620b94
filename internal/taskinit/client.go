package taskinit

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/layer"
	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/internal/sys/namespace"
	"github.com/scrub/scrub/internal/sys/peer"
	"github.com/scrub/scrub/internal/sys/spawn"
	"github.com/scrub/scrub/internal/sys/stage"
	"github.com/scrub/scrub/internal/sys/unixmsg"
)

const (
	startTime = time.Minute
	stopTime  = 10 * time.Second
)

// Init names a task's, whether or not it runs.
type Init struct {
	Folder string // of the task's, which none of its commands can reach
	View   bool   // that is a view's
}

func (i Init) dial() (conn *net.UnixConn, err error) {
	err = atSocket(i.Folder, func(address *net.UnixAddr) (err error) {
		conn, err = net.DialUnix(network, nil, address)
		return err
	})
	return conn, err
}

// Runs reports whether it does.
func (i Init) Runs() bool {
	conn, err := i.dial()
	if err == nil {
		conn.Close()
	}
	return err == nil
}

// Disk returns what it has seen of the view's use of the disk, until now.
func (i Init) Disk() layer.Reading {
	var answer reply
	conn, err := i.dial()
	if err != nil {
		return answer.Disk
	}
	defer conn.Close()
	if errors.Join(conn.SetDeadline(time.Now().Add(startTime)), unixmsg.Send(conn, request{Disk: true})) == nil {
		_, _ = unixmsg.Receive(conn, &answer) // an init that has gone has seen nothing
	}
	return answer.Disk
}

// Lost reports whether it was started, and has ended without Stop.
func (i Init) Lost() bool {
	_, err := os.Lstat(filepath.Join(i.Folder, SocketName))
	return err == nil && !i.Runs()
}

// Start returns once it runs, for a user's commands. It keeps none of the caller's streams or
// variables. The caller holds the enrolment's lock.
func (i Init) Start(user *account.User) error {
	attr, err := namespace.Attributes(unix.CLONE_NEWNS|unix.CLONE_NEWPID|unix.CLONE_NEWIPC|unix.CLONE_NEWUTS, !user.IsCaller())
	if err := errors.Join(err, stage.Check()); err != nil {
		return err
	}
	answer, speaker, err := os.Pipe()
	if err != nil {
		return err
	}
	defer answer.Close()
	defer speaker.Close()
	attr.Setsid = true
	cmd := &exec.Cmd{Env: []string{"GOMAXPROCS=2"}, ExtraFiles: []*os.File{speaker}, SysProcAttr: attr}
	order, err := initStage.Prepare(cmd, i)
	if err != nil {
		return err
	}
	defer order.Close()
	spawn.SealInherited()
	if err := spawn.StartFor(user, cmd); err != nil {
		return err
	}
	go cmd.Wait() //nolint:errcheck // Lost tells of an untimely end
	speaker.Close()
	var said reply
	err = errors.Join(answer.SetReadDeadline(time.Now().Add(startTime)), gob.NewDecoder(answer).Decode(&said))
	if err != nil {
		_ = cmd.Process.Kill() // it may have ended
		return fmt.Errorf("the task's init did not start: %w", err)
	}
	return said.err()
}

func (r reply) err() error {
	if r.Error == "" {
		return nil
	}
	return fault.New(r.Cure, "%s", r.Error)
}

// Child is a stage that runs in a task's namespaces.
type Child struct {
	Listeners []net.Listener // for the addresses of its Options
	conn      *net.UnixConn
	ended     chan struct{}
}

// Spawn starts a command that a stage has prepared, in a new copy of the init's mounts. Its
// streams are files. After its order it gets one more descriptor, for its report, which it can read
// to the end once the task is to stop.
func (i Init) Spawn(cmd *exec.Cmd, o Options) (*Child, error) {
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer null.Close()
	files := []*os.File{null, null, null}
	for fd, stream := range []any{cmd.Stdin, cmd.Stdout, cmd.Stderr} {
		if f, ok := stream.(*os.File); ok {
			files[fd] = f
		}
	}
	conn, err := i.dial()
	if err != nil {
		return nil, fmt.Errorf("the task's init has ended: %w", err)
	}
	var answer reply
	err = unixmsg.Send(conn, request{Version: protocolUsed, Args: cmd.Args, Env: cmd.Env, Options: o}, append(files, cmd.ExtraFiles...)...)
	if err == nil {
		_, err = unixmsg.Receive(conn, &answer)
	}
	if err := errors.Join(err, answer.err()); err != nil {
		conn.Close()
		return nil, err
	}
	c := &Child{conn: conn, ended: make(chan struct{})}
	var queues []*queue
	for range o.Listen {
		q := &queue{conns: make(chan net.Conn), closed: make(chan struct{})}
		queues, c.Listeners = append(queues, q), append(c.Listeners, q)
	}
	go c.listen(queues)
	return c, nil
}

func (c *Child) listen(queues []*queue) {
	defer close(c.ended)
	for {
		var news reply
		files, err := unixmsg.Receive(c.conn, &news)
		if err != nil || news.Ended {
			return
		}
		for _, f := range files {
			conn, err := net.FileConn(f)
			if err == nil {
				go queues[news.Accepted].offer(conn)
			}
		}
		unixmsg.CloseAll(files)
	}
}

// Run is cmd.Run for Spawn, where the stage's outputs are any writers. It stops waiting when ctx ends.
func (i Init) Run(ctx context.Context, cmd *exec.Cmd) error {
	var copying sync.WaitGroup
	var inlets []*os.File
	defer copying.Wait()
	defer func() { unixmsg.CloseAll(inlets) }()
	for _, stream := range []*io.Writer{&cmd.Stdout, &cmd.Stderr} {
		outlet, inlet, err := os.Pipe()
		if err != nil {
			return err
		}
		to := *stream
		*stream, inlets = inlet, append(inlets, inlet)
		copying.Go(func() {
			defer outlet.Close()
			defer context.AfterFunc(ctx, func() { outlet.Close() })()
			_, _ = io.Copy(to, outlet) // the caller judges what has come
		})
	}
	child, err := i.Spawn(cmd, Options{})
	if err != nil {
		return err
	}
	defer child.Release()
	select {
	case <-child.ended:
	case <-ctx.Done():
	}
	return ctx.Err()
}

// Release leaves the stage to itself. No more connections come.
func (c *Child) Release() {
	c.conn.Close()
	for _, l := range c.Listeners {
		l.Close()
	}
}

// queue is a listener whose connections the init has accepted.
type queue struct {
	conns  chan net.Conn
	closed chan struct{}
	once   sync.Once
}

func (q *queue) offer(conn net.Conn) {
	select {
	case q.conns <- conn:
	case <-q.closed:
		conn.Close()
	}
}

func (q *queue) Accept() (net.Conn, error) {
	select {
	case conn := <-q.conns:
		return conn, nil
	case <-q.closed:
		return nil, net.ErrClosed
	}
}

func (q *queue) Close() error {
	q.once.Do(func() { close(q.closed) })
	return nil
}

func (*queue) Addr() net.Addr { return &net.TCPAddr{} }

// Stop ends all of the task's processes, and returns once they have gone. whole is false if the
// init was lost, or had to be killed. The caller holds the enrolment's lock.
func (i Init) Stop() (left Remains, whole bool, err error) {
	socket := filepath.Join(i.Folder, SocketName)
	if _, err := os.Lstat(socket); err != nil {
		return left, true, nil // none was started
	}
	if conn, err := i.dial(); err == nil {
		defer conn.Close()
		left, whole, err = stop(conn)
		if err != nil {
			return left, false, err
		}
	}
	return left, whole, os.Remove(socket)
}

func stop(conn *net.UnixConn) (left Remains, whole bool, err error) {
	who, err := peer.Of(conn)
	if err != nil {
		return left, false, err
	}
	process, err := unix.PidfdOpen(int(who.Pid), 0)
	if errors.Is(err, unix.ESRCH) {
		return left, false, nil
	} else if err != nil {
		return left, false, fault.New("end the task from the container in which it runs", "cannot reach the task's init: %w", err)
	}
	defer unix.Close(process)
	answer, speaker, err := os.Pipe()
	if err != nil {
		return left, false, err
	}
	defer answer.Close()
	asked := errors.Join(unixmsg.Send(conn, request{Stop: true}, speaker), speaker.Close(), answer.SetReadDeadline(time.Now().Add(stopTime)))
	whole = asked == nil && gob.NewDecoder(answer).Decode(&left) == nil
	_ = unix.PidfdSendSignal(process, unix.SIGKILL, nil, 0) // it may have ended
	for deadline := time.Now().Add(stopTime); time.Now().Before(deadline); {
		ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(process), Events: unix.POLLIN}}, 100) // it may be interrupted
		if ready > 0 {
			return left, whole, nil
		}
	}
	return left, whole, fault.New("look for a hung network mount, and end the task again", "some of the task's processes cannot be ended")
}
