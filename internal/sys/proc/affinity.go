package proc

import (
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// everyCPU stands for all that a thread's control group may use. That set is the
// operator's to change, and the thread's affinity follows it.
const everyCPU = "all"

const mostCPUs = 8 * int(unsafe.Sizeof(unix.CPUSet{}))

func getAffinity(thread int) (string, error) {
	var set unix.CPUSet
	if err := unix.SchedGetaffinity(thread, &set); err != nil {
		return "", err
	}
	if set == usableCPUs(thread) {
		return everyCPU, nil
	}
	var cpus []string
	for cpu := range mostCPUs {
		if set.IsSet(cpu) {
			cpus = append(cpus, strconv.Itoa(cpu))
		}
	}
	return strings.Join(cpus, ","), nil
}

func setAffinity(thread int, value string) error {
	if value == everyCPU {
		value = "0-" + strconv.Itoa(mostCPUs-1) // the kernel leaves out the rest
	}
	set := parseCPUs(value)
	return unix.SchedSetaffinity(thread, &set)
}

// usableCPUs asks each version of control groups, then a container's view of its
// own group, and then the machine.
func usableCPUs(thread int) unix.CPUSet {
	data, _ := ReadFile(Path(thread, "cpuset")) // absent on a kernel without cpusets
	group := strings.TrimSpace(string(data))
	for _, path := range []string{
		"/sys/fs/cgroup" + group + "/cpuset.cpus.effective", "/sys/fs/cgroup/cpuset" + group + "/cpuset.effective_cpus",
		"/sys/fs/cgroup/cpuset.cpus.effective", "/sys/fs/cgroup/cpuset/cpuset.effective_cpus",
		"/sys/devices/system/cpu/online",
	} {
		if list, err := ReadFile(path); err == nil {
			return parseCPUs(strings.TrimSpace(string(list)))
		}
	}
	return unix.CPUSet{}
}

// parseCPUs reads a list such as 0-3,8.
func parseCPUs(list string) (set unix.CPUSet) {
	for span := range strings.SplitSeq(list, ",") {
		first, last, _ := strings.Cut(span, "-")
		for cpu := Number(first); cpu <= min(max(Number(first), Number(last)), mostCPUs-1); cpu++ {
			set.Set(cpu)
		}
	}
	return set
}
