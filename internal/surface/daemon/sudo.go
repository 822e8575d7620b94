package daemon

import (
	"context"
	"encoding/binary"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/surface"
	"github.com/scrub/scrub/internal/surface/process"
	"github.com/scrub/scrub/internal/sys/proc"
)

// ticketFolders hold the files in which sudo notes who need not give a password again.
var ticketFolders = []string{"/run/sudo/ts", "/var/db/sudo/ts", "/var/lib/sudo/ts"}

func (s Surface) ticketFiles() (paths []string) {
	for _, folder := range ticketFolders {
		paths = append(paths, folder+"/"+s.User.Name, folder+"/"+surface.Decimal(s.User.UID))
	}
	return paths
}

// listTickets needs root. For any other caller, Flush has sudo drop them unseen.
func (s Surface) listTickets(_ context.Context, listing *surface.Listing) error {
	if os.Geteuid() != 0 {
		return nil
	}
	for _, path := range s.ticketFiles() {
		data, err := proc.ReadFile(path)
		if err != nil && !proc.Vanished(err) {
			return err
		}
		sessions := ticketSessions(data)
		if len(sessions) == 0 {
			continue
		}
		item := surface.Item{ID: "sudo " + path, Name: "sudo timestamp of " + s.User.Name, Value: s.Digest(string(data)), Detail: "may let the next task run sudo without a password"}
		if callers := sudoSessions(); !slices.ContainsFunc(sessions, func(session int) bool { return !slices.Contains(callers, session) }) {
			item.Spared = "from the sudo that started scrub"
		}
		listing.Items = append(listing.Items, item)
	}
	return nil
}

// ticketSessions returns the session of each enabled record; see sudoers_timestamp(5).
func ticketSessions(data []byte) (sessions []int) {
	const header, lockRecord, disabled = 16, 4, 1
	for order := binary.NativeEndian; len(data) >= header; {
		if order.Uint16(data[4:]) != lockRecord && order.Uint16(data[6:])&disabled == 0 {
			sessions = append(sessions, int(order.Uint32(data[12:])))
		}
		data = data[min(max(int(order.Uint16(data[2:])), header), len(data)):]
	}
	return sessions
}

// sudoSessions returns the sessions of the sudo processes among scrub's ancestors.
func sudoSessions() (sessions []int) {
	for _, ancestor := range proc.Ancestors() {
		if p, err := process.Inspect(ancestor.PID); err == nil && p.Name == "sudo" {
			sessions = append(sessions, p.Session)
		}
	}
	return sessions
}

func (s Surface) undoTicket(_ context.Context, change surface.Change) error {
	for _, path := range s.ticketFiles() {
		if change.Item().ID != "sudo "+path {
			continue
		}
		if err := unix.Unlink(path); err != nil && !proc.Vanished(err) {
			return &os.PathError{Op: "remove", Path: path, Err: err}
		}
	}
	return nil
}
