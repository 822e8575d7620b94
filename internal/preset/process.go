package preset

import (
	"cmp"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/scrub/scrub/internal/sys/proc"
)

// process is one of a runner's processes. It chose its own arguments, so they
// are hints that the layout must confirm.
type process struct {
	proc.Stat
	args []string
}

func (p process) path(name string) string { return proc.Path(p.PID, name) }

func (p process) id() string { return strconv.Itoa(p.PID) }

// read returns nothing for a process that has gone.
func (p process) read(name string) []byte {
	data, _ := proc.ReadFile(p.path(name))
	return data
}

// runs reports whether the process is the named program, or a script of that name.
func (p process) runs(name string) bool {
	return p.Name == name ||
		slices.ContainsFunc(p.args[:min(2, len(p.args))], func(arg string) bool { return filepath.Base(arg) == name })
}

func (p process) environ() []string { return strings.Split(string(p.read("environ")), "\x00") }

func (p process) getenv(name string) string {
	for _, entry := range p.environ() {
		if value, ok := strings.CutPrefix(entry, name+"="); ok {
			return value
		}
	}
	return ""
}

func (p process) openFiles() []string {
	open, _ := proc.Descriptors(p.PID) // a process that has gone has none
	return slices.Sorted(maps.Values(open))
}

// lineage returns a process and its ancestors, nearest first.
func lineage(pid int) []process { return withArguments(proc.Lineage(pid)) }

// children returns a process's, but for the dead.
func (p process) children() []process {
	all, _ := proc.All() // one that cannot be read cannot be told for a runner's
	return withArguments(slices.DeleteFunc(all, func(child proc.Stat) bool { return child.Parent != p.PID || child.Dead }))
}

func (p process) started() time.Time {
	return time.Now().Add(-time.Duration(proc.Now()-p.Start) * proc.Tick)
}

// processes returns every process, oldest first.
func processes() []process {
	all, _ := proc.All() // one that cannot be read cannot be told for a runner
	slices.SortFunc(all, func(a, b proc.Stat) int { return cmp.Or(cmp.Compare(a.Start, b.Start), a.PID-b.PID) })
	return withArguments(all)
}

func withArguments(stats []proc.Stat) (all []process) {
	for _, stat := range stats {
		p := process{Stat: stat}
		p.args = strings.Split(strings.TrimSuffix(string(p.read("cmdline")), "\x00"), "\x00")
		all = append(all, p)
	}
	return all
}

// belongsTo goes by the real id, which a process cannot hide as it can its folder's owner.
func belongsTo(pid int, uid string) bool {
	ids, _, err := proc.ReadOwner(pid)
	return err == nil && strconv.FormatUint(uint64(ids.Real), 10) == uid
}
