package process

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/surface"
	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/internal/sys/spawn"
	"github.com/scrub/scrub/internal/sys/step"
)

// Handles returns the files and named pipes that the machine's processes have open,
// and those that the task user's have mapped. It reports whether that is all of them.
func Handles(s *surface.Scope) (all []proc.Handle, complete bool) {
	pids, err := proc.PIDs()
	complete = err == nil && slices.Contains(pids, 1) // hidepid hides the first process too
	for _, pid := range pids {
		p, err := glance(pid)
		if err == nil {
			var held []proc.Handle
			held, err = p.handles(s.User.Owns(p.Real))
			all = append(all, held...)
		}
		complete = complete && (err == nil || proc.Vanished(err))
	}
	return all, complete
}

func (p *Info) handles(withMappings bool) (held []proc.Handle, err error) {
	err = spawn.AsOwner(p.Real, p.Group, func() (err error) {
		held, err = proc.Handles(p.PID)
		if err != nil || !withMappings {
			return err
		}
		mapped, err := proc.SharedMappings(p.PID)
		held = append(held, mapped...)
		return err
	})
	return held, err
}

// namelessFiles returns a handle of each deleted file or pipe that a process has open.
func (p *Info) namelessFiles() []proc.Handle {
	held, _ := p.handles(false) // what hides them from its user hides them from a task
	held = slices.DeleteFunc(held, func(h proc.Handle) bool { return !h.Deleted })
	slices.SortFunc(held, func(a, b proc.Handle) int { return cmp.Or(cmp.Compare(a.Ino, b.Ino), a.FD-b.FD) })
	return slices.CompactFunc(held, func(a, b proc.Handle) bool { return a.File == b.File })
}

// listNameless names the deleted files that a task can still open through /proc.
func (c *census) listNameless(p *Info, listing *surface.Listing) {
	was, recorded := recordedBearing(c.Scope, p.Process)
	for _, h := range p.namelessFiles() {
		if !MayWrite(c.Scope, h.UID, h.GID, h.Mode) {
			continue
		}
		listing.Survivors = append(listing.Survivors, surface.Note{Name: h.Path + " (deleted)",
			Why: fmt.Sprintf("%s holds it open, so tasks can read and write it as %s", p.Label(), h.Link())})
		if recorded != nil && h.WriteOnly && !slices.Contains(was.Nameless, h.Ino) && wipes(c.Scope, h.Path) {
			listing.Warnings = append(listing.Warnings,
				p.Label()+" still writes to the deleted "+h.Path+"; keep that path in the policy, and restart the process")
		}
	}
}

// EmptyLostLogs empties the deleted files of the roots to which lasting processes
// still write. It leaves those that were deleted before the process was recorded, and
// those that have another name or a reader. It belongs after the wipe.
func EmptyLostLogs(ctx context.Context, s *surface.Scope) (warnings []string) {
	c, err := takeCensus(ctx, s, nil)
	if err != nil {
		return nil // the final audit reports it
	}
	var all []proc.Handle
	for _, r := range c.residents {
		was, recorded := recordedBearing(c.Scope, r.Process)
		if recorded == nil || !c.lasts(r) {
			continue
		}
		for _, h := range r.namelessFiles() {
			isLostLog := h.Links == 0 && h.Size != 0 && h.WriteOnly
			if !isLostLog || slices.Contains(was.Nameless, h.Ino) || !wipes(s, h.Path) {
				continue
			}
			if all == nil {
				all, _ = Handles(s) // a reader that scrub cannot see is another user's, of a file that is the task's
			}
			if !s.User.Owns(h.UID) || slices.ContainsFunc(all, func(other proc.Handle) bool { return needs(other, h) }) {
				continue
			}
			if err := step.Do(func() error { return r.empty(h) }); err != nil {
				warnings = append(warnings, "the deleted "+h.Path+" was not emptied: "+err.Error())
			}
		}
	}
	return warnings
}

// needs reports whether a handle reads a file's content, or is scrub's own output.
func needs(other, file proc.Handle) bool {
	return other.Ino == file.Ino && (!other.WriteOnly || other.PID == os.Getpid())
}

// empty truncates the very inode, if it still has no name.
func (p *Info) empty(h proc.Handle) error {
	err := spawn.AsOwner(p.Real, p.Group, func() error {
		fd, err := unix.Open(h.Link(), unix.O_WRONLY|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		defer unix.Close(fd)
		var now unix.Stat_t
		if err := unix.Fstat(fd, &now); err != nil || now.Ino != h.Ino || now.Dev != h.Disk || now.Nlink > 0 {
			return err
		}
		return unix.Ftruncate(fd, 0)
	})
	if errors.Is(err, unix.ENOENT) { // it has been closed
		return nil
	}
	return err
}

func wipes(s *surface.Scope, path string) bool { return s.Wipes != nil && s.Wipes(path) }

// MayWrite reports whether the task could write to something with this owner and mode.
func MayWrite(s *surface.Scope, uid, gid, mode uint32) bool {
	switch {
	case s.User.UID == 0 || s.User.Owns(uid):
		return true
	case slices.Contains(s.User.Groups, gid):
		return mode&0o020 != 0
	}
	return mode&0o002 != 0
}
