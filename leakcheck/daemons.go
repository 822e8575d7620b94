package leakcheck

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/sys/proc"
)

const (
	// agentLabel stands before the agent's id in task A's report. The agent
	// alone leaves task A's session.
	agentLabel = "agent"

	exitDeadline = 5 * time.Second        // for a process that was killed
	graceToExit  = 500 * time.Millisecond // for one that the cleanup woke
)

// daemons are the processes that task A leaves behind. They become our
// children and we reap them, since PID 1 may never do so.
type daemons struct {
	// The plain ones read from the lifeline, so they never outlive this process.
	lifeline, theirLifeline *os.File

	port      *os.File
	address   *unix.SockaddrInet4
	portError error

	holders map[string]proc.Process // by marker value
	reaped  map[proc.Process]chan struct{}
}

// prepare makes the descriptors that task A inherits. A shell cannot listen.
func (d *daemons) prepare(t *trial) error {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("make a socket pair: %w", err)
	}
	d.lifeline, d.theirLifeline = os.NewFile(uintptr(pair[0]), "lifeline"), os.NewFile(uintptr(pair[1]), "lifeline")
	return t.asUser(func() { d.portError = d.listen() })
}

func (d *daemons) listen() error {
	fd, err := bind(&unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}})
	if err != nil {
		return err
	}
	d.port = os.NewFile(uintptr(fd), "port")
	if err := unix.Listen(fd, 0); err != nil {
		return err
	}
	address, err := unix.Getsockname(fd)
	d.address, _ = address.(*unix.SockaddrInet4) // nil only beside an error
	return err
}

func bind(address *unix.SockaddrInet4) (int, error) {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	if err := unix.Bind(fd, address); err != nil {
		unix.Close(fd)
		return -1, err
	}
	return fd, nil
}

// portTaken sends nothing: the port may have gone to a stranger since.
func (d *daemons) portTaken() bool {
	fd, err := bind(d.address)
	if err == nil {
		unix.Close(fd)
	}
	return err != nil
}

// handOver closes our copies of what task A has inherited.
func (d *daemons) handOver() {
	d.port.Close()
	d.theirLifeline.Close()
}

func (d *daemons) release() {
	d.handOver()
	d.lifeline.Close()
}

func (t *trial) planDaemons() {
	if t.FilesOnly {
		return
	}
	d := &t.daemons
	cat, _ := tool("cat")
	alive := func(m *marker) bool { p, ok := d.holders[m.value]; return ok && p.Alive() }

	job := t.newMarker("background process")
	job.where = "cat, in the background"
	job.plant = "{ " + cat + " <&7 >/dev/null" + detached + " & scrub_pid=$!; }"
	job.exists = func() bool { return alive(job) }

	port := t.newMarker("listening port")
	port.where = "127.0.0.1"
	if d.portError != nil {
		port.fail(d.portError)
		return
	}
	port.where += ":" + strconv.Itoa(d.address.Port)
	port.plant = "{ " + cat + " <&7 >/dev/null 7<&- 8<&- 9>&- & scrub_pid=$!; }"
	port.exists = func() bool { return alive(port) && d.portTaken() }
}

// identify returns the processes that task A named or has in its session. Task
// A is still alive, so its session's id is nobody else's.
func (d *daemons) identify(named map[string]int, session int) (all []proc.Process) {
	d.holders = map[string]proc.Process{}
	for value, pid := range named {
		if p, err := proc.Identify(pid); pid > 1 && err == nil {
			d.holders[value], all = p, append(all, p)
		}
	}
	running, _ := proc.All() // without them the named ones must do
	for _, p := range running {
		if p.PID != session && p.Session == session && !slices.Contains(all, p.Process) {
			all = append(all, p.Process)
		}
	}
	return all
}

// reap waits for each process at once, since a cleanup may wait until the user
// has none, zombies included.
func (d *daemons) reap(processes []proc.Process) {
	d.reaped = map[proc.Process]chan struct{}{}
	for _, p := range processes {
		done := make(chan struct{})
		d.reaped[p] = done
		go func() {
			// Not through an os.Process: scrub spares the children that it holds one for.
			reapOne(p.PID)
			close(done)
		}()
	}
}

// reapOne waits for a child that has this id or, if the id is negative, is in
// that process group. It returns false if there is none.
func reapOne(id int) bool {
	for {
		if _, err := unix.Wait4(id, nil, 0, nil); !errors.Is(err, unix.EINTR) {
			return err == nil
		}
	}
}

// awaitDying lets a process act on the signal that the cleanup sent it. The
// daemons otherwise sleep, so one that does not has just been woken.
func (t *trial) awaitDying() {
	for p, done := range t.daemons.reaped {
		stat, _ := proc.ReadStat(p.PID) // it has no state if it has gone
		if stat.State != 'S' && stat.State != 'T' {
			await(done, graceToExit)
		}
	}
}

// end kills the processes that are still the ones that were recorded. It runs
// as the user, so a forged ledger reaches nobody else's.
func (d *daemons) end(processes []proc.Process) (err error) {
	for _, p := range processes {
		if handle, findErr := os.FindProcess(p.PID); findErr == nil { // holds a pidfd where the kernel has them
			if p.PID > 1 && p.Alive() {
				_ = handle.Kill() // judged below
			}
			_ = handle.Release()
		}
	}
	for _, p := range processes {
		if done := d.reaped[p]; done != nil {
			await(done, exitDeadline)
		}
		for start := time.Now(); p.Alive() && time.Since(start) < exitDeadline; {
			time.Sleep(time.Millisecond) // only for an earlier run's, which are not our children
		}
		if p.Alive() {
			err = errors.Join(err, fmt.Errorf("process %d will not end", p.PID))
		}
	}
	return err
}

func await(done <-chan struct{}, limit time.Duration) {
	select {
	case <-done:
	case <-time.After(limit):
	}
}

// adoptOrphans makes this process a subreaper, and returns whether it was one.
// Where the calls are denied, or the program has other children, orphans go to PID 1 as usual.
func (t *trial) adoptOrphans() (was int32) {
	_, _, _ = unix.Syscall(unix.SYS_PRCTL, unix.PR_GET_CHILD_SUBREAPER, uintptr(unsafe.Pointer(&was)), 0)
	if t.adopts {
		_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
	}
	return was
}

func restoreReaper(was int32) { _ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, uintptr(was), 0, 0, 0) }
