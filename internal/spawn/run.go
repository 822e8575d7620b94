package spawn

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// grace is how long a task that ran out of time has between TERM and KILL.
const grace = 3 * time.Second

// Supervision says how a task is to be run.
type Supervision struct {
	Timeout time.Duration       // zero means none
	Signals <-chan os.Signal    // from CatchSignals; passed on to the task
	Started func(pid int) error // optional; an error kills the task
	Spare   bool                // leave running what the task leaves behind
}

// Ending says how a task ended.
type Ending struct {
	State       *os.ProcessState
	TimedOut    bool
	Cancelled   syscall.Signal // the last request to stop that came while it ran, or 0
	Orphans     []string       // what it left running, now dead; at most maxOrphans
	Unstoppable bool           // some of that could not be killed
}

// Signal returns the signal that killed the task, or 0.
func (e Ending) Signal() syscall.Signal {
	if status, ok := e.State.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return status.Signal()
	}
	return 0
}

// Code returns the task's exit code as a shell would give it.
func (e Ending) Code() int {
	if sig := e.Signal(); sig != 0 {
		return 128 + int(sig)
	}
	return e.State.ExitCode()
}

// CatchSignals keeps the signals meant for a task from killing this process,
// until release is called. A signal that is ignored stays so for the task.
func CatchSignals() (signals <-chan os.Signal, release func()) {
	caught := make(chan os.Signal, 16)
	for _, sig := range []os.Signal{unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2, unix.SIGALRM} {
		if !signal.Ignored(sig) {
			signal.Notify(caught, sig)
		}
	}
	return caught, func() { signal.Stop(caught) }
}

// Supervise runs a prepared command to its end, and then kills every process
// that descends from it, however detached. The command shares the caller's
// process group and terminal, so job control works as if it ran alone. It
// dies if the caller does. Its streams must be files, and the caller must
// start no other child meanwhile.
func Supervise(cmd *exec.Cmd, s Supervision) (Ending, error) {
	// The parent-death signal is tied to the thread that forks.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
	family := adopt()
	defer family.release()
	tty := openTerminal()
	defer tty.close()
	if err := cmd.Start(); err != nil {
		return Ending{}, err
	}
	var failure error
	if s.Started != nil {
		if failure = s.Started(cmd.Process.Pid); failure != nil {
			_ = cmd.Process.Kill() // it may have died already
		}
	}
	ending := attend(cmd, s, family, tty)
	if !s.Spare || ending.TimedOut {
		ending.Orphans, ending.Unstoppable = family.end()
	}
	if ending.State == nil {
		return ending, errors.Join(failure, fmt.Errorf("lost track of %s", cmd.Path))
	}
	tty.reclaim(ending.TimedOut || ending.Signal() != 0, cmd.SysProcAttr.Credential != nil)
	return ending, failure
}

// attend passes signals on and keeps the time until the command has exited.
func attend(cmd *exec.Cmd, s Supervision, family family, tty terminal) (ending Ending) {
	exited := make(chan struct{})
	go func() {
		defer close(exited)
		reapUntil(cmd.Process.Pid)
		_ = cmd.Wait() // ProcessState has the answer
	}()
	var timeout, kill <-chan time.Time
	if s.Timeout > 0 {
		timeout = time.After(s.Timeout)
	}
	for {
		select {
		case <-exited:
			ending.State = cmd.ProcessState
			// A key press reaches both at once, and the task may be quicker.
			for len(s.Signals) > 0 {
				ending.note(<-s.Signals)
			}
			return ending
		case sig := <-s.Signals:
			ending.note(sig)
			if typed := sig == unix.SIGINT || sig == unix.SIGQUIT; !typed || !tty.reaches(cmd.Process.Pid) {
				_ = cmd.Process.Signal(sig) // it may have died already
			}
		case <-timeout:
			ending.TimedOut, kill = true, time.After(grace)
			family.terminate()
		case <-kill:
			_ = cmd.Process.Kill() // it may have died already
		}
	}
}

func (e *Ending) note(sig os.Signal) {
	switch sig {
	case unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM:
		e.Cancelled = sig.(syscall.Signal)
	}
}
