package sandbox

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/intercept"
	"github.com/scrub/scrub/internal/layer"
	"github.com/scrub/scrub/internal/sys/namespace"
	"github.com/scrub/scrub/internal/tripwire"
)

const (
	exitRefused = 125
	exitKilled  = 128 + int(syscall.SIGKILL)
)

// initProcess is PID 1 of a confined task's namespaces. When it ends, for whatever
// reason, the kernel kills everything else in them. That of a joined command is a child of
// its task's init instead: see joined.go.
type initProcess struct {
	terms   *confineTerms
	line    *os.File
	task    int
	output  *outputMeter
	halts   chan statusMessage // why the task must end now; the first counts
	started chan struct{}      // closed once the caller has been told so
	disarm  func()             // ends the watch on the tripwires
	left    chan Testimony     // of the moment at which the task's first process ended

	inside *intercept.Inside // nil without a Network

	group        *cgroup // nil where none is offered
	machineKills int64   // for want of memory, before the task started

	doomed    atomic.Bool // nothing of a joined command may stay
	lingering atomic.Bool // it has ended, and something has stayed
}

func runInit(t *confineTerms) int {
	if !t.Joined && os.Getpid() != 1 || t.Joined && os.Getppid() != 1 {
		return exitRefused
	}
	if t.Joined {
		t.join()
	}
	line := t.openLine()
	swallowed := make(chan os.Signal, 1)
	for sig := syscall.Signal(1); sig <= syscall.SIGSYS; sig++ {
		// What is ignored, as under nohup, stays so for the task. PID 1 is
		// immune to the signals that stop a process.
		if !signal.Ignored(sig) && sig != syscall.SIGTTOU && sig != syscall.SIGTTIN && sig != syscall.SIGURG {
			signal.Notify(swallowed, sig)
		}
	}
	w := &initProcess{terms: t, line: line, halts: make(chan statusMessage, 1), started: make(chan struct{}), left: make(chan Testimony, 1)}
	first, err := w.prepare()
	defer w.group.remove()
	if err == nil {
		err = w.startTask()
	}
	if err != nil {
		first.fail(err)
		post(line, first)
		if t.Joined { // nothing has started, so its task may go on
			return 0
		}
		return exitRefused
	}
	post(line, first)
	close(w.started)
	go w.relaySignals()
	if !t.Unconfined {
		go w.sample(newProcessMeter(t, w.group).exceeded)
		go w.sample(w.output.exceeded)
		time.AfterFunc(time.Duration(t.Limits.Time), func() { w.halt(statusMessage{Ceiling: CeilingTime}) })
	}
	if t.Joined {
		return w.attendJoined()
	}
	code, last := w.await()
	code = w.explain(code, &last)
	w.disarm()
	if len(w.left) > 0 {
		last.Testimony = <-w.left
	}
	post(line, last)
	return code
}

// prepare returns what to tell the caller once the task has started.
func (w *initProcess) prepare() (first statusMessage, err error) {
	t := w.terms
	if err := namespace.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil { // or a mount would show on the machine
		return first, t.refusal(err)
	}
	if !t.Unconfined {
		w.group = newCgroup(t.Limits)
	}
	w.machineKills = machineKills()
	if err := t.showPrivate(); err != nil {
		return first, t.refusal(err)
	}
	if t.View != "" {
		first.Untried = t.NoTrial
		first.Written, err = t.mountView()
		if err != nil {
			return first, err
		}
	}
	if err := t.followLinks(false); err != nil {
		return first, t.refusal(err)
	}
	w.disarm, err = t.makeTwins(func(trip tripwire.Trip) {
		<-w.started
		post(w.line, statusMessage{Trip: &trip})
	})
	if err == nil {
		first.Notes, err = buildView(t)
	}
	if err == nil {
		err = t.followLinks(true)
	}
	if err == nil && t.ownNetwork() {
		err = w.openNetwork()
	}
	if err == nil && !t.Unconfined {
		t.findMemoryFiles()
	}
	first.Notes, first.Tables = append(first.Notes, t.notes...), t.mountTable()
	if err == nil {
		err = unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0)
	}
	if err == nil {
		w.output, err = newOutputMeter(t, func() { w.halt(statusMessage{Ceiling: CeilingOutput}) })
	}
	if err != nil {
		return first, t.refusal(err)
	}
	return first, nil
}

// mountView returns how many of its layers it has tried a write in.
func (t *confineTerms) mountView() (written int, err error) {
	plan, err := layer.Load(t.View)
	if err == nil {
		err = t.readMachine(plan)
	}
	if err != nil {
		return 0, err
	}
	view, err := plan.Mount()
	if err == nil && !t.NoTrial {
		written, err = view.TryWriting()
	}
	if err != nil {
		return 0, layer.Refusal(err)
	}
	if view.Cold != nil {
		t.notes = append(t.notes, "the task lacked warm folders: "+view.Cold.Error())
	}
	if len(view.Lesser) > 0 {
		t.notes = append(t.notes, "the view of "+strings.Join(view.Lesser, ", ")+
			" is a lesser one: the kernel cannot track hard links on that filesystem, so a write parts a recorded file from them")
	}
	t.System = plan.OfSystem()
	if t.Unconfined || t.Joined {
		t.Sockets = slices.DeleteFunc(t.Sockets, plan.Deadens)
	}
	if !t.Unconfined && plan.Daemon != "" {
		t.Hidden = append(t.Hidden, plan.Daemon)
	}
	if err := t.openView(plan); err != nil {
		return written, t.refusal(err)
	}
	return written, t.resolve()
}

