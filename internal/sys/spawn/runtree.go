package spawn

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/sys/proc"
)

const (
	maxOrphans = 100
	endTime    = 10 * time.Second
)

// family is the children that this process has gained since adopt. As a
// subreaper it inherits every orphan of the task, so none can slip away.
type family struct {
	// earlier are not the task's: a shell's `> >(tee log)` leaves us a child.
	earlier map[int]bool
	// outsiders limits it to the children that are not in this process's session.
	outsiders bool
	session   int
	// init, if set, is its only child, which has namespaces. Nothing has then been adopted.
	init int
}

func adopt() family {
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) // without it, the scrub's sweep finds the orphans
	f := family{earlier: map[int]bool{}}
	for _, child := range f.children() {
		f.earlier[child.PID] = true
	}
	return f
}

func (family) release() {
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0) // fails only if setting it did
}

func hasChildren() bool {
	var info unix.Siginfo
	return !errors.Is(unix.Waitid(unix.P_ALL, 0, &info, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT|unix.WALL, nil), unix.ECHILD)
}

func (f family) children() (children []proc.Stat) {
	if !hasChildren() {
		return nil
	}
	for _, child := range byParent()[os.Getpid()] {
		if f.init != 0 && child.PID != f.init {
			continue
		}
		if !f.earlier[child.PID] && !isBeside(child.PID) && (!f.outsiders || child.Session != f.session) {
			children = append(children, child)
		}
	}
	return children
}

// members returns the whole tree, parents first.
func (f family) members() []proc.Stat {
	all := f.children()
	if len(all) == 0 {
		return nil
	}
	tree := byParent()
	for i := 0; i < len(all); i++ {
		all = append(all, tree[all[i].PID]...)
		delete(tree, all[i].PID)
	}
	return all
}

// terminate asks the whole tree to stop.
func (f family) terminate() {
	for _, member := range f.members() {
		_ = member.Signal(unix.SIGTERM) // KILL follows
		_ = member.Signal(unix.SIGCONT)
	}
}

// await returns when the whole tree has ended, or after so long.
func (f family) await(limit time.Duration) {
	alive := func(p proc.Stat) bool { return !p.Dead }
	for deadline := time.Now().Add(limit); time.Now().Before(deadline) && slices.ContainsFunc(f.members(), alive); {
		time.Sleep(20 * time.Millisecond)
	}
}

// end kills generation after generation. Only children are signalled: their
// numbers cannot be reused until this process reaps them.
func (f family) end() (orphans []string, unstoppable bool) {
	named := map[int]bool{}
	for deadline := time.Now().Add(endTime); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		children := f.children()
		if len(children) == 0 {
			return orphans, unstoppable
		}
		for _, child := range children {
			if errors.Is(unix.Kill(child.PID, unix.SIGKILL), unix.EPERM) && !child.Dead {
				f.earlier[child.PID], unstoppable = true, true
				continue
			}
			if !child.Dead && !named[child.PID] && len(orphans) < maxOrphans {
				named[child.PID] = true
				orphans = append(orphans, fmt.Sprintf("%s (pid %d)", child.Name, child.PID))
			}
			_, _ = unix.Wait4(child.PID, nil, unix.WNOHANG|unix.WALL, nil) // or in the next round
		}
	}
	return orphans, true
}

// reapUntil reaps orphans, as init would, until the process main has exited.
// It leaves that one to be waited for.
func reapUntil(main int) {
	for {
		var info unix.Siginfo
		err := unix.Waitid(unix.P_ALL, 0, &info, unix.WEXITED|unix.WNOWAIT, nil)
		if errors.Is(err, unix.EINTR) {
			continue
		}
		// si_pid opens the union, which follows three ints and is aligned for a pointer.
		pid := int((*struct {
			_   [3]int32
			_   [0]uintptr
			pid int32
		})(unsafe.Pointer(&info)).pid)
		if err != nil || pid == main {
			return
		}
		if isBeside(pid) {
			time.Sleep(time.Millisecond)
			continue
		}
		_, _ = unix.Wait4(pid, nil, unix.WNOHANG, nil) // it is known to have exited
	}
}

// Output is cmd.Output for a Command, after which nothing that it started is
// left, however detached. Meanwhile the caller must start no other child in a
// session of its own.
func Output(cmd *exec.Cmd) ([]byte, error) {
	family := adopt()
	defer family.release()
	family.session, _ = unix.Getsid(0) // it cannot fail for the caller
	family.outsiders = true
	defer family.end()
	return cmd.Output()
}

func byParent() map[int][]proc.Stat {
	tree := map[int][]proc.Stat{}
	all, _ := proc.All() // what is missed here, the scrub's sweep reports
	for _, p := range all {
		tree[p.Parent] = append(tree[p.Parent], p)
	}
	return tree
}

// WritesBelow reports whether a process has a file below a folder open for writing.
func WritesBelow(pid int, folder string) bool {
	open, _ := proc.Descriptors(pid) // it may have ended
	for fd, path := range open {
		link, err := os.Lstat(proc.DescriptorPath(pid, fd))
		if strings.HasPrefix(path, folder+"/") && err == nil && link.Mode()&0o200 != 0 {
			return true
		}
	}
	return false
}

// beside holds the ids of the children that are scrub's own, and no task's.
var beside struct {
	sync.Mutex
	pids map[int]bool
}

// RunBeside is cmd.Run for a command that may run while Supervise does, which would
// otherwise reap it.
func RunBeside(cmd *exec.Cmd) error {
	beside.Lock()
	err := cmd.Start()
	if err != nil {
		beside.Unlock()
		return err
	}
	if beside.pids == nil {
		beside.pids = map[int]bool{}
	}
	beside.pids[cmd.Process.Pid] = true
	beside.Unlock()
	defer func() {
		beside.Lock()
		defer beside.Unlock()
		delete(beside.pids, cmd.Process.Pid)
	}()
	return cmd.Wait()
}

func isBeside(pid int) bool {
	beside.Lock()
	defer beside.Unlock()
	return beside.pids[pid]
}
