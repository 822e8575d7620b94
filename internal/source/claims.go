package source

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/internal/sys/spawn"
	"github.com/scrub/scrub/internal/sys/tree"
)

// claims knows what other users need in the shared roots. It reads the machine
// only once something there differs, and any goroutine may use it.
type claims struct {
	e *enrolment.Enrolment

	mu       sync.Mutex
	enrolled map[uint32]string
	holders  map[proc.File]string // nil until they are read
	unread   map[uint32]string    // for each user, a process whose files scrub may not list
}

func newClaims(e *enrolment.Enrolment) *claims { return &claims{e: e, enrolled: map[uint32]string{}} }

// on is a tree.Scope's Claim. An entry that has gone has only its owner.
func (c *claims) on(entry tree.Stat) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	theirs := !c.e.User.Owns(entry.UID)
	if theirs && c.enrolledAs(entry.UID) != "" {
		return "it belongs to " + c.enrolledAs(entry.UID) + ", who is enrolled too"
	}
	if entry.Mode == 0 || !theirs && entry.IsDir() { // to take a task's folder away harms nobody's data
		return ""
	}
	if c.holders == nil {
		c.readHolders()
	}
	if holder := c.holders[proc.File{Disk: entry.Disk, Ino: entry.Ino}]; holder != "" {
		return "it is held open by " + holder + ", of another user"
	}
	if process := c.unread[entry.UID]; process != "" && entry.IsRegular() {
		return "its owner's " + process + " may hold it open, and only root could tell"
	}
	return ""
}

// isEnrolled reports whether a user's own scrub sees to that user's files.
func (c *claims) isEnrolled(uid uint32) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.enrolledAs(uid) != ""
}

func (c *claims) enrolledAs(uid uint32) string {
	name, known := c.enrolled[uid]
	if !known {
		name = c.e.EnrolledAs(uid)
		c.enrolled[uid] = name
	}
	return name
}

func (c *claims) readHolders() {
	c.holders, c.unread = map[proc.File]string{}, map[uint32]string{}
	all, _ := proc.All() // the census of processes reports what cannot be listed
	callers := append(proc.Ancestors(), proc.Process{PID: os.Getpid()})
	sockets := proc.BoundSockets()
	for _, p := range all {
		owner, _, err := proc.ReadOwner(p.PID)
		isOther := err == nil && !c.e.User.Owns(owner.Real) && !c.e.User.Owns(owner.Saved)
		if !isOther || p.Kernel || p.Dead || slices.Contains(c.e.Options.Job.Processes, p.PID) {
			continue
		}
		var held []proc.Held
		label := fmt.Sprintf("%s (pid %d)", p.Name, p.PID)
		err = spawn.AsOwner(owner.Real, owner.Group, func() (err error) {
			held, err = proc.OpenFiles(p.PID, sockets)
			held = append(held, ownFiles(p.PID)...)
			return err
		})
		isCaller := slices.ContainsFunc(callers, func(caller proc.Process) bool { return caller.PID == p.PID })
		if errors.Is(err, os.ErrPermission) && !isCaller {
			c.unread[owner.Real] = label
		}
		for _, file := range held {
			// scrub and its callers hold the task's files only to read them, or by inheritance.
			if !isCaller || !c.e.User.Owns(file.UID) {
				c.holders[file.File] = label
			}
		}
	}
}

// ownFiles returns a process's program, and its private temp folders, which systemd
// keeps inside the shared ones. A service uses them without holding them open.
func ownFiles(pid int) (held []proc.Held) {
	for _, name := range []string{"exe", "root/tmp", "root/var/tmp"} {
		var x unix.Statx_t
		const flags = unix.AT_STATX_DONT_SYNC | unix.AT_NO_AUTOMOUNT
		if unix.Statx(unix.AT_FDCWD, proc.Path(pid, name), flags, unix.STATX_INO|unix.STATX_UID, &x) == nil {
			held = append(held, proc.Held{File: proc.File{Disk: unix.Mkdev(x.Dev_major, x.Dev_minor), Ino: x.Ino}, UID: x.Uid})
		}
	}
	return held
}
