package spawn

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/internal/sys/thread"
)

// Grace is how long a task that ran out of time has between TERM and KILL.
const Grace = 3 * time.Second

// Supervision says how a task is to be run.
type Supervision struct {
	User        *account.User    // whom the command becomes
	Timeout     time.Duration    // zero means none
	Signals     <-chan os.Signal // from CatchSignals; passed on to the task
	Confinement Confinement      // if one rewrote the command; Supervise finishes it
	Spare       bool             // leave running what the task leaves behind
	Output      string           // the folder of the task's results, if any
	Cancel      <-chan struct{}  // closing it ends the command as a time-out does
	Apart       bool             // in a session of its own, away from the caller's terminal
	// ByReaper leaves the caller's other children alone, even without a Confinement. It needs
	// stages, and rules out Patience and further files.
	ByReaper bool
	// Patience, if set, says how long what the command leaves running may take to end by itself.
	Patience func(code int) time.Duration
}

// Confinement stands between Supervise and the task.
type Confinement interface {
	Started(pid int) error
	Signal(syscall.Signal) error
	Finish(*os.ProcessState) (ceiling string)
	KilledBy() syscall.Signal
	Relays() bool
}

// Ending says how a task ended.
type Ending struct {
	Code        int            // as a shell would give it
	Signal      syscall.Signal // that killed it, or 0
	Ceiling     string         // of its confinement, if one stopped it
	TimedOut    bool
	Withdrawn   bool           // Cancel has ended it
	Cancelled   syscall.Signal // the last request to stop that came while it ran, or 0
	Orphans     []string       // what it left running, now dead; at most maxOrphans
	Unstoppable bool           // some of that could not be killed
	Writing     bool           // some of that had a result open for writing
}

// Supervise runs a prepared command to its end, and then kills every process
// that descends from it, however detached. The command shares the caller's
// process group and terminal, so job control works as if it ran alone. It
// dies if the caller does. Its streams must be files. With neither a Confinement
// nor ByReaper, the caller must start no other child meanwhile, but by RunBeside.
func Supervise(cmd *exec.Cmd, s Supervision) (Ending, error) {
	if s.ByReaper && s.Confinement == nil {
		return superviseByReaper(cmd, s)
	}
	return superviseHere(cmd, s)
}

func superviseHere(cmd *exec.Cmd, s Supervision) (ending Ending, err error) {
	// The parent-death signal and the session keyring belong to the thread that forks.
	err = thread.Spend(func() error {
		err := leaveSession(s.User)
		if err == nil {
			ending, err = superviseOnThread(cmd, s)
		}
		return err
	})
	return ending, err
}

// StartFor starts a command that outlives its caller, with the session keyring that Supervise would give u.
func StartFor(u *account.User, cmd *exec.Cmd) error {
	return thread.Spend(func() error {
		if err := leaveSession(u); err != nil {
			return err
		}
		return cmd.Start()
	})
}

// leaveSession gives this thread the session keyring that a login of u would
// have. A task of another user would otherwise possess all the caller's keys.
func leaveSession(u *account.User) error {
	if u.IsCaller() {
		return nil
	}
	if err := setIDs(unix.SYS_SETRESUID, u.UID); err != nil {
		return fmt.Errorf("act as %s: %w", u.Name, err)
	}
	_, failure := unix.KeyctlInt(unix.KEYCTL_JOIN_SESSION_KEYRING, 0, 0, 0, 0)
	if failure == nil {
		_, _ = unix.KeyctlInt(unix.KEYCTL_LINK, unix.KEY_SPEC_USER_KEYRING, unix.KEY_SPEC_SESSION_KEYRING, 0, 0) // only a convenience
	}
	if err := setIDs(unix.SYS_SETRESUID, 0); err != nil {
		return err
	}
	// Where the call is denied, so are the task's.
	if failure != nil && !errors.Is(failure, unix.ENOSYS) && !errors.Is(failure, os.ErrPermission) {
		return fmt.Errorf("give the task a session keyring: %w", failure)
	}
	return nil
}

func superviseOnThread(cmd *exec.Cmd, s Supervision) (Ending, error) {
	confined := s.Confinement
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	var family family
	if confined == nil { // otherwise its init is the reaper, and nothing outlives that
		cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
		family = adopt()
		defer family.release()
	}
	tty := terminal{fd: -1}
	if s.Apart {
		cmd.SysProcAttr.Setsid = true
	} else {
		tty = openTerminal()
	}
	defer tty.close()
	streams := []any{cmd.Stdin, cmd.Stdout, cmd.Stderr}
	if confined != nil && confined.Relays() {
		streams = streams[:1] // it writes to its init's pipes
	}
	defer LendPipes(s.User, streams...)()
	var ending Ending
	err := cmd.Start()
	if err == nil {
		if confined != nil {
			err = confined.Started(cmd.Process.Pid)
			family.init = cmd.Process.Pid
		}
		ending = attend(cmd, s, family, tty)
		if confined == nil {
			s.settle(family, cmd.ProcessState, &ending)
		}
	}
	if confined != nil {
		ending.Ceiling = confined.Finish(cmd.ProcessState)
		ending.Signal = confined.KilledBy()
	}
	if cmd.ProcessState == nil {
		return ending, cmp.Or(err, fmt.Errorf("lost track of %s", cmd.Path))
	}
	ending.Code = cmd.ProcessState.ExitCode()
	if status := cmd.ProcessState.Sys().(syscall.WaitStatus); status.Signaled() {
		ending.Code, ending.Signal = 128+int(status.Signal()), status.Signal()
	}
	tty.reclaim(ending.TimedOut || ending.Withdrawn || ending.Signal != 0 || ending.Ceiling != "", confined != nil || !s.User.IsCaller())
	return ending, err
}

