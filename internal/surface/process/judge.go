package process

import (
	"cmp"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/surface"
	"github.com/scrub/scrub/internal/surface/ask"
	"github.com/scrub/scrub/internal/surface/systemd"
	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/internal/sys/spawn"
	"github.com/scrub/scrub/internal/sys/stage"
	"github.com/scrub/scrub/rules"
)

// judge decides which processes are the task's, and which of those may stay.
type judge struct {
	*surface.Scope
	self      int
	ancestors []proc.Process
	baseline  map[string]bool
	pipeline  *pipeline
	elevation *elevation

	container bool
	group     string // scrub's control group
	unbounded bool   // a root task on a host, with no control group of its own
}

func newJudge(s *surface.Scope) *judge {
	j := &judge{Scope: s, self: os.Getpid(), ancestors: proc.Ancestors(), container: proc.InContainer()}
	j.group = proc.Cgroup(j.self)
	j.unbounded = s.User.UID == 0 && !j.container && (j.group == "" || j.group == proc.Cgroup(1))
	j.pipeline = newPipeline(j.ancestors)
	if s.SameBoot {
		j.baseline = s.RecordedIDs("process")
	}
	j.elevation = newElevation(j)
	return j
}

func (j *judge) blindSpots() (gaps []surface.Note) {
	if j.unbounded {
		gaps = append(gaps, surface.Note{Name: "processes outside scrub's session",
			Why: "tasks run as root on a host, and no container or control group sets theirs apart"})
	}
	if _, err := proc.Identify(1); err != nil && os.Geteuid() != 0 {
		gaps = append(gaps, surface.Note{Name: "hidden processes", Why: "/proc is mounted with hidepid, so a process can hide from its own user"})
	}
	return gaps
}

// mayOwn needs to know only a process's pid and owner.
func (j *judge) mayOwn(p *Info) bool {
	return j.User.UID == 0 || j.ownedByUser(p) || j.elevation.covers(p.PID)
}

// ownedByUser leaves out the effective id, since root's daemons borrow a user's for a moment.
func (j *judge) ownedByUser(p *Info) bool { return j.User.Owns(p.Real) || j.User.Owns(p.Saved) }

// inReach reports whether the task could have started the process.
func (j *judge) inReach(p *Info) bool {
	switch {
	case p.Kernel || !j.mayOwn(p):
		return false
	case j.User.UID != 0:
		return true
	case j.unbounded:
		session, err := unix.Getsid(0)
		return err == nil && session > 1 && p.Session == session
	}
	// A path that climbs is outside this cgroup namespace: another container of the pod.
	group := proc.Cgroup(p.PID)
	return !pattern.Within("/..", group) && (j.container || group != "" && pattern.Within(j.group, group))
}

// startedHere reports whether p is a helper that scrub started and still waits
// for. Being its child is not enough: scrub inherits children through exec, and
// orphans as a subreaper. Go holds a pidfd for exactly the ones that it started.
func (j *judge) startedHere(p *Info) bool {
	if session, _ := unix.Getsid(0); p.Parent != j.self || p.Session != session && p.Session != p.PID {
		return false
	}
	fds, _ := ask.Names("/proc/self/fdinfo") // unreadable spares nothing
	return slices.ContainsFunc(fds, func(fd string) bool {
		info, _ := proc.ReadFile("/proc/self/fdinfo/" + fd)
		return proc.Number(proc.Field(info, "Pid")) == p.PID
	})
}

func (j *judge) assess(p *Info) Resident {
	r := Resident{Info: p}
	switch {
	case p.Dead:
		r.Spared = "a zombie: dead, but its parent has not collected it"
	case p.PID == 1:
		r.Spared = "the first process"
	case slices.Contains(j.ancestors, p.Process):
		r.Spared, r.passing = "an ancestor of scrub", true
	case j.pipeline.has(p.PID):
		r.Spared, r.passing = "reads scrub's output", true
	case slices.Contains(j.Spare, p.PID):
		r.Spared, r.passing = "part of the running job", true
	case j.Peers && j.runsFile(p, stage.Program):
		r.Spared, r.passing = "another call of scrub", true
	case j.Queued && j.belowRunner(p):
		r.Spared, r.passing = "part of a job that waits at the gate", true
	case j.baseline[ID(p.Process)]:
		r.Spared = surface.InBaseline
	case slices.Contains(j.Revived.Processes, ID(p.Process)):
		r.Spared = "started by scrub, in place of one that the baseline ran"
	case IsManager(j.Scope, p) && j.hasLiveLogin():
		r.Spared, r.ServesLogin = "the user manager of the login that tasks run in", true
		r.passing = j.Recording() // so that it is recorded
	default:
		r.Spared = j.Kept(func(k rules.Keep) bool { return j.runs(p, k) || j.inUnit(p, k.Unit) })
	}
	return r
}

func (j *judge) belowRunner(p *Info) bool {
	return len(j.Runner) > 0 && slices.ContainsFunc(proc.Lineage(p.PID), func(above proc.Stat) bool { return above.PID == j.Runner[0] })
}

// runs reports whether p runs the very file that k names, with its arguments.
func (j *judge) runs(p *Info, k rules.Keep) bool {
	if k.Process == "" || !j.runsFile(p, j.User.Expand(k.Process)) {
		return false
	}
	return len(k.Args) == 0 || slices.EqualFunc(k.Args, Arguments(p.PID), func(glob, arg string) bool {
		return glob == arg || pattern.Text(glob, arg)
	})
}

func (*judge) runsFile(p *Info, program string) bool {
	var want, got unix.Stat_t
	err := spawn.AsOwner(p.Real, p.Group, func() error { return unix.Stat(proc.Path(p.PID, "exe"), &got) })
	return cmp.Or(err, unix.Stat(program, &want)) == nil && got.Dev == want.Dev && got.Ino == want.Ino
}

// inUnit reports whether p belongs to a unit that matches. The unit that scrub
// runs in spares nothing, since the task ran there too.
func (j *judge) inUnit(p *Info, glob string) bool {
	if glob == "" {
		return false
	}
	unit := systemd.UnitOf(proc.Cgroup(p.PID))
	return unit != "" && unit != systemd.UnitOf(j.group) && pattern.Text(glob, unit)
}
