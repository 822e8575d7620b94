package daemon

import (
	"context"
	"errors"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/surface"
	"github.com/scrub/scrub/internal/surface/ask"
	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/internal/sys/acl"
	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/internal/sys/spawn"
)

// The system's logs are the admin's, so they stay, and the task user is shut out of them.
//
// For the journal that is done at its folder. journald gives a user the right to read its own
// file whenever it opens that, and to start a new file for each task would push the admin's
// history out, since journald keeps only so many.
const (
	journals = "/{var,run}/log/journal"
	syslogs  = "/var/log/{syslog,messages,user.log}*"
)

// canShutLogs reports whether there is anyone whom this process can shut out.
func canShutLogs(s *surface.Scope) bool { return os.Geteuid() == 0 && s.User.UID != 0 }

// openLogs returns the logs that no root covers, but for those that the policy keeps, which come second.
func openLogs(s *surface.Scope) (paths, kept []string) {
	for _, path := range ask.Glob(journals, syslogs) {
		own := ask.Glob(path + "/*/user-" + surface.Decimal(s.User.UID) + ".journal")
		switch {
		case s.RootOf(path) != "" && (s.Wipes(path) || s.RootAmong(path, s.Policy.Guard)):
		case slices.ContainsFunc(append(own, path), func(name string) bool { return s.KeptFile(name) != "" }):
			kept = append(kept, path)
		default:
			paths = append(paths, path)
		}
	}
	return paths, kept
}

// ShutLogs keeps the task user from reading the journal and the syslog, unless the policy keeps them.
func ShutLogs(s *surface.Scope) (err error) {
	if !canShutLogs(s) {
		return nil
	}
	paths, kept := openLogs(s)
	for _, path := range readable(s.User, paths) {
		if failure := acl.Deny(path, s.User.UID); !proc.Vanished(failure) {
			err = errors.Join(err, failure)
		}
	}
	return errors.Join(err, readmit(s.User, kept))
}

// ReopenLogs undoes ShutLogs.
func ReopenLogs(user *account.User) error {
	if os.Geteuid() != 0 {
		return nil
	}
	return readmit(user, ask.Glob(journals, syslogs))
}

func readmit(user *account.User, paths []string) (err error) {
	for _, path := range paths {
		if failure := acl.Readmit(path, user.UID); !proc.Vanished(failure) {
			err = errors.Join(err, failure)
		}
	}
	return err
}

// nameLogs lists the logs that a task can both write to and read back.
func (s Surface) nameLogs(_ context.Context, listing *surface.Listing) error {
	if !ask.Exists("/dev/log") && !ask.Exists("/run/systemd/journal/socket") {
		return nil
	}
	const risk = "what one task logs, with the environment of any program that crashes, the next can read"
	paths, kept := openLogs(s.Scope)
	for _, path := range s.holdingEntries(kept) {
		listing.Survivors = append(listing.Survivors, surface.Note{Name: "the log " + path, Why: "kept by the policy, so " + risk})
	}
	for _, path := range s.holdingEntries(paths) {
		note := surface.Note{Name: "the log " + path, Why: risk}
		switch {
		case s.User.UID == 0:
			listing.Survivors = append(listing.Survivors, note)
		case !canShutLogs(s.Scope):
			note.Why += "; to stop that, run scrub as root"
			listing.Survivors = append(listing.Survivors, note)
			listing.Warnings = append(listing.Warnings, note.Name+" is not wiped: "+note.Why)
		case s.Swept:
			note.Why += ", and no ACL has shut the task user out; put it on a filesystem that has ACLs, or keep the path in the policy"
			listing.Gaps = append(listing.Gaps, note)
		}
	}
	return nil
}

// holdingEntries returns the logs of which the task user can open a file.
func (s Surface) holdingEntries(logs []string) []string {
	return slices.DeleteFunc(readable(s.User, logs), func(path string) bool {
		info, err := os.Stat(path)
		return err == nil && info.IsDir() && len(readable(s.User, ask.Glob(path+"/*/*.journal*"))) == 0
	})
}

// readable returns those of the paths that a user can open.
func readable(user *account.User, paths []string) []string {
	paths = slices.Clone(paths)
	if len(paths) > 0 {
		_ = spawn.OnThread(user, func() error { // if it cannot be tried, each counts as readable
			paths = slices.DeleteFunc(paths, func(path string) bool { return unix.Access(path, unix.R_OK) != nil })
			return nil
		})
	}
	return paths
}
