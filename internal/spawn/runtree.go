package spawn

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strconv"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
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
}

// relative is what /proc/PID/stat says of a process.
type relative struct {
	pid, parent int
	name        string
	dead        bool
}

func adopt() family {
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) // without it, the scrub's sweep finds the orphans
	f := family{earlier: map[int]bool{}}
	for _, child := range f.children() {
		f.earlier[child.pid] = true
	}
	return f
}

func (family) release() {
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0) // fails only if setting it did
}

func (f family) children() (children []relative) {
	var info unix.Siginfo
	if errors.Is(unix.Waitid(unix.P_ALL, 0, &info, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT|unix.WALL, nil), unix.ECHILD) {
		return nil
	}
	for _, child := range byParent()[os.Getpid()] {
		if !f.earlier[child.pid] {
			children = append(children, child)
		}
	}
	return children
}

// terminate asks the whole tree to stop.
func (f family) terminate() {
	tree := byParent()
	for queue := f.children(); len(queue) > 0; queue = queue[1:] {
		member := queue[0]
		queue = append(queue, tree[member.pid]...)
		delete(tree, member.pid)
		process, err := os.FindProcess(member.pid) // holds a pidfd, so the check below stays true
		if err != nil {
			continue
		}
		if now, ok := readRelative(member.pid); ok && (now.parent == member.parent || now.parent == os.Getpid()) {
			_ = process.Signal(unix.SIGTERM) // KILL follows
			_ = process.Signal(unix.SIGCONT)
		}
		_ = process.Release()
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
			if errors.Is(unix.Kill(child.pid, unix.SIGKILL), unix.EPERM) && !child.dead {
				f.earlier[child.pid], unstoppable = true, true
				continue
			}
			if !child.dead && !named[child.pid] && len(orphans) < maxOrphans {
				named[child.pid] = true
				orphans = append(orphans, fmt.Sprintf("%s (pid %d)", child.name, child.pid))
			}
			_, _ = unix.Wait4(child.pid, nil, unix.WNOHANG|unix.WALL, nil) // or in the next round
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
		_, _ = unix.Wait4(pid, nil, unix.WNOHANG, nil) // it is known to have exited
	}
}

func byParent() map[int][]relative {
	tree := map[int][]relative{}
	entries, _ := os.ReadDir("/proc") // what is missed here, the scrub's sweep reports
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			if r, ok := readRelative(pid); ok {
				tree[r.parent] = append(tree[r.parent], r)
			}
		}
	}
	return tree
}

func readRelative(pid int) (relative, bool) {
	stat, err := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
	first, last := bytes.IndexByte(stat, '('), bytes.LastIndexByte(stat, ')')
	if err != nil || first < 0 || last < first {
		return relative{}, false
	}
	r, status := relative{pid: pid, name: string(stat[first+1 : last])}, ""
	_, err = fmt.Sscan(string(stat[last+1:]), &status, &r.parent)
	r.dead = status == "Z"
	return r, err == nil
}
