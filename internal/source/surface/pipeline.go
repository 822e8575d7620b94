package surface

import (
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// pipeline is scrub, its ancestors, and the processes that their output flows
// through. Holding the write end of a pipe makes no member: every daemon that
// a job leaves behind has inherited that.
type pipeline struct {
	sessions map[int]int     // of the members, by pid
	written  map[string]bool // the pipes that members have as output
	unread   []*proc         // members whose outputs have not been looked at yet
}

func newPipeline(ancestors []Process) *pipeline {
	l := &pipeline{sessions: map[int]int{}, written: map[string]bool{}}
	for _, member := range append([]Process{{PID: os.Getpid()}}, ancestors...) {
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

func (l *pipeline) join(p *proc) {
	if session, err := unix.Getsid(p.PID); err == nil {
		l.sessions[p.PID], l.unread = session, append(l.unread, p)
	}
}

// gather admits every member among the processes, in whatever order they come.
func (l *pipeline) gather(all []*proc) {
	for grew := true; grew; {
		grew = false
		for _, p := range all {
			grew = l.admit(p) || grew
		}
	}
}

// admit makes p a member if a member started it, in its own session, and it
// reads a member's output.
func (l *pipeline) admit(p *proc) bool {
	session, ok := l.sessions[p.parent]
	if !ok || l.has(p.PID) {
		return false
	}
	l.readOutputs()
	if own, err := unix.Getsid(p.PID); len(l.written) == 0 || err != nil || own != session {
		return false
	}
	for fd, target := range descriptors(p) {
		// The link's own mode says how the file was opened.
		var link unix.Stat_t
		if l.written[target] && asOwner(p.real, p.group, func() error { return unix.Lstat(procPath(p.PID, "fd/"+fd), &link) }) == nil &&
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
			_ = asOwner(p.real, p.group, func() error { // an output that cannot be seen spares nothing
				var file unix.Stat_t
				target, err := os.Readlink(procPath(p.PID, fd))
				if err == nil && unix.Stat(procPath(p.PID, fd), &file) == nil && file.Mode&unix.S_IFMT == unix.S_IFIFO {
					l.written[target] = true
				}
				return err
			})
		}
	}
	l.unread = nil
}

// descriptors returns what a process has open, by number, as far as it can be seen.
func descriptors(p *proc) map[string]string {
	open := map[string]string{}
	_ = asOwner(p.real, p.group, func() error {
		fds, err := names(procPath(p.PID, "fd"))
		for _, fd := range fds {
			target, err := os.Readlink(procPath(p.PID, "fd/"+fd))
			if err == nil {
				open[fd] = target
			} else if !vanished(err) {
				return err
			}
		}
		return err
	})
	return open
}

func itoa(id uint32) string { return strconv.FormatUint(uint64(id), 10) }
