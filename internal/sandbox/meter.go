package sandbox

import (
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/rules"
)

// processMeter totals the init's descendants from /proc. Resource limits
// bind one process each, and cgroups are often not delegated.
type processMeter struct {
	limits     rules.Confine
	group      *cgroup
	stored     *memoryFiles
	ticks      map[proc.Process]int64 // the CPU time of each process at the last sample
	ticksSeen  int64
	overMemory bool // at the last sample
}

func newProcessMeter(t *confineTerms, group *cgroup) *processMeter {
	return &processMeter{limits: t.Limits, group: group, stored: t.stored}
}

func (m *processMeter) exceeded() (ceiling string, err error) {
	family, err := sampleFamily()
	if err != nil {
		return "", err
	}
	if len(family)-1 > m.limits.Processes {
		return CeilingProcesses, nil
	}
	if max(m.cpu(family), m.group.cpu()) > time.Duration(m.limits.CPU) {
		return CeilingCPU, nil
	}
	if m.group != nil {
		if reached, _ := m.group.outOfMemory(); reached {
			return CeilingMemory, nil
		}
		return "", nil
	}
	// The quick total counts a shared page once for each process. Both count
	// a parent twice during vfork, hence the second sample.
	files := m.stored.list(family[1:])
	limit := int64(m.limits.Memory) - files.bytes
	over := totalMemory(family[1:], quickMemory) > limit && totalMemory(family[1:], sharedOutMemory)-files.mapped(family[1:]) > limit
	if over && m.overMemory {
		return CeilingMemory, nil
	}
	m.overMemory = over
	return "", nil
}

// cpu returns the greater of two totals that can only fall short: the
// kernel's misses children that nobody waited for, and ours those too brief to see.
func (m *processMeter) cpu(family []proc.Stat) time.Duration {
	accounted, now := family[0].ReapedTicks, make(map[proc.Process]int64, len(family))
	for _, p := range family[1:] {
		id := p.Process
		accounted += p.OwnTicks + p.ReapedTicks
		m.ticksSeen += p.OwnTicks - m.ticks[id]
		now[id] = p.OwnTicks
	}
	for id, ticks := range m.ticks {
		if _, seen := now[id]; !seen && unix.Access(proc.Path(id.PID, ""), unix.F_OK) == nil {
			now[id] = ticks // missed while changing parents; it must not be counted afresh
		}
	}
	m.ticks = now
	return time.Duration(max(accounted, m.ticksSeen)) * proc.Tick
}

// sampleFamily returns this process, then its descendants. /proc may belong
// to an outer PID namespace, so not every process there is one.
func sampleFamily() ([]proc.Stat, error) {
	self, err := proc.Self()
	if err != nil {
		return nil, err
	}
	family, err := proc.Tree(self.PID)
	if len(family) == 0 {
		return []proc.Stat{self}, err
	}
	return family, err
}

func totalMemory(processes []proc.Stat, measure func(dir string) (int64, bool)) (total int64) {
	for _, p := range processes {
		size, ok := measure(proc.Path(p.PID, ""))
		if !ok { // the first thread may have exited and left the memory to the others
			threads, _ := os.ReadDir(proc.Path(p.PID, "task")) // none if it is gone
			for i := 0; i < len(threads) && !ok; i++ {
				size, ok = measure(proc.Path(p.PID, "task/"+threads[i].Name()+"/"))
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

func procNumber(text string) int64 {
	n, _ := strconv.ParseInt(text, 10, 64) // the kernel wrote it
	return n
}
