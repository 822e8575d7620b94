// Package proc reads what /proc says of processes. A process chooses its own
// name and arguments, so they are hostile text.
package proc

import (
	"bytes"
	"errors"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Tick is the unit of a process's times: USER_HZ, which is part of the kernel's ABI.
const Tick = 10 * time.Millisecond

// Stat is a process's /proc/PID/stat.
type Stat struct {
	Process
	Name            string
	State           byte // as ps(1) shows it
	Parent, Session int
	Terminal        bool // it has a controlling one
	Kernel          bool
	Dead            bool // a zombie with no thread left

	OwnTicks, ReapedTicks int64 // CPU time: its own, and that of the children it has waited for
}

// ReadStat describes the process that has a pid now.
func ReadStat(pid int) (Stat, error) { return readStat(Path(pid, "stat")) }

// Self describes this process, by the pid that /proc knows it under.
func Self() (Stat, error) { return readStat("/proc/self/stat") }

func readStat(path string) (Stat, error) {
	data, err := ReadFile(path)
	if err != nil {
		return Stat{}, err
	}
	// The name may hold any byte, brackets included.
	left, right := bytes.IndexByte(data, '('), bytes.LastIndexByte(data, ')')
	fields := strings.Fields(string(data[right+1:]))
	if left < 1 || right < left || len(fields) < 20 {
		return Stat{}, unix.ESRCH
	}
	field := func(n int) int { return Number(fields[n-3]) } // as proc_pid_stat(5) counts
	const kernelThread = 0x00200000
	state, threads := fields[0][0], field(20)
	return Stat{
		Process: Process{PID: Number(string(data[:left-1])), Start: uint64(field(22))},
		Name:    string(data[left+1 : right]), State: state, Parent: field(4), Session: field(6),
		Terminal: field(7) != 0, Kernel: field(9)&kernelThread != 0,
		Dead:     (state == 'Z' || state == 'X') && threads <= 1,
		OwnTicks: int64(field(14) + field(15)), ReapedTicks: int64(field(16) + field(17)),
	}, nil
}

// Owner is whom a process acts for. The effective id is left out, since root's
// daemons borrow a user's for a moment.
type Owner struct{ Real, Saved, Group uint32 }

// ReadOwner returns a process's owner and parent. The id of a thread counts as a
// process that has vanished.
func ReadOwner(pid int) (owner Owner, parent int, err error) {
	status, err := ReadFile(Path(pid, "status"))
	if err != nil {
		return Owner{}, 0, err
	}
	uids := strings.Fields(Field(status, "Uid"))
	if len(uids) < 3 || Number(Field(status, "Tgid")) != pid {
		return Owner{}, 0, unix.ESRCH
	}
	gid, _, _ := strings.Cut(Field(status, "Gid"), "\t")
	owner = Owner{Real: uint32(Number(uids[0])), Saved: uint32(Number(uids[2])), Group: uint32(Number(gid))}
	return owner, Number(Field(status, "PPid")), nil
}

// PIDs lists the processes that /proc shows, in no order.
func PIDs() ([]int, error) { return numbered("/proc") }

// All describes every process that lives long enough, and that the caller may read.
func All() ([]Stat, error) {
	pids, err := PIDs()
	all := make([]Stat, 0, len(pids))
	for _, pid := range pids {
		stat, failure := ReadStat(pid)
		if failure == nil {
			all = append(all, stat)
		} else if !Vanished(failure) && !errors.Is(failure, os.ErrPermission) {
			err = failure
		}
	}
	return all, err
}

// Lineage returns a process and its ancestors, nearest first.
func Lineage(pid int) (line []Stat) {
	for pid > 0 && len(line) < 1<<16 { // a reused pid could close a loop
		stat, err := ReadStat(pid)
		if err != nil {
			break
		}
		line = append(line, stat)
		pid = stat.Parent
	}
	return line
}

// Descriptors returns what each of a process's open descriptors leads to.
func Descriptors(pid int) (map[int]string, error) {
	fds, err := numbered(Path(pid, "fd"))
	targets := make(map[int]string, len(fds))
	for _, fd := range fds {
		target, err := os.Readlink(DescriptorPath(pid, fd))
		if err == nil {
			targets[fd] = target
		} else if !Vanished(err) {
			return targets, err
		}
	}
	return targets, err
}

// Cgroup returns the path of a process's control group, or "".
func Cgroup(pid int) string {
	data, _ := ReadFile(Path(pid, "cgroup")) // a kernel without cgroups has no such file
	paths := map[string]string{}
	for line := range strings.Lines(string(data)) {
		if parts := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3); len(parts) == 3 {
			paths[parts[1]] = parts[2]
		}
	}
	for _, hierarchy := range []string{"name=systemd", "", "pids"} {
		if path := paths[hierarchy]; path != "" {
			return path
		}
	}
	return ""
}

// Path returns the path of one of a process's files.
func Path(pid int, name string) string { return "/proc/" + strconv.Itoa(pid) + "/" + name }

// DescriptorPath returns the path of a process's open descriptor.
func DescriptorPath(pid, fd int) string { return Path(pid, "fd/"+strconv.Itoa(fd)) }

// Vanished reports whether an error says that the process has gone.
func Vanished(err error) bool { return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ESRCH) }

// ReadFile is os.ReadFile with half the system calls, which a scan repeats for
// every process. It returns the bare errno.
func ReadFile(path string) ([]byte, error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	var data []byte
	var buffer [4096]byte
	for len(data) < 1<<26 {
		n, err := unix.Read(fd, buffer[:])
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return nil, err
		case n == 0:
			return data, nil
		default:
			data = append(data, buffer[:n]...)
		}
	}
	return nil, unix.EFBIG
}

// Field returns the value of a "Name: value" line that is not the first.
func Field(data []byte, name string) string {
	_, rest, _ := bytes.Cut(data, []byte("\n"+name+":"))
	value, _, _ := bytes.Cut(rest, []byte("\n"))
	return string(bytes.TrimSpace(value))
}

// Number reads a decimal that the kernel wrote. Any other text is 0.
func Number(text string) int {
	n, _ := strconv.Atoi(text)
	return n
}

// numbered lists the entries of a folder whose names are numbers.
func numbered(path string) (numbers []int, err error) {
	dir, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	names, err := dir.Readdirnames(-1)
	for _, name := range names {
		if n, err := strconv.Atoi(name); err == nil {
			numbers = append(numbers, n)
		}
	}
	return numbers, err
}
