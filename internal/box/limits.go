package box

import (
	"cmp"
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

// Limits are tighter bounds for one box. Zero means the most that a box may have.
type Limits struct{ Processes, Memory int }

func (l Limits) processes() int { return cmp.Or(l.Processes, MaxProcesses) }
func (l Limits) memory() int    { return cmp.Or(l.Memory, MaxMemory) }

// cgroups are the control groups that bound one box.
type cgroups []string

// newCgroups makes the groups under a name, and reports whether both bounds hold.
// Only root can, and only where the host lets it: elsewhere limitSelf is all there is.
func newCgroups(name string, l Limits) (made cgroups, hold bool) {
	set := func(parent, file string, limit int) bool {
		folder := filepath.Join(parent, name)
		if os.Mkdir(folder, 0o755) == nil {
			made = append(made, folder)
		}
		control, err := os.OpenFile(filepath.Join(folder, file), os.O_WRONLY, 0)
		if err != nil {
			return false
		}
		defer control.Close()
		_, err = control.WriteString(strconv.Itoa(limit))
		return err == nil
	}
	var processes, memory bool
	if _, err := os.Stat(cgroupRoot + "/cgroup.controllers"); err == nil {
		// In version 2 a group that has processes cannot have limited children.
		processes = set(cgroupRoot, "pids.max", l.processes())
		memory = set(cgroupRoot, "memory.max", l.memory())
		set(cgroupRoot, "memory.swap.max", 0) // a kernel may lack swap
		return made, processes && memory
	}
	own, _ := os.ReadFile("/proc/self/cgroup") // absent without cgroups
	for line := range strings.Lines(string(own)) {
		if _, path, ok := strings.Cut(strings.TrimSpace(line), ":pids:"); ok {
			processes = set(cgroupRoot+"/pids"+path, "pids.max", l.processes())
		}
		if _, path, ok := strings.Cut(strings.TrimSpace(line), ":memory:"); ok {
			memory = set(cgroupRoot+"/memory"+path, "memory.limit_in_bytes", l.memory())
			set(cgroupRoot+"/memory"+path, "memory.swappiness", 0)
		}
	}
	return made, processes && memory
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
func limitSelf(l Limits) error {
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NPROC, &limit); err != nil {
		return err
	}
	most := min(limit.Cur, uint64(l.processes()))
	return unix.Setrlimit(unix.RLIMIT_NPROC, &unix.Rlimit{Cur: most, Max: most})
}
