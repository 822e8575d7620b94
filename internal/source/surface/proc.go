package surface

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// Process identifies a process within one boot. Pids are reused; a pid with
// its start time, in clock ticks, is not.
type Process struct {
	PID   int    `json:"pid"`
	Start uint64 `json:"start"`
}

// Identify returns the identity of the process that has the pid now.
func Identify(pid int) (Process, error) {
	p := proc{Process: Process{PID: pid}}
	if err := p.readStat(); err != nil {
		return Process{}, fmt.Errorf("process %d: %w", pid, err)
	}
	return p.Process, nil
}

// Alive reports whether the process still runs. A zombie does not.
func (p Process) Alive() bool {
	now := proc{Process: Process{PID: p.PID}}
	return now.readStat() == nil && now.Start == p.Start && !now.dead
}

// Ancestors returns this process's parent, its parent, and so on.
func Ancestors() []Process {
	var line []Process
	// A reused pid could close a loop, so the count is bounded.
	for pid := os.Getppid(); pid > 0 && len(line) < 1<<16; {
		p := proc{Process: Process{PID: pid}}
		if p.readStat() != nil {
			break
		}
		line, pid = append(line, p.Process), p.parent
	}
	return line
}

// Boot names this boot of the machine. The restart of a container is a boot.
func Boot() string { return boot() }

var boot = sync.OnceValue(func() string {
	// A part that cannot be read is the same each time, and the others still differ.
	id, _ := readProc("/proc/sys/kernel/random/boot_id")
	namespace, _ := os.Readlink("/proc/self/ns/pid")
	first, _ := Identify(1)
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Append(bytes.TrimSpace(id), namespace, " ", first.Start)))[:16]
})

// signal sends a signal to this very process, never to a later one with its
// pid. A process that has gone is no error.
func (p Process) signal(signal unix.Signal) error {
	fd, err := unix.PidfdOpen(p.PID, 0)
	if err == nil {
		defer unix.Close(fd)
	}
	if now, unknown := Identify(p.PID); vanished(unknown) || unknown == nil && now != p {
		return nil
	} else if unknown != nil {
		return unknown
	}
	if err == nil {
		err = unix.PidfdSendSignal(fd, signal, nil, 0)
	}
	if err != nil && !vanished(err) {
		// Without pidfds, the pid would have to be reused between two calls.
		err = unix.Kill(p.PID, signal)
	}
	if vanished(err) {
		return nil
	}
	return err
}

// proc is what /proc says of a process.
type proc struct {
	Process
	name            string
	parent, session int
	real, saved     uint32 // user ids
	group           uint32
	terminal        bool
	dead            bool // a zombie with no thread left
	kernel          bool
}

// inspect reads a process. The id of a thread counts as a vanished process.
func inspect(pid int) (*proc, error) {
	p, err := glance(pid)
	if err != nil {
		return nil, err
	}
	return p, p.readStat()
}

// glance is inspect for the user ids and the parent alone.
func glance(pid int) (*proc, error) {
	status, err := readProc(procPath(pid, "status"))
	if err != nil {
		return nil, err
	}
	p := &proc{Process: Process{PID: pid}}
	uids := strings.Fields(field(status, "Uid"))
	if len(uids) < 3 || number(field(status, "Tgid")) != pid {
		return nil, unix.ESRCH
	}
	p.real, p.saved = uint32(number(uids[0])), uint32(number(uids[2]))
	gid, _, _ := strings.Cut(field(status, "Gid"), "\t")
	p.parent, p.group = number(field(status, "PPid")), uint32(number(gid))
	return p, nil
}

func (p *proc) readStat() error {
	data, err := readProc(procPath(p.PID, "stat"))
	if err != nil {
		return err
	}
	// The name may hold any byte, brackets included.
	left, right := bytes.IndexByte(data, '('), bytes.LastIndexByte(data, ')')
	fields := strings.Fields(string(data[right+1:]))
	if left < 0 || right < left || len(fields) < 20 {
		return unix.ESRCH
	}
	const kernelThread = 0x00200000
	p.name = string(data[left+1 : right])
	p.parent, p.session, p.terminal = number(fields[1]), number(fields[3]), fields[4] != "0"
	p.kernel = number(fields[6])&kernelThread != 0
	p.dead = (fields[0] == "Z" || fields[0] == "X") && number(fields[17]) <= 1
	p.Start = uint64(number(fields[19]))
	return nil
}

// cgroup returns the path of a process's control group, or "".
func cgroup(pid int) string {
	data, _ := readProc(procPath(pid, "cgroup")) // a kernel without cgroups has no such file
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

// inContainer reports whether scrub runs outside the host's PID namespace.
func inContainer() bool {
	link, err := os.Readlink("/proc/self/ns/pid")
	return err == nil && link != "pid:[4026531836]"
}

func procPath(pid int, name string) string { return "/proc/" + strconv.Itoa(pid) + "/" + name }

func vanished(err error) bool { return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ESRCH) }

// denied reports whether the kernel lacks a call or a seccomp filter refuses it.
func denied(err error) bool {
	return errors.Is(err, unix.ENOSYS) || errors.Is(err, unix.EPERM) || errors.Is(err, unix.EOPNOTSUPP)
}

// readProc is os.ReadFile with half the system calls, which a scan repeats for
// every process. It returns the bare errno.
func readProc(path string) ([]byte, error) {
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

// field returns the value of a "Name: value" line that is not the first.
func field(data []byte, name string) string {
	_, rest, _ := bytes.Cut(data, []byte("\n"+name+":"))
	value, _, _ := bytes.Cut(rest, []byte("\n"))
	return string(bytes.TrimSpace(value))
}

// number reads a decimal that the kernel wrote. Any other text is 0.
func number(text string) int {
	n, _ := strconv.Atoi(text)
	return n
}

// names lists a folder, unsorted.
func names(path string) ([]string, error) {
	dir, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	return dir.Readdirnames(-1)
}
