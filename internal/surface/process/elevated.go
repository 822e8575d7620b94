package process

import (
	"bytes"
	"path"
	"slices"

	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/state/aspect"
	"github.com/scrub/scrub/internal/surface"
	"github.com/scrub/scrub/internal/surface/systemd"
	"github.com/scrub/scrub/internal/sys/proc"
)

// elevation finds the processes that a task with sudo has started under other user ids.
type elevation struct {
	*judge
	judged map[int]bool
	units  map[string]bool // whether each system service runs as the task user
}

// newElevation returns nil if the task cannot change its user, or if nothing
// tells its processes from those that were there before.
func newElevation(j *judge) *elevation {
	recorded := j.SameBoot && j.LookedAt(aspect.Elevated)
	if !j.Privileged || !recorded && j.TaskBegan == 0 {
		return nil
	}
	return &elevation{judge: j, judged: map[int]bool{}, units: map[string]bool{}}
}

// covers reports whether a process of another user is the task's.
func (e *elevation) covers(pid int) bool {
	if e == nil {
		return false
	}
	is, known := e.judged[pid]
	if !known {
		e.judged[pid] = false // a reused pid could close a loop of parents
		is = e.decide(pid)
		e.judged[pid] = is
	}
	return is
}

func (e *elevation) decide(pid int) bool {
	p, err := Inspect(pid)
	if err != nil || pid == 1 || p.Kernel {
		return false
	}
	if p.Start < e.TaskBegan || e.IsAdmins("process", surface.Item{ID: ID(p.Process)}) || e.carriesJob(pid) {
		return false
	}
	parent := e.origin(p)
	switch {
	case parent == nil:
		return e.inUsersGroup(pid) || e.cameThroughSudo(pid)
	case e.ownedByUser(parent):
		return true
	}
	// What sshd, an operator's shell or a spared daemon starts is theirs, wherever it runs.
	return e.covers(parent.PID) && !e.stays(parent)
}

// origin returns the process that started p, looking past sudo, or nil for an orphan.
func (e *elevation) origin(p *Info) *Info {
	for _, above := range proc.Lineage(p.Parent) {
		parent, err := Inspect(above.PID)
		if err != nil || parent.PID == 1 {
			break
		}
		if parent.Name != "sudo" || e.ownedByUser(parent) || e.stays(parent) {
			return parent
		}
	}
	return nil
}

func (e *elevation) stays(p *Info) bool { return p.PID == e.self || e.assess(p).Spared != "" }

// carriesJob reports whether a process that is spared descends from this one.
func (e *elevation) carriesJob(pid int) bool {
	return slices.ContainsFunc(e.Spare, func(spared int) bool {
		return slices.ContainsFunc(proc.Lineage(spared), func(above proc.Stat) bool { return above.PID == pid })
	})
}

// inUsersGroup reports whether a process is in the control group of one of the
// user's logins, or of a service that runs as the user. Any other group may hold
// an operator's processes too.
func (e *elevation) inUsersGroup(pid int) bool {
	group := proc.Cgroup(pid)
	unit := systemd.UnitOf(group)
	if pattern.Within(systemd.UserSlice(e.Scope), group) {
		return unit != "" && unit != systemd.RuntimeUnit(e.Scope)
	}
	if !pattern.Within("/system.slice", group) || path.Ext(unit) != ".service" {
		return false
	}
	is, known := e.units[unit]
	if !known {
		user, _ := systemd.ServiceProperty[string](unit, "User") // a service that cannot be asked about is not the user's
		is = user == e.User.Name || user == surface.Decimal(e.User.UID)
		e.units[unit] = is
	}
	return is
}

// cameThroughSudo reports whether a process has the variable by which sudo names the user as its caller.
func (e *elevation) cameThroughSudo(pid int) bool {
	environ, _ := proc.ReadFile(proc.Path(pid, "environ")) // only root can read it
	return bytes.Contains(append([]byte{0}, environ...), []byte("\x00SUDO_UID="+surface.Decimal(e.User.UID)+"\x00"))
}
