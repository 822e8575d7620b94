// Package trash deletes, in the background, the trees that a scrub has moved into its
// state folder. Nothing waits there unless tasks cannot reach it.
package trash

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/scope"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/spawn"
	"github.com/scrub/scrub/internal/sys/stage"
	"github.com/scrub/scrub/internal/sys/step"
)

const stageName = "scrub-trash"

var emptier = stage.Define(stageName, emptyIdly)

// Open returns the folder into which trees may be moved, or "" if they must be deleted
// at once: the disk is short of room, or nobody could do it later.
func Open(d *state.Dir) string {
	folder := d.Path(state.TrashFolder)
	if !d.Roomy() || stage.Check() != nil || os.MkdirAll(folder, 0o700) != nil {
		return ""
	}
	return folder
}

// Move puts one of scrub's own trees into the trash if it can, and otherwise deletes it.
func Move(ctx context.Context, d *state.Dir, path string) error {
	folder := Open(d)
	if folder == "" || scope.Owned(d.Path(""))(path) != nil {
		return d.Remove(ctx, path)
	}
	if err := step.Do(func() error { return os.Rename(path, filepath.Join(folder, rand.Text())) }); err != nil {
		return d.Remove(ctx, path)
	}
	return nil
}

// Waiting lists what is yet to be deleted.
func Waiting(d *state.Dir) (paths []string) {
	entries, _ := os.ReadDir(d.Path(state.TrashFolder) + "/") // made on first use; the slash keeps a pipe from being opened
	for _, entry := range entries {
		paths = append(paths, filepath.Join(d.Path(state.TrashFolder), entry.Name()))
	}
	return paths
}

// Empty deletes it all now.
func Empty(ctx context.Context, d *state.Dir) (err error) {
	for _, path := range Waiting(d) {
		err = errors.Join(err, d.Remove(ctx, path))
	}
	return err
}

// EmptyLater has a process of its own do that.
func EmptyLater(ctx context.Context, d *state.Dir) error {
	if len(Waiting(d)) == 0 {
		return nil
	}
	if Open(d) == "" {
		return Empty(ctx, d)
	}
	_, err := InBackground(emptier, d.Path(""))
	if err != nil {
		return Empty(ctx, d)
	}
	return nil
}

// InBackground starts a stage that nobody waits for. It keeps none of the caller's streams or
// variables, for which a CI runner would wait, or by which it would find and kill it.
func InBackground[T any](helper stage.Stage[T], order T) (pid int, err error) {
	if err := stage.Check(); err != nil {
		return 0, err
	}
	cmd := &exec.Cmd{Env: []string{}, SysProcAttr: &syscall.SysProcAttr{Setsid: true}}
	file, err := helper.Prepare(cmd, order)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	spawn.SealInherited()
	err = cmd.Start()
	if err != nil {
		return 0, err
	}
	pid = cmd.Process.Pid
	go cmd.Wait() //nolint:errcheck // what it leaves, the next scrub takes up
	return pid, nil
}

// BeIdle leaves such a stage only the time that no other process wants.
func BeIdle(name string) {
	const group, idle = 2, 3 << 13
	runtime.GOMAXPROCS(1)
	_ = unix.Setpriority(unix.PRIO_PGRP, 0, 19) // at worst it hurries
	_, _, _ = unix.Syscall(unix.SYS_IOPRIO_SET, group, 0, idle)
	_ = os.WriteFile("/proc/self/comm", []byte(name), 0)      // only for ps
	_ = os.WriteFile("/proc/self/autogroup", []byte("19"), 0) // a session of its own would get a whole share
}

func emptyIdly(stateDir string) int {
	BeIdle(stageName)
	d := state.At(stateDir)
	turn, err := os.Open(d.Path(state.TrashFolder))
	if err != nil {
		return 1
	}
	defer turn.Close()
	// It looks again after giving up its turn: a later one that found the turn taken has left.
	for len(Waiting(d)) > 0 && unix.Flock(int(turn.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil {
		if errors.Join(Empty(context.Background(), d), unix.Flock(int(turn.Fd()), unix.LOCK_UN)) != nil {
			return 1
		}
	}
	return 0
}
