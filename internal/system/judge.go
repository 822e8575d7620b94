package system

import (
	"cmp"
	"context"
	"path"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/dpkg"
	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/internal/sys/tree"
)

// judge says which of the changes that came during a task are not the task's.
type judge struct {
	e        *enrolment.Enrolment
	upgrade  *upgrade // nil if there was none
	timers   func() []span
	written  func() files
	accounts func() []uint32
}

func newJudge(ctx context.Context, e *enrolment.Enrolment, sketch *state.Sketch, changes []tree.Change) judge {
	return judge{
		e: e, upgrade: findUpgrade(e, sketch, changes),
		timers:   sync.OnceValue(func() []span { return timerRuns(ctx, sketch.At) }),
		written:  sync.OnceValue(func() files { return beingWritten(e) }),
		accounts: sync.OnceValue(func() []uint32 { return append(liveAccounts(e), sketch.Accounts...) }),
	}
}

// Stirred reports whether Theirs could return anything, at a cost that does not grow with the system.
func Stirred(ctx context.Context, sketch *state.Sketch) bool {
	return packagesStirred(sketch.At) || len(timerRuns(ctx, sketch.At)) > 0
}

// Theirs returns those of the changes since a sketch that an upgrade or a timer has made. If a task has
// changed packages too, status is what dpkg's status file would hold without that.
func Theirs(ctx context.Context, e *enrolment.Enrolment, sketch *state.Sketch, changes []tree.Change) (theirs []tree.Change, status []byte) {
	j := newJudge(ctx, e, sketch, changes)
	theirs = slices.DeleteFunc(slices.Clone(changes), func(c tree.Change) bool { return !j.made(&c) })
	if j.upgrade != nil && j.upgrade.mixed {
		status = j.upgrade.statusAlone(e)
	}
	return theirs, status
}

// made reports whether an upgrade or a timer has made a change. A timer's run is known only by its
// time, so it answers for data, and never for settings or programs.
func (j judge) made(c *tree.Change) bool {
	if j.upgrade != nil && j.upgrade.made(c) {
		return true
	}
	data := path.Dir(c.Path) != "/" && !within(c.Path, "/etc", "/usr", "/opt", "/boot", "/root", "/home", "/bin", "/sbin", "/lib", "/var/spool", dpkg.Folder)
	return data && slices.ContainsFunc(j.timers(), func(run span) bool { return run.holds(timeOf(c)) })
}

// ordinary reports whether a change is such as a running system makes all day.
func (j judge) ordinary(c *tree.Change) bool {
	endpoint := c.Seen.Mode&unix.S_IFMT == unix.S_IFSOCK && c.Added() || c.Deleted() && c.Want.Mode&unix.S_IFMT == unix.S_IFSOCK
	rotated := pattern.Name("*[.-][0-9]*", path.Base(c.Path))
	switch names := pattern.Names(c.Path); {
	case endpoint, slices.Contains(names, "__pycache__"):
		return true
	case within(c.Path, "/var/log") && (!c.Added() || rotated):
		return true
	case c.Seen.IsRegular() && j.written()[c.Path]:
		return true
	case slices.Contains(names, ".ssh"):
		return false
	}
	folder, err := tree.Look(path.Dir(c.Path))
	own := err == nil && folder.UID != 0 && (c.Deleted() || c.Seen.UID == folder.UID)
	return own && slices.Contains(j.accounts(), folder.UID)
}

// span is a stretch of time, in nanoseconds by the clock of files.
type span struct{ from, to int64 }

func (s span) holds(inner span) bool { return s.from <= inner.from && inner.to <= s.to }

// timeOf returns when a change was made, as far as that still shows.
func timeOf(c *tree.Change) span {
	switch {
	case c.Deleted():
		folder, _ := tree.Look(path.Dir(c.Path)) // no span holds the time 0
		return span{folder.Ctime, folder.Ctime}
	case c.Tree != nil:
		return span{cmp.Or(tree.Birth(c.Path), c.Seen.Ctime), max(c.Seen.Ctime, c.Tree.Newest)}
	}
	return span{c.Seen.Ctime, c.Seen.Ctime}
}

// liveAccounts returns the users, other than root and the task's, who have a process.
func liveAccounts(e *enrolment.Enrolment) (uids []uint32) {
	pids, _ := proc.PIDs() // likewise
	for _, pid := range pids {
		if owner, _, err := proc.ReadOwner(pid); err == nil && owner.Real != 0 && !e.User.Owns(owner.Real) {
			uids = append(uids, owner.Real)
		}
	}
	slices.Sort(uids)
	return slices.Compact(uids)
}
