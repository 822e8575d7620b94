package box

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// What one box may take of its host.
const (
	MaxProcesses = 2048
	MaxMemory    = 4 << 30

	// TmpfsBounds are the options of each tmpfs.
	TmpfsBounds = "size=1g,nr_inodes=256k"

	cgroupRoot = "/sys/fs/cgroup"
)

// cgroups are the control groups that bound one box.
type cgroups []string

// newCgroups makes the groups under a name. Only root can, and only where the
// host lets it: elsewhere there are none, and limitSelf is all that holds.
func newCgroups(name string) (made cgroups) {
	add := func(parent string, limits map[string]int) {
		folder := filepath.Join(parent, name)
		if os.Mkdir(folder, 0o755) != nil {
			return
		}
		made = append(made, folder)
		for file, limit := range limits {
			_ = os.WriteFile(filepath.Join(folder, file), []byte(strconv.Itoa(limit)), 0) // a kernel may lack the controller
		}
	}
	if _, err := os.Stat(cgroupRoot + "/cgroup.controllers"); err == nil {
		// In version 2 a group that has processes cannot have limited children.
		add(cgroupRoot, map[string]int{"pids.max": MaxProcesses, "memory.max": MaxMemory})
		return made
	}
	own, _ := os.ReadFile("/proc/self/cgroup") // absent without cgroups
	for line := range strings.Lines(string(own)) {
		if _, path, ok := strings.Cut(strings.TrimSpace(line), ":pids:"); ok {
			add(cgroupRoot+"/pids"+path, map[string]int{"pids.max": MaxProcesses})
		}
		if _, path, ok := strings.Cut(strings.TrimSpace(line), ":memory:"); ok {
			add(cgroupRoot+"/memory"+path, map[string]int{"memory.limit_in_bytes": MaxMemory})
		}
	}
	return made
}

func (c cgroups) admit(pid int) error {
	for _, folder := range c {
		if err := os.WriteFile(folder+"/cgroup.procs", []byte(strconv.Itoa(pid)), 0); err != nil {
			return fmt.Errorf("bound the box: %w", err)
		}
	}
	return nil
}

func (c cgroups) remove() (err error) {
	for _, folder := range c {
		err = errors.Join(err, os.Remove(folder))
	}
	return err
}

// limitSelf bounds the processes of each user of the box, cgroups or not.
func limitSelf() error {
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NPROC, &limit); err != nil {
		return err
	}
	most := min(limit.Cur, MaxProcesses)
	return unix.Setrlimit(unix.RLIMIT_NPROC, &unix.Rlimit{Cur: most, Max: most})
}
