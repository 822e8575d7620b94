package sandbox

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/rules"
)

const (
	cgroupTop    = "/sys/fs/cgroup"
	cgroupPrefix = "scrub-task-"
)

// cgroup has the kernel keep a command's ceiling on memory, whatever holds that, and count its
// processor time. A nil one does nothing.
type cgroup struct {
	parent *os.File // a mount of its own, which stays writable
	name   string
	folder *os.File
}

// newCgroup returns nil where cgroup v2 offers this process no place with the memory controller.
func newCgroup(limits rules.Confine) *cgroup {
	path := cgroupParent()
	if path == "" {
		return nil
	}
	fd, err := unix.OpenTree(unix.AT_FDCWD, path, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return nil
	}
	removeAbandoned(path)
	g := &cgroup{parent: os.NewFile(uintptr(fd), path), name: cgroupPrefix + strings.ToLower(rand.Text()[:12])}
	if unix.Mkdirat(fd, g.name, 0o755) != nil {
		return nil
	}
	own, err := unix.Openat(fd, g.name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err == nil {
		g.folder = os.NewFile(uintptr(own), g.name)
	}
	if err != nil || !g.set("memory.max", int64(limits.Memory)) || !g.admits() {
		g.remove()
		return nil
	}
	g.set("memory.swap.max", 0) // the sampler keeps the ceilings of a controller that is missing
	g.set("pids.max", int64(mostThreads(limits)))
	return g
}

// cgroupParent returns the nearest cgroup above this process whose children have the memory
// controller. It does not lead a task out of a limit that the admin has set.
func cgroupParent() string {
	membership, _ := proc.ReadFile("/proc/self/cgroup") // without it there is none
	_, own, unified := strings.Cut("\n"+string(membership), "\n0::")
	own, _, _ = strings.Cut(own, "\n")
	for path := filepath.Join(cgroupTop, own); unified && strings.HasPrefix(path, cgroupTop); path = filepath.Dir(path) {
		words := func(name string) []string {
			text, _ := os.ReadFile(filepath.Join(path, name)) // a missing file sets nothing
			return strings.Fields(string(text))
		}
		limits := func(name string) bool { return len(words(name)) > 0 && words(name)[0] != "max" }
		switch {
		case slices.Contains(words("cgroup.subtree_control"), "memory"):
			return path
		case slices.ContainsFunc([]string{"memory.max", "memory.high", "cpu.max", "cpuset.cpus", "io.max"}, limits):
			return ""
		}
	}
	return ""
}

// removeAbandoned takes away those of inits that were killed. The kernel refuses one that is in use.
func removeAbandoned(parent string) {
	paths, _ := filepath.Glob(filepath.Join(parent, cgroupPrefix+"*")) // the pattern is well formed
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil && time.Since(info.ModTime()) > setUpTimeout {
			_ = unix.Rmdir(path)
		}
	}
}

// admits tries to start a process in it. No file has an empty name, so ENOENT shows that all before exec has worked.
func (g *cgroup) admits() bool {
	_, err := syscall.ForkExec("", []string{"scrub"}, &syscall.ProcAttr{Sys: g.enter(nil)})
	return errors.Is(err, unix.ENOENT)
}

func (g *cgroup) enter(attr *syscall.SysProcAttr) *syscall.SysProcAttr {
	if g == nil {
		return attr
	}
	attr = cmp.Or(attr, &syscall.SysProcAttr{})
	attr.UseCgroupFD, attr.CgroupFD = true, int(g.folder.Fd())
	return attr
}

func (g *cgroup) set(name string, value int64) (done bool) {
	fd, err := unix.Openat(int(g.folder.Fd()), name, unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	_, err = unix.Write(fd, fmt.Append(nil, value))
	return err == nil
}

// count returns a figure from one of its tables, or 0.
func (g *cgroup) count(table, key string) int64 {
	if g == nil {
		return 0
	}
	fd, err := unix.Openat(int(g.folder.Fd()), table, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0
	}
	f := os.NewFile(uintptr(fd), table)
	defer f.Close()
	text, _ := io.ReadAll(f) // it then has no figures
	return figure(text, key)
}

func figure(table []byte, key string) int64 {
	for line := range strings.Lines(string(table)) {
		if value, ok := strings.CutPrefix(line, key+" "); ok {
			return procNumber(strings.TrimSpace(value))
		}
	}
	return 0
}

// outOfMemory says why the kernel has killed one of its processes, if it has.
func (g *cgroup) outOfMemory() (atCeiling, byMachine bool) {
	killed, reached := g.count("memory.events", "oom_kill") > 0, g.count("memory.events", "oom") > 0
	return reached, killed && !reached
}

func (g *cgroup) cpu() time.Duration {
	return time.Duration(g.count("cpu.stat", "usage_usec")) * time.Microsecond
}

func (g *cgroup) remove() {
	if g != nil {
		_ = unix.Unlinkat(int(g.parent.Fd()), g.name, unix.AT_REMOVEDIR) // or else a later task does
	}
}

// machineKills counts the processes that the kernel has killed for want of memory.
func machineKills() int64 {
	table, _ := proc.ReadFile("/proc/vmstat") // it then has no figures
	return figure(table, "oom_kill")
}

// mostThreads lies above the ceiling on processes, so that the init acts first and can say why.
func mostThreads(limits rules.Confine) uint64 { return 4096 + 8*uint64(min(limits.Processes, 1<<22)) }
