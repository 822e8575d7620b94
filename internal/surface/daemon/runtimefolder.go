package daemon

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/surface"
	"github.com/scrub/scrub/internal/surface/ask"
	"github.com/scrub/scrub/internal/surface/process"
	"github.com/scrub/scrub/internal/surface/systemd"
	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/internal/sys/spawn"
)

// AwaitedFolders returns the places that system daemons make for a user on demand. Each
// belongs among the roots even while it is absent.
func AwaitedFolders(u *account.User) (paths []string) {
	if u.UID == 0 {
		return nil // what is made for root is the operator's
	}
	if ask.Exists("/run/systemd/seats") || ask.Exists("/usr/lib/systemd/systemd-logind") && ask.Exists("/run/systemd/system") {
		paths = append(paths, runtimeFolder(u))
	}
	if _, err := spawn.Find("sendmail"); err == nil && os.Geteuid() == 0 { // only root can remove a mailbox
		if spool, err := filepath.EvalSymlinks("/var/mail"); err == nil {
			paths = append(paths, spool+"/"+u.Name)
		}
	}
	return paths
}

func runtimeFolder(u *account.User) string { return "/run/user/" + surface.Decimal(u.UID) }

// RuntimeFolder is /run/user/UID where systemd makes it for a login and removes it afterwards.
type RuntimeFolder struct {
	Path string
	// Renewed says that the manager that it was recorded under has gone, and its files with it.
	Renewed bool
	// InUse are the files, and Pinned the folders, of a manager that stays.
	InUse, Pinned []string
}

// RuntimeOf describes the user's runtime folder against a record of the given time.
// It returns nil unless that is a root, and systemd's.
func RuntimeOf(s *surface.Scope, recorded time.Time) *RuntimeFolder {
	folder := &RuntimeFolder{Path: runtimeFolder(s.User)}
	if !slices.Contains(s.Roots, folder.Path) || !proc.UnderSystemd() {
		return nil
	}
	started, err := os.Lstat("/run/systemd/units/invocation:" + systemd.ManagerUnit(s))
	folder.Renewed = err != nil || started.ModTime().After(recorded)
	if err != nil {
		return folder
	}
	staying, _ := (&process.Roster{Scope: s}).Staying(context.Background()) // the process surface reports a failure
	staying = slices.DeleteFunc(staying, func(p process.Resident) bool { return !systemd.UnderManager(s, p.PID) })
	if len(staying) == 0 {
		return folder
	}
	folder.InUse = slices.Concat(folder.sockets(staying), folder.bookkeeping())
	if slices.ContainsFunc(staying, func(p process.Resident) bool { return slices.Contains(s.Revived.Processes, process.ID(p.Process)) }) {
		folder.InUse = append(folder.InUse, s.Revived.Files...)
	}
	folder.Pinned = ask.Glob(folder.Path+"/systemd/{units,transient,propagate,ask-password,generator*,inaccessible/dir}", folder.Path+"/dbus-1/services")
	return folder
}

// sockets returns those in the folder that the processes are bound to.
func (f *RuntimeFolder) sockets(of []process.Resident) (paths []string) {
	bound := proc.BoundSockets()
	for _, p := range of {
		for _, target := range p.Descriptors() {
			if path := filepath.Clean(bound[target]); pattern.Within(f.Path, path) {
				if info, err := os.Lstat(path); err == nil && info.Mode().Type() == os.ModeSocket {
					paths = append(paths, path)
				}
			}
		}
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

// bookkeeping returns the manager's other files, as long as they hold no more than it put there.
func (f *RuntimeFolder) bookkeeping() []string {
	const invocationLength = 32
	blanks := slices.DeleteFunc(ask.Glob(f.Path+"/systemd/inaccessible/{reg,fifo,sock,chr,blk}"), func(path string) bool {
		info, err := os.Lstat(path)
		return err != nil || info.IsDir() || info.Size() > 0
	})
	invocations := slices.DeleteFunc(ask.Glob(f.Path+"/systemd/units/invocation:*"), func(path string) bool {
		target, err := os.Readlink(path)
		return err != nil || len(target) != invocationLength
	})
	closed := f.Path + "/systemd/inaccessible/dir"
	if info, err := os.Lstat(closed); err == nil && info.Mode() == os.ModeDir {
		if entries, _ := ask.Names(closed); len(entries) == 0 { // without root, its mode keeps tasks out too
			blanks = append(blanks, closed)
		}
	}
	return append(blanks, invocations...)
}
