package process

import (
	"github.com/scrub/scrub/internal/sys/proc"
)

// Info is what /proc says of a process.
type Info struct {
	proc.Stat
	proc.Owner
}

// Inspect reads a process. The id of a thread counts as a vanished process.
func Inspect(pid int) (*Info, error) {
	p, err := glance(pid)
	if err != nil {
		return nil, err
	}
	p.Stat, err = proc.ReadStat(pid)
	return p, err
}

// glance is Inspect for the owner and the parent alone.
func glance(pid int) (*Info, error) {
	owner, parent, err := proc.ReadOwner(pid)
	if err != nil {
		return nil, err
	}
	return &Info{proc.Stat{Process: proc.Process{PID: pid}, Parent: parent}, owner}, nil
}
