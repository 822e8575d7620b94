package spawn

import (
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/internal/sys/stage"
)

// The reaper supervises a command that has no namespaces, for a caller that has other children. A
// subreaper inherits the orphans of all its children, and cannot tell whose they were.
//
//	caller                            reaper
//	  |-- reaperOrder ----------------->|
//	  |-- signals; the end, to cancel ->|
//	  |<-- reaperAnswer ----------------|
var reaperStage = stage.Define("scrub-reaper", runReaper)

const reaperLine = 3

type reaperOrder struct {
	Path, Dir    string
	Args, Env    []string
	User         *account.User
	Timeout      time.Duration
	Spare, Apart bool
	Output       string
}

type reaperAnswer struct {
	Ending Ending
	Errno  syscall.Errno // with which the program could not be run
	Error  string        // any other
}

func superviseByReaper(cmd *exec.Cmd, s Supervision) (Ending, error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return Ending{}, os.NewSyscallError("socketpair", err)
	}
	line, theirs := os.NewFile(uintptr(ends[0]), "reaper"), os.NewFile(uintptr(ends[1]), "caller")
	defer line.Close()
	reaper, err := startReaper(cmd, s, theirs)
	theirs.Close()
	if err != nil {
		return Ending{}, fmt.Errorf("start the process that supervises the command: %s", err.Error()) // it is no fault of the command's
	}
	// A task of scrub's own user can kill the reaper, and then dies with it.
	answer := reaperAnswer{Ending: Ending{Code: 128 + int(unix.SIGKILL), Signal: unix.SIGKILL}}
	exited := make(chan struct{})
	go func() {
		defer close(exited)
		var said reaperAnswer
		if gob.NewDecoder(line).Decode(&said) == nil {
			answer = said
		}
		_ = reaper.Wait() // its code says no more
	}()
	told := relay(ends[0], s, exited)
	answer.Ending.Cancelled = told.Cancelled
	switch {
	case answer.Errno != 0:
		return answer.Ending, &os.PathError{Op: "fork/exec", Path: cmd.Path, Err: answer.Errno}
	case answer.Error != "":
		return answer.Ending, errors.New(answer.Error)
	}
	return answer.Ending, nil
}

func startReaper(cmd *exec.Cmd, s Supervision, line *os.File) (*exec.Cmd, error) {
	reaper := &exec.Cmd{
		Env:   []string{"GOMAXPROCS=2"}, // it has privilege, so the task's variables must mean nothing to it
		Stdin: cmd.Stdin, Stdout: cmd.Stdout, Stderr: cmd.Stderr, ExtraFiles: []*os.File{line},
		SysProcAttr: &syscall.SysProcAttr{Setsid: s.Apart},
	}
	order, err := reaperStage.Prepare(reaper, reaperOrder{cmd.Path, cmd.Dir, cmd.Args, cmd.Environ(), s.User, s.Timeout, s.Spare, s.Apart, s.Output})
	if err != nil {
		return nil, err
	}
	defer order.Close()
	SealInherited()
	return reaper, reaper.Start()
}

// relay passes signals and cancellation on until the reaper has exited, which it may do at any time.
func relay(line int, s Supervision, exited <-chan struct{}) (told Ending) {
	for cancel := s.Cancel; ; {
		select {
		case <-exited:
			told.noteLast(s.Signals)
			return told
		case sig := <-s.Signals:
			told.Note(sig)
			_ = unix.Send(line, []byte{byte(sig.(syscall.Signal))}, unix.MSG_NOSIGNAL|unix.MSG_DONTWAIT)
		case <-cancel:
			cancel = nil
			_ = unix.Shutdown(line, unix.SHUT_WR)
		}
	}
}

func runReaper(o reaperOrder) int {
	_, release := CatchSignals() // those sent to the process group reach the command anyway
	defer release()
	syscall.CloseOnExec(reaperLine)
	line := os.NewFile(reaperLine, "caller")
	signals, cancel := make(chan os.Signal, 16), make(chan struct{})
	go func() {
		defer close(cancel)
		for sig := make([]byte, 1); ; {
			if _, err := line.Read(sig); err != nil {
				return
			}
			signals <- syscall.Signal(sig[0])
		}
	}()
	cmd := &exec.Cmd{
		Path: o.Path, Args: o.Args, Env: o.Env, Dir: o.Dir, Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr,
		SysProcAttr: &syscall.SysProcAttr{Credential: Credential(o.User)},
	}
	ending, err := superviseHere(cmd, Supervision{User: o.User, Timeout: o.Timeout, Signals: signals, Cancel: cancel, Spare: o.Spare, Apart: o.Apart, Output: o.Output})
	answer := reaperAnswer{Ending: ending}
	if unrunnable, ok := errors.AsType[*os.PathError](err); ok {
		answer.Errno, _ = errors.AsType[syscall.Errno](unrunnable)
	}
	if err != nil {
		answer.Error = err.Error()
	}
	if gob.NewEncoder(line).Encode(answer) != nil {
		return 1
	}
	return 0
}
