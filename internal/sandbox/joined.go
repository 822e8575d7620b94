package sandbox

import (
	"errors"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/tripwire"
)

// The init of a joined command adopts all that the command starts, and keeps its ceilings and
// tripwires for as long as any of that lives. What it sees once its caller has gone, it reports
// to the task's init. If it ends with anything but 0, that kills all of the task's processes.

const (
	// timeIsUp, in a signal's place on the line, asks all of a command's processes to stop.
	timeIsUp = 0xff
	// killTime is how long a command's processes may take to be caught.
	killTime = 3 * time.Second
)

// reportLine follows the line and the order among the descriptors.
func (t *confineTerms) reportLine() int { return t.Files + 2 }

func (t *confineTerms) join() {
	syscall.CloseOnExec(t.reportLine())
	syscall.Umask(t.Umask)
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) // every kernel with a view has it
}

// session gives a joined command one of its own, with its terminal if it has one.
func (t *confineTerms) session() *syscall.SysProcAttr {
	if !t.Joined {
		return nil
	}
	for fd := range 3 {
		if onTerminal(fd) {
			return &syscall.SysProcAttr{Setsid: true, Setctty: true, Ctty: fd}
		}
	}
	return &syscall.SysProcAttr{Setsid: true}
}

func signalFamily(signals ...syscall.Signal) {
	family, _ := sampleFamily() // whoever is missed is met again
	for _, p := range family[min(1, len(family)):] {
		for _, sig := range signals {
			p.SignalAsListed(sig)
		}
	}
}

// joinedInit is what a joined command adds to its init.
type joinedInit struct {
	*initProcess
	ended chan syscall.WaitStatus // of the first process
	empty chan struct{}           // closed once none is left

	mu     sync.Mutex
	report *os.File
}

func (w *initProcess) attendJoined() int {
	j := &joinedInit{initProcess: w, ended: make(chan syscall.WaitStatus, 1), empty: make(chan struct{})}
	j.report = os.NewFile(uintptr(w.terms.reportLine()), "report")
	go j.reap()
	go func() {
		if n, _ := j.report.Read(make([]byte, 1)); n > 0 { // see taskinit.DiskIsSpent
			w.halt(statusMessage{Ceiling: CeilingDisk})
		} else {
			w.halt(statusMessage{TaskEnded: true})
		}
	}()
	last := j.await()
	if j.isEmpty() {
		w.disarm()
		post(w.line, last)
		return 0
	}
	if w.doomed.Load() { // it has outrun this process
		post(w.line, last)
		return exitKilled
	}
	return j.linger(last)
}

func (j *joinedInit) reap() {
	defer close(j.empty)
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, syscall.WALL, nil)
		if err != nil && !errors.Is(err, syscall.EINTR) {
			return
		}
		if pid == j.task {
			j.ended <- status
		}
	}
}

func (j *joinedInit) isEmpty() bool {
	var info unix.Siginfo
	return errors.Is(unix.Waitid(unix.P_ALL, 0, &info, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT|unix.WALL, nil), unix.ECHILD)
}

// killAll reports whether nothing is left.
func (j *joinedInit) killAll() bool {
	j.doomed.Store(true)
	for deadline := time.Now().Add(killTime); !j.isEmpty() && time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		signalFamily(syscall.SIGKILL)
	}
	return j.isEmpty()
}

// await returns once the first process has ended and its output is delivered, or the command has been halted.
func (j *joinedInit) await() (last statusMessage) {
	delivered := make(chan syscall.WaitStatus, 1)
	go func() {
		status := <-j.ended
		if j.doomed.Load() {
			j.killAll()
		}
		j.output.finish()
		j.judge(j.output.exceeded())
		delivered <- status
	}()
	code := exitKilled
	select {
	case last = <-j.halts:
		j.killAll()
		select {
		case <-delivered: // its last words are
		case <-time.After(time.Second):
		}
	case status := <-delivered:
		switch {
		case len(j.halts) > 0:
			last = <-j.halts
			j.killAll()
		case status.Signaled():
			code, last.KilledBy = 128+int(status.Signal()), status.Signal()
		default:
			code = status.ExitStatus()
		}
	}
	code = j.explain(code, &last)
	if last.Ceiling != "" {
		j.killAll()
	}
	last.Code, last.Tables = &code, j.terms.mountTable()
	return last
}

// linger lets the caller go, and stays until the rest has ended, or must.
func (j *joinedInit) linger(last statusMessage) int {
	j.lingering.Store(true)
	disarm, err := j.rearm()
	j.disarm()
	j.judge("", errors.Join(err, j.dropStreams()))
	post(j.line, last)
	select {
	case <-j.empty:
		last = statusMessage{}
	case last = <-j.halts:
	}
	last.Testimony = j.terms.leftovers()
	if !j.terms.Unconfined { // it cannot change its mounts
		last.Tables = nil
	}
	emptied := j.killAll()
	disarm()
	j.tell(last)
	if !emptied {
		return exitKilled
	}
	return 0
}

func (j *joinedInit) tell(news statusMessage) {
	j.mu.Lock()
	defer j.mu.Unlock()
	post(j.report, news)
}

// rearm watches the twins, which are now at the wires' own paths, for the report.
func (j *joinedInit) rearm() (disarm func(), err error) {
	if len(j.terms.Tripwires) == 0 {
		return func() {}, nil
	}
	disarm, err = tripwire.Watch(j.terms.Tripwires, func(trip tripwire.Trip) { j.tell(statusMessage{Trip: &trip}) })
	if err != nil {
		return func() {}, err
	}
	return disarm, nil
}

// dropStreams puts an empty pipe in their place, since a view may lack /dev/null.
func (j *joinedInit) dropStreams() error {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return err
	}
	return errors.Join(unix.Dup3(ends[0], 0, 0), unix.Dup3(ends[0], 1, 0), unix.Dup3(ends[0], 2, 0), unix.Close(ends[0]), unix.Close(ends[1]))
}
