package proc

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Settings holds, by name, what any process of the same user can change in a
// process, and what its children then inherit. Where threads differ there are
// several values, and the first is the main thread's.
type Settings map[string][]string

// setting is one entry of Settings. Baselines store its name and its values.
type setting struct {
	name      string
	perThread bool
	get       func(id int) (string, error)
	set       func(id int, value string) error
}

// settings is in the order of putting back: the limits bound the priorities, and
// the default I/O priority follows the nice value.
var settings = []setting{
	limit("as", unix.RLIMIT_AS), limit("core", unix.RLIMIT_CORE), limit("cpu", unix.RLIMIT_CPU),
	limit("data", unix.RLIMIT_DATA), limit("fsize", unix.RLIMIT_FSIZE), limit("locks", unix.RLIMIT_LOCKS),
	limit("memlock", unix.RLIMIT_MEMLOCK), limit("msgqueue", unix.RLIMIT_MSGQUEUE), limit("nice", unix.RLIMIT_NICE),
	limit("nofile", unix.RLIMIT_NOFILE), limit("nproc", unix.RLIMIT_NPROC), limit("rss", unix.RLIMIT_RSS),
	limit("rtprio", unix.RLIMIT_RTPRIO), limit("rttime", unix.RLIMIT_RTTIME), limit("sigpending", unix.RLIMIT_SIGPENDING),
	limit("stack", unix.RLIMIT_STACK),
	inFile("OOM score", "oom_score_adj", ""),
	inFile("core dump filter", "coredump_filter", "0x"),
	{"nice value", true, getNice, setNice},
	{"scheduling policy", true, getScheduler, setScheduler},
	{"I/O priority", true, getIOPriority, setIOPriority},
	{"CPU affinity", true, getAffinity, setAffinity},
}

// Settings reads those that this kernel has. With an error come those that it
// could read.
func (p Process) Settings() (all Settings, err error) {
	all = Settings{}
	threads := p.threads()
	for _, s := range settings {
		for _, id := range s.holders(threads) {
			value, failure := s.get(id)
			if failure != nil && id == p.PID {
				if !lacking(failure) {
					err = fmt.Errorf("%s: %w", s.name, failure)
				}
				break
			}
			if failure == nil && !slices.Contains(all[s.name], value) {
				all[s.name] = append(all[s.name], value)
			}
		}
	}
	return all, err
}

// Drift is a setting that has another value than it had.
type Drift struct{ Name, Was, Now string }

// Since returns how the settings differ from earlier ones. Threads come and go, so
// any but the main one may have any of the earlier values.
func (now Settings) Since(was Settings) (drifts []Drift) {
	for _, s := range settings {
		for i, value := range now[s.name] {
			if objects(was, s.name, value, i == 0) {
				drifts = append(drifts, Drift{s.name, was[s.name][0], value})
				break
			}
		}
	}
	return drifts
}

// objects has nothing against a setting that it lacks.
func objects(was Settings, name, value string, mainThread bool) bool {
	allowed := was[name]
	if len(allowed) == 0 {
		return false
	}
	if mainThread {
		allowed = allowed[:1]
	}
	return !slices.Contains(allowed, value)
}

// PutBack gives the process its earlier settings, as far as the kernel allows.
func (p Process) PutBack(was Settings) (err error) {
	if !p.Alive() {
		return nil
	}
	threads := p.threads()
	for _, s := range settings {
		var failure error
		for _, id := range s.holders(threads) {
			value, refusal := s.get(id)
			if refusal == nil && objects(was, s.name, value, id == p.PID) {
				refusal = s.set(id, was[s.name][0])
			}
			if refusal != nil && !Vanished(refusal) && len(was[s.name]) > 0 {
				failure = fmt.Errorf("put back its %s: %w", s.name, refusal)
			}
		}
		err = errors.Join(err, failure)
	}
	return err
}

// threads returns the ids of a process's threads, the main one first.
func (p Process) threads() []int {
	ids, _ := numbered(Path(p.PID, "task")) // a process that has gone has none
	return append([]int{p.PID}, slices.DeleteFunc(ids, func(id int) bool { return id == p.PID })...)
}

func (s setting) holders(threads []int) []int {
	if s.perThread {
		return threads
	}
	return threads[:1]
}

// lacking reports whether the kernel has no such setting, or the process has gone.
func lacking(err error) bool {
	return Vanished(err) || errors.Is(err, unix.ENOSYS) || errors.Is(err, unix.EINVAL) || errors.Is(err, unix.EOPNOTSUPP)
}

// limit writes its values as prlimit(1) takes them.
func limit(name string, resource int) setting {
	infinity := strconv.FormatUint(unix.RLIM_INFINITY, 10)
	get := func(pid int) (string, error) {
		var now unix.Rlimit
		err := unix.Prlimit(pid, resource, nil, &now)
		return strings.ReplaceAll(fmt.Sprintf("%d:%d", now.Cur, now.Max), infinity, "unlimited"), err
	}
	set := func(pid int, value string) error {
		var want unix.Rlimit
		if _, err := fmt.Sscanf(strings.ReplaceAll(value, "unlimited", infinity), "%d:%d", &want.Cur, &want.Max); err != nil {
			return err
		}
		return unix.Prlimit(pid, resource, &want, nil)
	}
	return setting{name: name + " limit", get: get, set: set}
}

// inFile is a number in /proc, which the kernel prints without its prefix.
func inFile(name, file, prefix string) setting {
	get := func(pid int) (string, error) {
		data, err := ReadFile(Path(pid, file))
		if err == nil && len(data) == 0 { // an ending process has no memory to filter
			err = unix.ESRCH
		}
		return prefix + strings.TrimSpace(string(data)), err
	}
	set := func(pid int, value string) error { return os.WriteFile(Path(pid, file), []byte(value), 0) }
	return setting{name: name, get: get, set: set}
}

func getNice(thread int) (string, error) {
	raw, err := unix.Getpriority(unix.PRIO_PROCESS, thread)
	return strconv.Itoa(20 - raw), err
}

func setNice(thread int, value string) error {
	return unix.Setpriority(unix.PRIO_PROCESS, thread, Number(value))
}

func getScheduler(thread int) (string, error) {
	var priority int32
	policy, _, errno := unix.Syscall(unix.SYS_SCHED_GETSCHEDULER, uintptr(thread), 0, 0)
	if errno == 0 {
		_, _, errno = unix.Syscall(unix.SYS_SCHED_GETPARAM, uintptr(thread), uintptr(unsafe.Pointer(&priority)), 0)
	}
	return fmt.Sprintf("%d:%d", policy, priority), asError(errno)
}

func setScheduler(thread int, value string) error {
	policy, rest, _ := strings.Cut(value, ":")
	priority := int32(Number(rest))
	_, _, errno := unix.Syscall(unix.SYS_SCHED_SETSCHEDULER, uintptr(thread), uintptr(Number(policy)), uintptr(unsafe.Pointer(&priority)))
	return asError(errno)
}

const ioPriorityOfThread = 1 // IOPRIO_WHO_PROCESS

func getIOPriority(thread int) (string, error) {
	priority, _, errno := unix.Syscall(unix.SYS_IOPRIO_GET, ioPriorityOfThread, uintptr(thread), 0)
	return strconv.Itoa(int(priority)), asError(errno)
}

func setIOPriority(thread int, value string) error {
	_, _, errno := unix.Syscall(unix.SYS_IOPRIO_SET, ioPriorityOfThread, uintptr(thread), uintptr(Number(value)))
	return asError(errno)
}

func asError(errno unix.Errno) error {
	if errno == 0 {
		return nil
	}
	return errno
}