// startTask returns once the task's program has replaced the entering stage.
func (w *initProcess) startTask() error {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	complaints, writer := os.NewFile(uintptr(ends[0]), "stage"), os.NewFile(uintptr(ends[1]), "init")
	defer complaints.Close()
	files := []uintptr{0, w.output.streams[0].Fd(), w.output.streams[1].Fd()}
	for fd := 3; fd < w.terms.Files; fd++ {
		files = append(files, uintptr(fd))
	}
	w.task, err = w.terms.forkEntering(append(files, writer.Fd()), w.group.enter(w.terms.session()))
	writer.Close()
	w.output.handedOver()
	for _, fd := range files[3:] {
		unix.Close(int(fd))
	}
	if err != nil {
		return fmt.Errorf("start the task: %w", err)
	}
	return w.hearEntering(complaints)
}

func (w *initProcess) hearEntering(line *os.File) error {
	notices, said, err := receiveFiles(line, 1)
	if err != nil {
		return err
	}
	if len(notices) > 0 {
		go w.inside.Answer(notices[0])
	}
	for messages := json.NewDecoder(said); ; {
		var complaint statusMessage
		switch err := messages.Decode(&complaint); {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil || len(complaint.Notes) == 0:
			return errors.Join(err, complaint.err())
		}
		w.inside.Blind(complaint.Notes[0])
	}
}

func (w *initProcess) relaySignals() {
	for sig := make([]byte, 1); ; {
		if _, err := w.line.Read(sig); err != nil {
			if !w.lingering.Load() {
				w.halt(statusMessage{}) // the caller has died
			}
			return
		}
		switch sig[0] {
		case timeIsUp:
			w.doomed.Store(true)
			signalFamily(syscall.SIGTERM, syscall.SIGCONT)
		case diskIsSpent:
			w.halt(statusMessage{Ceiling: CeilingDisk})
		default:
			_ = syscall.Kill(w.task, syscall.Signal(sig[0])) // it may have just ended
		}
	}
}

// sample asks a meter every 20 ms, or less often where that would take over a
// tenth of a core. A task that cannot be measured does not go on.
func (w *initProcess) sample(exceeded func() (ceiling string, err error)) {
	for {
		began := time.Now()
		if ceiling, err := exceeded(); w.judge(ceiling, err) {
			return
		}
		pause := 20 * time.Millisecond
		if w.lingering.Load() { // a server may idle for hours
			pause *= 5
		}
		time.Sleep(min(max(pause, 9*time.Since(began)), 500*time.Millisecond))
	}
}

func (w *initProcess) judge(ceiling string, err error) (halted bool) {
	switch {
	case ceiling != "":
		w.halt(statusMessage{Ceiling: ceiling})
	case err != nil:
		w.halt(statusMessage{Error: "confine: the task was killed because it could not be measured: " + err.Error()})
	}
	return ceiling != "" || err != nil
}

func (w *initProcess) halt(why statusMessage) {
	why.KilledBy = syscall.SIGKILL
	select {
	case w.halts <- why:
	default:
	}
}

// await returns when the task has ended and its output is delivered, or it must end.
func (w *initProcess) await() (code int, last statusMessage) {
	ended := make(chan syscall.WaitStatus, 1)
	go func() {
		status := w.reap()
		w.output.copying.Wait()
		w.judge(w.output.exceeded())
		ended <- status
	}()
	select {
	case last = <-w.halts:
		emptyNamespace()
		select {
		case <-ended: // its last words are delivered
		case <-time.After(time.Second):
		}
		return exitKilled, last
	case status := <-ended:
		switch {
		case len(w.halts) > 0:
			return exitKilled, <-w.halts
		case status.Signaled():
			return 128 + int(status.Signal()), statusMessage{KilledBy: status.Signal()}
		}
		return status.ExitStatus(), statusMessage{}
	}
}

// reap waits for the task's first process, then ends and waits for all the rest.
func (w *initProcess) reap() (task syscall.WaitStatus) {
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, syscall.WALL, nil)
		switch {
		case err != nil && !errors.Is(err, syscall.EINTR):
			return task
		case pid == w.task:
			task = status
			w.left <- w.terms.leftovers()
			emptyNamespace()
		}
	}
}

// emptyNamespace kills every other process in the init's PID namespace.
// runInit refuses to run as any but a namespace's first process.
func emptyNamespace() {
	_ = syscall.Kill(-1, syscall.SIGKILL) // fails when there is none
}

// explain names what the kernel has done to a task that ran out of memory, and returns its exit code.
func (w *initProcess) explain(code int, last *statusMessage) int {
	atCeiling, byMachine := w.group.outOfMemory()
	switch {
	case last.Ceiling != "" || last.TaskEnded || last.Error != "":
	case atCeiling:
		last.Ceiling, last.KilledBy = CeilingMemory, syscall.SIGKILL
		return exitKilled
	case w.group != nil:
		last.OutOfMemory = byMachine && code != 0
	default: // the kernel does not say whom it has killed
		last.OutOfMemory = code == exitKilled && machineKills() > w.machineKills
	}
	return code
}
