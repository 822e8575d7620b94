package daemon

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/state/aspect"
	"github.com/scrub/scrub/internal/surface"
	"github.com/scrub/scrub/internal/surface/ask"
	"github.com/scrub/scrub/internal/sys/proc"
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
