package taskinit

import (
	"context"
	"encoding/gob"
	"errors"
	"io"
	"net"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/layer"
	"github.com/scrub/scrub/internal/sys/namespace"
	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/internal/sys/stage"
	"github.com/scrub/scrub/internal/sys/unixmsg"
)

var initStage = stage.Define("scrub-init", run)

const (
	// reportTime is how long stages have for their last words.
	reportTime = 3 * time.Second
	// mostReported bounds all reports together.
	mostReported = 16 << 20
	mostObjects  = 1000
)

// server is the init.
type server struct {
	Init
	view     layer.Holder
	meter    *layer.Meter // of the view, if it has one
	loopback loopback
	born     chan struct{} // wakes the reaper
	reading  sync.WaitGroup

	mu       sync.Mutex
	children map[int]*child
	reports  [][]byte
	reported int
	stopping bool
}

type child struct {
	Options
	caller *net.UnixConn
	report *net.UnixConn
	listed int // its number in /proc
}

func run(i Init) int {
	if os.Getpid() != 1 {
		return 1
	}
	signal.Notify(make(chan os.Signal, 1), unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGABRT) // a task's `kill 1` does nothing
	s := &server{Init: i, born: make(chan struct{}, 1), children: map[int]*child{}}
	socket, err := s.prepare()
	answer := os.NewFile(3, "answer")
	unheard := errors.Join(gob.NewEncoder(answer).Encode(replyTo(err)), answer.Close())
	if err != nil || unheard != nil {
		return 1
	}
	go s.reap()
	for {
		conn, err := socket.AcceptUnix()
		if err != nil {
			time.Sleep(10 * time.Millisecond)
			continue
		}
		go s.serve(conn)
	}
}

func replyTo(err error) reply {
	if err == nil {
		return reply{}
	}
	return reply{Error: err.Error(), Cure: fault.Cure(err)}
}

func (s *server) prepare() (socket *net.UnixListener, err error) {
	if err := namespace.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return nil, err
	}
	if s.View {
		if err := s.holdView(); err != nil {
			return nil, layer.Refusal(err)
		}
	}
	err = atSocket(s.Folder, func(address *net.UnixAddr) (err error) {
		_ = os.Remove(address.Name) // that of an init that was lost
		socket, err = net.ListenUnix(network, address)
		return err
	})
	return socket, errors.Join(err, unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0))
}

func (s *server) holdView() error {
	plan, err := layer.Load(s.Folder)
	if err != nil {
		return err
	}
	s.view, err = plan.Hold()
	if err != nil {
		return err
	}
	s.meter, err = plan.Meter(func() []proc.Stat {
		self, _ := proc.Self()        // without it, no process is listed
		all, _ := proc.Tree(self.PID) // one that is missed is met again
		return all
	})
	if err != nil {
		return err
	}
	go s.meter.Watch(context.Background(), s.haltAll)
	return nil
}

func (s *server) haltAll() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.children {
		_, _ = c.report.Write([]byte{DiskIsSpent}) // it may have ended
	}
}

func (s *server) serve(conn *net.UnixConn) {
	defer conn.Close()
	var asked request
	files, err := unixmsg.Receive(conn, &asked)
	if err == nil && asked.Stop && len(files) == 1 {
		_ = gob.NewEncoder(files[0]).Encode(s.remains()) // the caller kills this process in any case
		_ = syscall.Kill(-1, syscall.SIGKILL)            // unless it has died itself
	}
	if err == nil && asked.Disk && s.meter != nil {
		_ = unixmsg.Send(conn, reply{Disk: s.meter.Read()}) // it may have gone
	}
	if err != nil || asked.Stop || asked.Disk {
		unixmsg.CloseAll(files)
		return
	}
	c := &child{Options: asked.Options, caller: conn}
	defer s.loopback.forget(c)
	err = s.spawn(c, asked, files)
	unixmsg.CloseAll(files)
	if err != nil {
		_ = unixmsg.Send(conn, replyTo(err)) // it may have gone
		return
	}
	_, _ = io.Copy(io.Discard, conn) // until the caller has gone
}

