package task

import (
	"bytes"
	"cmp"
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
	"github.com/scrub/scrub/internal/ledger"
	"github.com/scrub/scrub/internal/lifecycle"
	"github.com/scrub/scrub/internal/runlog"
	"github.com/scrub/scrub/internal/source"
	"github.com/scrub/scrub/internal/supervisor"
	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/internal/sys/spawn"
	"github.com/scrub/scrub/internal/sys/stage"
)

const (
	ready     = "ready"
	readyTime = 2 * time.Minute
)

var detached = stage.Define("scrub-supervisor", runDetached)

// supervision is the order of a supervisor that outlives its task's opener.
type supervision struct {
	User, Policy, State, Run string
	Journal                  bool
}

// detach gives a task in place a supervisor that outlives this process, if there is work for
// one, and returns what the task will lack if it cannot. The next scrub ends it.
func detach(e *enrolment.Enrolment, tasks *ledger.Ledger, run string, journal bool) (lacks []string) {
	if !journal && !source.NeedsWitness(e) && !supervisor.SavesImages(e) {
		return nil
	}
	err := startSupervisor(supervision{e.User.Name, e.PolicyFile, e.StateDir(), run, journal}, func(pid int) error { return tasks.SupervisedBy(run, pid, journal) })
	if err != nil && journal {
		lacks = append(lacks, "this task has no journal: "+err.Error())
	}
	if err != nil && source.NeedsWitness(e) {
		lacks = append(lacks, supervisor.NoWitness+err.Error())
	}
	return lacks
}

// detachIsolated is detach for a task in a view, which cannot do without: its supervisor answers at
// its socket, and ends it if its holder dies.
func detachIsolated(e *enrolment.Enrolment, tasks *ledger.Ledger, run string) error {
	return startSupervisor(supervision{e.User.Name, e.PolicyFile, e.StateDir(), run, true}, func(pid int) error { return tasks.SupervisedBy(run, pid, true) })
}

// startSupervisor returns once the supervisor can miss nothing. That keeps none of the caller's streams or
// variables, for which a CI runner would wait, or by which it would find and kill it.
func startSupervisor(o supervision, started func(pid int) error) error {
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
	go cmd.Wait() //nolint:errcheck // the scrub says if it did not last
	return nil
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

func runDetached(o supervision) int {
	ctx, cancel := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	defer cancel()
	where := enrolment.Options{User: o.User, Policy: o.Policy, State: o.State}
	t, err := takeOver(ctx, where, o)
	if err != nil {
		fmt.Fprint(os.Stdout, err)
		return 1
	}
	fmt.Fprint(os.Stdout, ready)
	os.Stdout.Close()
	open, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	go func() {
		if t.awaitAbandonment() {
			stop(errAbandoned)
		}
	}()
	supervisor.Outlast(open, t.Enrolment, o.Run)
	if errors.Is(context.Cause(open), errAbandoned) {
		_ = t.endAbandoned(ctx, where) // the next gate does what is left
	}
	t.stopFollowing()
	return 0
}

// takeOver starts all that the supervisor does.
func takeOver(ctx context.Context, where enrolment.Options, o supervision) (*task, error) {
	record, err := ledger.ReadAt(o.State)
	if err != nil || record.Task(o.Run) == nil {
		return nil, cmp.Or(err, ledger.ErrNoTask)
	}
	entry := record.Task(o.Run)
	entry.Watcher = proc.Process{} // that is this process
	where.ReadOnly, where.Outline = true, entry.Isolated()
	e, err := enrolment.Open(where)
	if err != nil {
		return nil, err
	}
	t := &task{Controller: lifecycle.Of(e), supervisor: supervisor.New(e), entry: *entry}
	t.space, err = t.Reopen(entry)
	if err == nil {
		err = t.attend(ctx)
	}
	if err != nil || !o.Journal {
		return t, err
	}
	err = t.journal(ctx, entry.Confined)
	if err != nil && entry.Isolated() {
		t.Log.Add(o.Run, runlog.Event{Notes: []string{"this task has no journal: " + err.Error()}})
		return t, nil
	}
	return t, err
}

func (t *task) stopFollowing() {
	if notes := t.supervisor.Stop(); len(notes) > 0 {
		t.Log.Add(t.entry.Run, runlog.Event{Notes: notes})
	}
}
