package daemon

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/state/aspect"
	"github.com/scrub/scrub/internal/surface"
	"github.com/scrub/scrub/internal/surface/ask"
	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/internal/sys/spawn"
)

const (
	dumpPrefix = "dump "
	// dumpFolder is systemd-coredump's. Root owns its files, and an ACL lets the crashed user read each.
	dumpFolder = "/var/lib/systemd/coredump"
)

func (s Surface) listDumps(_ context.Context, listing *surface.Listing) error {
	listing.Looked = listing.Looked.With(aspect.CoreDumps)
	if s.RootOf(dumpFolder) != "" {
		listing.Items = append(listing.Items, s.RecordedAs("service", dumpPrefix)...)
		return nil // they are files in a root
	}
	files, err := ask.Names(dumpFolder)
	if proc.Vanished(err) {
		return nil
	}
	slices.Sort(files)
	for _, name := range files {
		if uid, ok := dumpOwner(name); !ok || !s.User.Owns(uid) {
			continue
		}
		path := dumpFolder + "/" + name
		item := surface.Item{ID: dumpPrefix + strconv.Quote(name), Name: "core dump " + path, Detail: "holds a crashed program's memory"}
		item.Spared = s.dumpExcuse(item, path)
		listing.Items = append(listing.Items, item)
	}
	return err
}

// dumpExcuse returns why a core dump stays, or "".
func (s Surface) dumpExcuse(item surface.Item, path string) string {
	switch why := s.KeptFile(path); {
	case why != "" || s.Recording():
		return why
	case s.RecordedIDs("service")[item.ID]:
		return surface.InBaseline
	case !s.LookedAt(aspect.CoreDumps):
		return surface.NotLookedAt
	case s.User.UID == 0:
		return "tasks run as root, so it may be a system service's; Storage=none in coredump.conf keeps no dumps"
	case os.Geteuid() != 0:
		return "the next task can read it, and only root can remove it; run scrub as root, or set Storage=none in coredump.conf"
	}
	return ""
}

// dumpOwner reads core.PROGRAM.UID.BOOT.PID.TIME[.zst], where dots in PROGRAM are escaped.
func dumpOwner(name string) (uid uint32, ok bool) {
	parts := strings.Split(name, ".")
	if len(parts) < 6 || parts[0] != "core" {
		return 0, false
	}
	id, err := strconv.ParseUint(parts[2], 10, 32)
	return uint32(id), err == nil
}

func (s Surface) undoDump(_ context.Context, change surface.Change) error {
	name, err := strconv.Unquote(strings.TrimPrefix(change.Item().ID, dumpPrefix))
	if err != nil {
		return fmt.Errorf("%q names no core dump: %w", change.Item().ID, err)
	}
	if err := unix.Unlink(dumpFolder + "/" + name); err != nil && !proc.Vanished(err) {
		return fmt.Errorf("remove: %w", err)
	}
	return nil
}

// nameLogs lists the system's logs that a task can both write to and read back.
// They are the operator's, so they stay.
func (s Surface) nameLogs(_ context.Context, listing *surface.Listing) error {
	const journals = "/{var,run}/log/journal/*/"
	own := "user-" + surface.Decimal(s.User.UID)
	name := func(what, cure string, readable []string) {
		why := "what one task logs, with the environment of any program that crashes, the next can read; " + cure
		listing.Survivors = append(listing.Survivors, surface.Note{Name: what, Why: why})
		if s.User.UID != 0 && slices.ContainsFunc(readable, func(path string) bool { return s.KeptFile(path) == "" }) {
			listing.Warnings = append(listing.Warnings, what+" is not wiped: "+why)
		}
	}
	if files := s.readable(journals+own+".journal", journals+own+"@*"); len(files) > 0 || s.journalSplits() {
		name("the journal of "+s.User.Name, "to stop that, set SplitMode=none in journald.conf, restart systemd-journald, and run `chmod g-r /var/log/journal/*/"+own+"[.@]*`", files)
	}
	if files := s.readable(journals+"system.journal", "/var/log/{syslog,messages,user.log}"); len(files) > 0 && ask.Exists("/dev/log") {
		name("the system's journal or syslog", "to stop that, run tasks as a user outside the groups root, adm, wheel and systemd-journal", files)
	}
	if _, err := spawn.Find("sendmail"); err == nil {
		listing.Survivors = append(listing.Survivors, surface.Note{Name: "the mail queue", Why: "mail that one task has sent may be delivered during the next; remove the mail server to stop that"})
	}
	return nil
}

// readable returns the files outside the roots that match, and that the task user can open.
func (s Surface) readable(globs ...string) (paths []string) {
	paths = slices.DeleteFunc(ask.Glob(globs...), func(path string) bool { return s.RootOf(path) != "" })
	if len(paths) > 0 {
		_ = spawn.OnThread(s.User, func() error { // if it cannot be tried, each counts as readable
			paths = slices.DeleteFunc(paths, func(path string) bool { return unix.Access(path, unix.R_OK) != nil })
			return nil
		})
	}
	return paths
}

// journalSplits reports whether journald will give the user a file of its own.
func (s Surface) journalSplits() bool {
	const lastSystemUser = 999
	if s.User.UID <= lastSystemUser || !ask.Exists("/run/systemd/journal/socket") || !ask.Exists("/var/log/journal") {
		return false
	}
	dropIns := ask.Glob("/{usr/lib,run,etc}/systemd/journald.conf.d/*.conf")
	slices.SortStableFunc(dropIns, func(a, b string) int { return strings.Compare(filepath.Base(a), filepath.Base(b)) })
	mode := "uid"
	for _, path := range append([]string{"/etc/systemd/journald.conf"}, dropIns...) {
		text, _ := os.ReadFile(path) // a file that is missing sets nothing
		for line := range strings.Lines(string(text)) {
			if key, value, _ := strings.Cut(line, "="); strings.TrimSpace(key) == "SplitMode" {
				mode = strings.TrimSpace(value)
			}
		}
	}
	return mode != "none"
}
