package process

import (
	"os"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/internal/sys/spawn"
)

// pipeline is scrub, its ancestors, and the processes that their output flows
// through. Holding the write end of a pipe makes no member: every daemon that
// a job leaves behind has inherited that.
type pipeline struct {
	sessions map[int]int     // of the members, by pid
	written  map[string]bool // the pipes that members have as output
	unread   []*Info         // members whose outputs have not been looked at yet
}

func newPipeline(ancestors []proc.Process) *pipeline {
	l := &pipeline{sessions: map[int]int{}, written: map[string]bool{}}
	for _, member := range append([]proc.Process{{PID: os.Getpid()}}, ancestors...) {
		if p, err := glance(member.PID); err == nil {
			l.join(p)
		}
	}
	return l
}

func (l *pipeline) has(pid int) bool {
	_, ok := l.sessions[pid]
	return ok
}

func (l *pipeline) join(p *Info) {
	if session, err := unix.Getsid(p.PID); err == nil {
		l.sessions[p.PID], l.unread = session, append(l.unread, p)
	}
}

// gather admits every member among the processes, in whatever order they come.
func (l *pipeline) gather(all []*Info) {
	for grew := true; grew; {
		grew = false
		for _, p := range all {
			grew = l.admit(p) || grew
		}
	}
}

// admit makes p a member if a member started it, in its own session, and it
// reads a member's output.
func (l *pipeline) admit(p *Info) bool {
	session, ok := l.sessions[p.Parent]
	if !ok || l.has(p.PID) {
		return false
	}
	l.readOutputs()
	if own, err := unix.Getsid(p.PID); len(l.written) == 0 || err != nil || own != session {
		return false
	}
	for fd, target := range p.Descriptors() {
		// The link's own mode says how the file was opened.
		var link unix.Stat_t
		if l.written[target] && spawn.AsOwner(p.Real, p.Group, func() error { return unix.Lstat(proc.DescriptorPath(p.PID, fd), &link) }) == nil &&
			link.Mode&0o600 == 0o400 {
			l.join(p)
			return l.has(p.PID)
		}
	}
	return false
}

func (l *pipeline) readOutputs() {
	for _, p := range l.unread {
		for _, fd := range []string{"fd/1", "fd/2"} {
			_ = spawn.AsOwner(p.Real, p.Group, func() error { // an output that cannot be seen spares nothing
				var file unix.Stat_t
				target, err := os.Readlink(proc.Path(p.PID, fd))
				if err == nil && unix.Stat(proc.Path(p.PID, fd), &file) == nil && file.Mode&unix.S_IFMT == unix.S_IFIFO {
					l.written[target] = true
				}
				return err
			})
		}
	}
	l.unread = nil
}

// Descriptors returns those of a process that scrub may read.
func (p *Info) Descriptors() (open map[int]string) {
	_ = spawn.AsOwner(p.Real, p.Group, func() (err error) {
		open, err = proc.Descriptors(p.PID)
		return err
	})
	return open
}
