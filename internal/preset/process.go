package preset

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/scrub/scrub/internal/source/surface"
)

// process is one of a runner's processes. It chose its own arguments, so they
// are hints that the layout must confirm.
type process struct {
	surface.Process
	parent int
	args   []string
}

func readProcess(pid int) (p process, ok bool) {
	p.PID = pid
	stat := p.read("stat")
	// The name in brackets may itself hold spaces and brackets.
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	const parentField, startField = 1, 19
	if len(fields) <= startField {
		return p, false
	}
	p.parent, _ = strconv.Atoi(fields[parentField]) // the kernel writes numbers
	p.Start, _ = strconv.ParseUint(fields[startField], 10, 64)
	p.args = strings.Split(strings.TrimSuffix(string(p.read("cmdline")), "\x00"), "\x00")
	return p, true
}

func (p process) path(name string) string { return "/proc/" + p.id() + "/" + name }

func (p process) id() string { return strconv.Itoa(p.PID) }

// read returns nothing for a process that has gone.
func (p process) read(name string) []byte {
	data, _ := os.ReadFile(p.path(name))
	return data
}

// runs reports whether the process is the named program, or a script of that name.
func (p process) runs(name string) bool {
	return string(p.read("comm")) == name+"\n" ||
		slices.ContainsFunc(p.args[:min(2, len(p.args))], func(arg string) bool { return filepath.Base(arg) == name })
}

func (p process) getenv(name string) string {
	for entry := range strings.SplitSeq(string(p.read("environ")), "\x00") {
		if value, ok := strings.CutPrefix(entry, name+"="); ok {
			return value
		}
	}
	return ""
}

func (p process) openFiles() []string {
	var paths []string
	for _, link := range matching(p.path("fd"), "*") {
		if path, err := os.Readlink(link); err == nil {
			paths = append(paths, path)
		}
	}
	return paths
}

// lineage returns a process and its ancestors, nearest first.
func lineage(pid int) []process {
	var chain []process
	for p, ok := readProcess(pid); ok && len(chain) < 1024; p, ok = readProcess(p.parent) {
		chain = append(chain, p)
	}
	return chain
}

// processes returns every process, oldest first.
func processes() []process {
	var all []process
	for _, dir := range matching("/proc", "[0-9]*") {
		pid, _ := strconv.Atoi(filepath.Base(dir)) // there is no process 0
		if p, ok := readProcess(pid); ok {
			all = append(all, p)
		}
	}
	slices.SortFunc(all, func(a, b process) int {
		if a.Start == b.Start {
			return a.PID - b.PID
		}
		return int(a.Start - b.Start)
	})
	return all
}
