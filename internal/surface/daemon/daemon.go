// Package daemon is the surface of what daemons hold for the task user: schedules,
// units, tickets, identities and logs.
package daemon

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/scrub/scrub/internal/surface"
	"github.com/scrub/scrub/internal/surface/process"
)

// Surface is the surface of what daemons hold for the user.
type Surface struct {
	*surface.Scope
	roster *process.Roster
}

// keeper is one daemon. The ids of its items start with its prefix.
type keeper struct {
	prefix, name string
	list         func(context.Context, *surface.Listing) error
	undo         func(context.Context, surface.Change) error // nil if it lists no residue
}

func (s Surface) keepers() []keeper {
	return []keeper{
		{"cron", "crontab", s.listCrontab, s.undoCrontab},
		{"at ", "at jobs", s.listAtJobs, s.undoAtJob},
		{lingerID, "lingering", s.listLinger, s.undoLinger},
		{"systemd ", "systemd user manager", s.listManager, s.undoManager},
		{"sudo ", "sudo timestamps", s.listTickets, s.undoTicket},
		{KeyPrefix, "ssh-agent", s.listIdentities, s.undoIdentity},
		{dumpPrefix, "core dumps", s.listDumps, s.undoDump},
		{mailPrefix, "the mail queue", s.listMail, s.undoMail},
		{"log ", "the system's logs", s.nameLogs, nil},
	}
}

// Name implements surface.Surface.
func (Surface) Name() string { return "service" }

// List implements surface.Surface.
func (s Surface) List(ctx context.Context) (surface.Listing, error) {
	var listing surface.Listing
	for _, k := range s.keepers() {
		before, looked := len(listing.Items), listing.Looked
		if err := k.list(ctx, &listing); err != nil {
			listing.Gaps = append(listing.Gaps, surface.Note{Name: k.name, Why: "cannot be read: " + err.Error()})
			listing.Items = append(listing.Items[:before], s.RecordedAs("service", k.prefix)...)
			listing.Looked = looked
		}
	}
	return listing, ctx.Err()
}

// Undo implements surface.Surface.
func (s Surface) Undo(ctx context.Context, change surface.Change) error {
	keepers := s.keepers()
	i := slices.IndexFunc(keepers, func(k keeper) bool { return strings.HasPrefix(change.Item().ID, k.prefix) })
	if i < 0 || keepers[i].undo == nil {
		return fmt.Errorf("%q names no service", change.Item().ID)
	}
	return keepers[i].undo(ctx, change)
}

// New returns the surface. Those of one listing share a roster.
func New(shared *process.Roster) Surface { return Surface{shared.Scope, shared} }
