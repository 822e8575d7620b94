package task

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"

	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/source"
	"github.com/scrub/scrub/internal/sys/spawn"
)

const (
	ready     = "ready"
	readyTime = 2 * time.Minute
)

// helpers are the processes that outlive `begin`, by their first argument.
var helpers = map[string]func(ctx context.Context, e *enrolment.Enrolment, run string) error{
	watcherName:        watchInBackground,
	source.WitnessName: witnessInBackground,
}

// startHelper starts this program again as one of a run's helpers, and returns
// once that is ready. It keeps none of the caller's streams or variables, for
// which a CI runner would wait, or by which it would find and kill it.
func startHelper(name string, e *enrolment.Enrolment, run string, started func(pid int) error) error {
	if err := spawn.CheckStages(); err != nil {
		return err
	}
	answer, speaker, err := os.Pipe()
	if err != nil {
		return err
	}
	defer answer.Close()
	cmd := &exec.Cmd{
		Path: "/proc/self/exe", Args: []string{name, e.User.Name, e.PolicyFile, e.StateDir(), run},
		Dir: "/", Env: []string{"HOME=" + os.Getenv("HOME")}, Stdout: speaker, SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	spawn.SealInherited()
	err = cmd.Start()
	speaker.Close()
	if err != nil {
		return err
	}
	err = errors.Join(answer.SetReadDeadline(time.Now().Add(readyTime)), started(cmd.Process.Pid))
	if err == nil {
		var said []byte
		if said, err = io.ReadAll(answer); err == nil && string(said) != ready {
			err = fmt.Errorf("%s did not start: %s", name, bytes.TrimSpace(said))
		}
	}
	if err != nil {
		_, _ = cmd.Process.Kill(), cmd.Wait() // err says why
		return err
	}
	return cmd.Process.Release()
}

// HelperMain acts as one of the helpers if this process was started as one.
// It then returns true, and the caller must exit with the code.
func HelperMain(open func(user, policy, state string) (*enrolment.Enrolment, error)) (code int, handled bool) {
	if len(os.Args) != 5 || helpers[os.Args[0]] == nil {
		return 0, false
	}
	ctx, cancel := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	defer cancel()
	e, err := open(os.Args[1], os.Args[2], os.Args[3])
	if err == nil {
		err = helpers[os.Args[0]](ctx, e, os.Args[4])
	}
	if err != nil {
		fmt.Fprint(os.Stdout, err)
		return 1, true
	}
	return 0, true
}

// sayReady lets startHelper return.
func sayReady() {
	fmt.Fprint(os.Stdout, ready)
	os.Stdout.Close()
}
