package proc

import (
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
)

// Tree returns a process, and then its descendants, parents first. It is empty if that has gone.
func Tree(pid int) (tree []Stat, err error) {
	all, err := All()
	children := map[int][]Stat{}
	for _, p := range all {
		children[p.Parent] = append(children[p.Parent], p)
		if p.PID == pid {
			tree = append(tree, p)
		}
	}
	for i := 0; i < len(tree); i++ {
		tree = append(tree, children[tree[i].PID]...)
		delete(children, tree[i].PID)
	}
	return tree, err
}

// SignalAsListed is Signal where /proc may be that of an outer PID namespace, whose numbers
// mean nothing to the kernel's calls.
func (p Process) SignalAsListed(signal unix.Signal) {
	fd, err := unix.Open(Path(p.PID, ""), unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return
	}
	defer unix.Close(fd)
	if now, err := Identify(p.PID); err == nil && now == p {
		_ = unix.PidfdSendSignal(fd, signal, nil, 0) // it may have just ended
	}
}

// Listed returns the number that /proc has for a child of this process's, or 0.
func Listed(child int) int {
	fd, err := unix.PidfdOpen(child, 0)
	if err != nil {
		return 0
	}
	defer unix.Close(fd)
	info, _ := ReadFile("/proc/self/fdinfo/" + strconv.Itoa(fd)) // it then has no number
	return max(0, Number(Field(info, "Pid")))
}

// Await returns once a process has ended.
func (p Process) Await() { AwaitAny(p) }

// AwaitAny returns once one of the processes has ended.
func AwaitAny(all ...Process) {
	var ends []unix.PollFd
	for _, p := range all {
		fd, _ := unix.PidfdOpen(p.PID, 0) // without one, the poll only passes the time
		defer unix.Close(fd)
		ends = append(ends, unix.PollFd{Fd: int32(fd), Events: unix.POLLIN})
	}
	for !slices.ContainsFunc(all, func(p Process) bool { return !p.Alive() }) {
		_, _ = unix.Poll(ends, 1000) // it may be interrupted
	}
}