// settle sees to what a command has left running.
func (s Supervision) settle(f family, state *os.ProcessState, ending *Ending) {
	if s.Patience != nil && state != nil {
		f.await(s.Patience(state.ExitCode()))
	}
	ending.Writing = s.Output != "" && slices.ContainsFunc(f.members(), func(r proc.Stat) bool { return WritesBelow(r.PID, s.Output) })
	if !s.Spare || ending.TimedOut || ending.Withdrawn {
		ending.Orphans, ending.Unstoppable = f.end()
	}
}

// LendPipes gives u those of a command's streams that are nameless pipes, as
// container runtimes do: only a pipe's owner can open it again as /dev/stdout.
func LendPipes(u *account.User, streams ...any) (takeBack func()) {
	owners := map[int]int{}
	for _, stream := range streams {
		f, ok := stream.(*os.File)
		if !ok {
			continue
		}
		fd := int(f.Fd())
		var stat unix.Stat_t
		link, _ := os.Readlink("/proc/self/fd/" + strconv.Itoa(fd)) // a closed one is no pipe
		isPipe := strings.HasPrefix(link, "pipe:") && unix.Fstat(fd, &stat) == nil
		if !isPipe || stat.Uid == u.UID || u.IsCaller() {
			continue
		}
		if err := unix.Fchown(fd, int(u.UID), -1); err == nil {
			owners[fd] = int(stat.Uid)
		}
	}
	return func() {
		for fd, owner := range owners {
			_ = unix.Fchown(fd, owner, -1) // it worked a moment ago
		}
	}
}

// attend passes signals on and keeps the time until the command has exited.
func attend(cmd *exec.Cmd, s Supervision, family family, tty terminal) (ending Ending) {
	exited := make(chan struct{})
	go func() {
		defer close(exited)
		if s.Confinement == nil {
			reapUntil(cmd.Process.Pid)
		}
		_ = cmd.Wait() // ProcessState has the answer
	}()
	var timeout, kill <-chan time.Time
	var asked bool
	if s.Timeout > 0 {
		timeout = time.After(s.Timeout)
	}
	for {
		select {
		case <-exited:
			ending.noteLast(s.Signals)
			return ending
		case sig := <-s.Signals:
			ending.Note(sig)
			if typed := sig == unix.SIGINT || sig == unix.SIGQUIT; !typed || !tty.reaches(cmd.Process.Pid) {
				s.forward(cmd, sig)
			}
		case <-timeout:
			ending.TimedOut, kill, s.Cancel = true, time.After(Grace), nil
			family.terminate()
		case <-s.Cancel:
			ending.Withdrawn, kill, s.Cancel, timeout = true, time.After(Grace), nil, nil
			family.terminate()
		case <-kill:
			if !asked && s.Confinement != nil { // its init has yet to say how it ended
				asked, kill = true, time.After(Grace)
				s.forward(cmd, unix.SIGKILL)
				continue
			}
			_ = cmd.Process.Kill() // it may have died already
		}
	}
}

// Note takes a signal that has come while the task ran.
func (e *Ending) Note(sig os.Signal) {
	switch sig {
	case unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM:
		e.Cancelled = sig.(syscall.Signal)
	}
}

// noteLast takes the signals that are still on their way. A key press reaches the caller and
// the task at once, and the task may be quicker.
func (e *Ending) noteLast(signals <-chan os.Signal) {
	if signals == nil {
		return
	}
	flushSignals()
	for len(signals) > 0 {
		e.Note(<-signals)
	}
}

// forward signals the task's first process, which may have died already.
func (s Supervision) forward(cmd *exec.Cmd, sig os.Signal) {
	if s.Confinement != nil {
		_ = s.Confinement.Signal(sig.(syscall.Signal))
	} else {
		_ = cmd.Process.Signal(sig)
	}
}

// SealInherited keeps the descriptors that this process was started with, but
// for the standard three, from every program that it starts.
func SealInherited() {
	entries, _ := os.ReadDir("/proc/self/fd") // scrub does not get this far without /proc
	for _, entry := range entries {
		if fd, err := strconv.Atoi(entry.Name()); err == nil && fd > 2 {
			syscall.CloseOnExec(fd)
		}
	}
}
