package spawn

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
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
	// outsiders limits it to the children that are not in this process's session.
	outsiders bool
	session   int
}

// relative is what /proc/PID/stat says of a process.
type relative struct {
	pid, parent, session int
	name                 string
	dead                 bool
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
		if !f.earlier[child.pid] && (!f.outsiders || child.session != f.session) {
			children = append(children, child)
		}
	}
	return children
}

// members returns the whole tree, parents first.
func (f family) members() []relative {
	all := f.children()
	if len(all) == 0 {
		return nil
	}
	tree := byParent()
	for i := 0; i < len(all); i++ {
		all = append(all, tree[all[i].pid]...)
		delete(tree, all[i].pid)
	}
	return all
}

// terminate asks the whole tree to stop.
func (f family) terminate() {
	for _, member := range f.members() {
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
	r, status, group := relative{pid: pid, name: string(stat[first+1 : last])}, "", 0
	_, err = fmt.Sscan(string(stat[last+1:]), &status, &r.parent, &group, &r.session)
	r.dead = status == "Z"
	return r, err == nil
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

// writesBelow reports whether a process has a file below a folder open for writing.
func writesBelow(pid int, folder string) bool {
	handles := "/proc/" + strconv.Itoa(pid) + "/fd/"
	entries, _ := os.ReadDir(handles) // it may have ended
	return slices.ContainsFunc(entries, func(entry os.DirEntry) bool {
		path, _ := os.Readlink(handles + entry.Name()) // or have closed the file
		link, err := os.Lstat(handles + entry.Name())
		return strings.HasPrefix(path, folder+"/") && err == nil && link.Mode()&0o200 != 0
	})
}