// spawn answers the caller before any news can come.
func (s *server) spawn(c *child, asked request, files []*os.File) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case asked.Version != protocolUsed:
		return fault.New("end the task, and begin another", "the task was begun by another release of scrub")
	case s.stopping:
		return errors.New("the task is being ended")
	case c.Vital && s.meter != nil && s.meter.Spent():
		return fault.New("end it, and begin another with a larger --disk", "the task has written far more than it may")
	}
	if err := s.view.Mount(); err != nil {
		return layer.Refusal(err)
	}
	theirs, err := c.openReport()
	if err != nil {
		return err
	}
	defer theirs.Close()
	attr := &syscall.ProcAttr{Dir: "/", Env: asked.Env, Sys: &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNS, Setsid: true}}
	for _, fd := range unixmsg.Descriptors(append(files, theirs)) {
		attr.Files = append(attr.Files, uintptr(fd))
	}
	var pid int
	err = s.loopback.start(c, func() (err error) {
		pid, err = syscall.ForkExec(stage.Program, asked.Args, attr)
		if err == nil {
			c.listed = proc.Listed(pid)
			_ = unixmsg.Send(c.caller, reply{}) // a stage notices for itself that its caller has gone
		}
		return err
	})
	if err != nil {
		return errors.Join(err, c.report.Close())
	}
	s.children[pid] = c
	s.reading.Go(func() { s.readReport(c) })
	select {
	case s.born <- struct{}{}:
	default:
	}
	return nil
}

func (c *child) openReport() (theirs *os.File, err error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	own, theirs := os.NewFile(uintptr(ends[0]), "report"), os.NewFile(uintptr(ends[1]), "report")
	defer own.Close()
	conn, err := net.FileConn(own)
	if err != nil {
		return nil, errors.Join(err, theirs.Close())
	}
	c.report = conn.(*net.UnixConn)
	return theirs, nil
}

func (s *server) readReport(c *child) {
	defer c.report.Close()
	report, _ := io.ReadAll(io.LimitReader(c.report, mostReported)) // what has come is kept
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(report) > 0 && s.reported < mostReported {
		s.reports, s.reported = append(s.reports, report), s.reported+len(report)
	}
}

// reap waits for every process that ends. A task of scrub's own user can also stop a stage.
func (s *server) reap() {
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, syscall.WALL|syscall.WUNTRACED, nil)
		switch {
		case errors.Is(err, syscall.ECHILD):
			s.rest()
			<-s.born
		case err == nil:
			s.changed(pid, status)
		}
	}
}

func (s *server) changed(pid int, status syscall.WaitStatus) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.children[pid]
	if c == nil {
		return
	}
	if c.Vital && (!status.Exited() || status.ExitStatus() != 0) {
		_ = syscall.Kill(-1, syscall.SIGKILL) // all in this namespace but its first, which run has checked that this is
	}
	if !status.Stopped() {
		delete(s.children, pid)
		go unixmsg.Send(c.caller, reply{Ended: true}) //nolint:errcheck // it may have gone
	}
}

func (s *server) rest() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.children) == 0 {
		s.view.Rest()
	}
}

// remains tells each stage to end, and waits for their reports.
func (s *server) remains() (left Remains) {
	s.mu.Lock()
	s.stopping = true
	for _, c := range s.children {
		_ = errors.Join(c.report.CloseWrite(), c.report.SetReadDeadline(time.Now().Add(reportTime))) // it may have ended
	}
	s.mu.Unlock()
	s.reading.Wait()
	queues := s.Folder // any folder will do, since nothing else is started
	if unix.Mount("mqueue", queues, "mqueue", namespace.Inert, "") != nil {
		queues = os.DevNull
	}
	objects := namespace.Objects(queues)
	return Remains{s.reports, objects[:min(len(objects), mostObjects)]}
}
