package supervisor

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"

	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/ledger"
	"github.com/scrub/scrub/internal/runlog"
	"github.com/scrub/scrub/internal/source"
	"github.com/scrub/scrub/internal/sys/spawn"
	"github.com/scrub/scrub/internal/sys/stage"
)

const (
	ready     = "ready"
	readyTime = 2 * time.Minute
)

var detached = stage.Define("scrub-supervisor", runDetached)

type order struct {
	User, Policy, State, Run string
	Journal                  bool
	Space                    string // set for a task in a view
}

// Detach gives a task in place a supervisor that outlives this process, if there is work for
// one, and returns what the task will lack if it cannot. The next scrub ends it.
func Detach(e *enrolment.Enrolment, tasks *ledger.Ledger, run string, journal bool) (lacks []string) {
	if !journal && !source.NeedsWitness(e) && !savesImages(e) {
		return nil
	}
	err := start(order{e.User.Name, e.PolicyFile, e.StateDir(), run, journal, ""}, func(pid int) error { return tasks.SupervisedBy(run, pid, journal) })
	if err != nil && journal {
		lacks = append(lacks, "this task has no journal: "+err.Error())
	}
	if err != nil && source.NeedsWitness(e) {
		lacks = append(lacks, noWitness+err.Error())
	}
	return lacks
}

// DetachProxy is Proxy in a process that outlives this one.
func DetachProxy(e *enrolment.Enrolment, tasks *ledger.Ledger, run, space string) error {
	plan, err := withDaemon(e, space)
	if plan == nil {
		return err
	}
	return start(order{e.User.Name, e.PolicyFile, e.StateDir(), run, false, space}, func(pid int) error { return tasks.SupervisedBy(run, pid, false) })
}

// start returns once the supervisor can miss nothing. That keeps none of the caller's streams or
// variables, for which a CI runner would wait, or by which it would find and kill it.
func start(o order, started func(pid int) error) error {
	if err := stage.Check(); err != nil {
		return err
	}
	answer, speaker, err := os.Pipe()
	if err != nil {
		return err
	}
	defer answer.Close()
	defer speaker.Close()
	cmd := &exec.Cmd{Env: []string{"HOME=" + os.Getenv("HOME")}, Stdout: speaker, SysProcAttr: &syscall.SysProcAttr{Setsid: true}}
	file, err := detached.Prepare(cmd, o)
	if err != nil {
		return err
	}
	defer file.Close()
	spawn.SealInherited()
	if err := cmd.Start(); err != nil {
		return err
	}
	speaker.Close()
	if err := cmp.Or(started(cmd.Process.Pid), awaitReady(answer)); err != nil {
		_ = cmd.Process.Kill() // err says why
		_ = cmd.Wait()
		return err
	}
	return cmd.Process.Release()
}

func awaitReady(answer *os.File) error {
	if err := answer.SetReadDeadline(time.Now().Add(readyTime)); err != nil {
		return err
	}
	said, err := io.ReadAll(answer)
	if err == nil && string(said) != ready {
		return fmt.Errorf("its supervisor did not start: %s", bytes.TrimSpace(said))
	}
	return err
}

func runDetached(o order) int {
	ctx, cancel := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	defer cancel()
	e, err := enrolment.Open(enrolment.Options{User: o.User, Policy: o.Policy, State: o.State, ReadOnly: true, Outline: o.Space != ""})
	s := New(e)
	if err == nil && o.Journal {
		err = s.Journal(ctx, o.Run, JournalOptions(e))
	}
	if err == nil {
		err = s.Proxy(ctx, o.Space)
	}
	if err != nil {
		fmt.Fprint(os.Stdout, err)
		return 1
	}
	if o.Space == "" {
		s.Witness(ctx)
	}
	fmt.Fprint(os.Stdout, ready)
	os.Stdout.Close()
	Outlast(ctx, e, o.Run)
	if notes := s.Stop(); len(notes) > 0 {
		runlog.Of(e, ledger.Of(e)).Add(o.Run, runlog.Event{Notes: notes})
	}
	return 0
}
