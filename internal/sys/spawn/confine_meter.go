package spawn

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/rules"
)

const clockTick = 10 * time.Millisecond // USER_HZ, the same on every supported architecture

// processMeter totals the warden's descendants from /proc. Resource limits
// bind one process each, and cgroups are often not delegated.
type processMeter struct {
	limits     rules.Confine
	ticks      map[[2]int64]int64 // the CPU time of each process at the last sample, by pid and start
	ticksSeen  int64
	overMemory bool // at the last sample
}

type processSample struct {
	pid, parent, start, ownTicks, reapedTicks int64
}

func newProcessMeter(limits rules.Confine) *processMeter { return &processMeter{limits: limits} }

func (m *processMeter) exceeded() (ceiling string, err error) {
	family, err := sampleFamily()
	if err != nil {
		return "", err
	}
	if len(family)-1 > m.limits.Processes {
		return CeilingProcesses, nil
	}
	if m.cpu(family) > time.Duration(m.limits.CPU) {
		return CeilingCPU, nil
	}
	// The quick total counts a shared page once for each process. Both count
	// a parent twice during vfork, hence the second sample.
	over := totalMemory(family[1:], quickMemory) > int64(m.limits.Memory) && totalMemory(family[1:], sharedOutMemory) > int64(m.limits.Memory)
	if over && m.overMemory {
		return CeilingMemory, nil
	}
	m.overMemory = over
	return "", nil
}

// cpu returns the greater of two totals that can only fall short: the
// kernel's misses children that nobody waited for, and ours those too brief to see.
func (m *processMeter) cpu(family []processSample) time.Duration {
	accounted, now := family[0].reapedTicks, make(map[[2]int64]int64, len(family))
	for _, p := range family[1:] {
		id := [2]int64{p.pid, p.start}
		accounted += p.ownTicks + p.reapedTicks
		m.ticksSeen += p.ownTicks - m.ticks[id]
		now[id] = p.ownTicks
	}
	for id, ticks := range m.ticks {
		if _, seen := now[id]; !seen && unix.Access(procPath(id[0], ""), unix.F_OK) == nil {
			now[id] = ticks // missed while changing parents; it must not be counted afresh
		}
	}
	m.ticks = now
	return time.Duration(max(accounted, m.ticksSeen)) * clockTick
}

// sampleFamily returns this process, then its descendants. /proc may belong
// to an outer PID namespace, so not every process there is one.
func sampleFamily() ([]processSample, error) {
	self, err := sampleProcess("self")
	if err != nil {
		return nil, err
	}
	entries, err := os.ReadDir("/proc")
	if err != nil {
		return nil, err
	}
	children := map[int64][]processSample{}
	for _, entry := range entries {
		if name := entry.Name(); name[0] >= '1' && name[0] <= '9' {
			p, err := sampleProcess(name)
			if err == nil {
				children[p.parent] = append(children[p.parent], p)
			} else if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, unix.ESRCH) && !errors.Is(err, fs.ErrPermission) {
				return nil, err
			}
		}
	}
	family := []processSample{self}
	for i := 0; i < len(family); i++ {
		family = append(family, children[family[i].pid]...)
		delete(children, family[i].pid)
	}
	return family, nil
}

func sampleProcess(name string) (processSample, error) {
	stat, err := os.ReadFile("/proc/" + name + "/stat")
	if err != nil {
		return processSample{}, err
	}
	// The command's name, in brackets, may hold anything.
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if len(fields) < 20 {
		return processSample{}, unix.ESRCH
	}
	pid, _, _ := bytes.Cut(stat, []byte(" "))
	field := func(number int) int64 { return procNumber(fields[number-3]) } // as proc_pid_stat(5) counts
	return processSample{
		pid: procNumber(string(pid)), parent: field(4), start: field(22),
		ownTicks: field(14) + field(15), reapedTicks: field(16) + field(17),
	}, nil
}

func totalMemory(processes []processSample, measure func(dir string) (int64, bool)) (total int64) {
	for _, p := range processes {
		size, ok := measure(procPath(p.pid, ""))
		if !ok { // the first thread may have exited and left the memory to the others
			threads, _ := os.ReadDir(procPath(p.pid, "task")) // none if it is gone
			for i := 0; i < len(threads) && !ok; i++ {
				size, ok = measure(procPath(p.pid, "task/"+threads[i].Name()+"/"))
			}
		}
		total += size
	}
	return total
}

func quickMemory(dir string) (int64, bool) {
	return sumKilobytes(dir+"status", "RssAnon", "RssShmem", "VmSwap")
}

func sharedOutMemory(dir string) (int64, bool) {
	if size, ok := sumKilobytes(dir+"smaps_rollup", "Pss_Anon", "Pss_Shmem", "SwapPss"); ok {
		return size, true
	}
	return quickMemory(dir)
}

func sumKilobytes(path string, keys ...string) (size int64, found bool) {
	text, _ := os.ReadFile(path) // an ended process has no lines
	for line := range strings.Lines(string(text)) {
		if key, value, _ := strings.Cut(line, ":"); slices.Contains(keys, key) {
			size, found = size+procNumber(strings.Trim(value, " \tkB\n"))<<10, true
		}
	}
	return size, found
}

func procPath(pid int64, name string) string {
	return "/proc/" + strconv.FormatInt(pid, 10) + "/" + name
}

func procNumber(text string) int64 {
	n, _ := strconv.ParseInt(text, 10, 64) // the kernel wrote it
	return n
}
