package surface

import (
	"context"
	"fmt"
	"slices"
	"strings"
)

// services is the surface of what daemons hold for the user.
type services struct {
	*Scope
	roster *roster
}

// keeper is one daemon. The ids of its items start with its prefix.
type keeper struct {
	prefix, name string
	list         func(context.Context, *Listing) error
	undo         func(context.Context, Change) error
}

func (s services) keepers() []keeper {
	return []keeper{
		{"cron", "crontab", s.listCrontab, s.undoCrontab},
		{"at ", "at jobs", s.listAtJobs, s.undoAtJob},
		{"systemd ", "systemd user manager", s.listManager, s.undoManager},
		{"sudo ", "sudo timestamps", s.listTickets, s.undoTicket},
		{"ssh ", "ssh-agent", s.listIdentities, s.undoIdentity},
	}
}

func (services) Name() string { return "service" }

func (s services) List(ctx context.Context) (Listing, error) {
	var listing Listing
	for _, k := range s.keepers() {
		before := len(listing.Items)
		if err := k.list(ctx, &listing); err != nil {
			listing.Gaps = append(listing.Gaps, Note{k.name, "cannot be read: " + err.Error()})
			listing.Items = append(listing.Items[:before], s.recordedAs("service", k.prefix)...)
		}
	}
	return listing, ctx.Err()
}

func (s services) Undo(ctx context.Context, change Change) error {
	keepers := s.keepers()
	i := slices.IndexFunc(keepers, func(k keeper) bool { return strings.HasPrefix(change.Item().ID, k.prefix) })
	if i < 0 {
		return fmt.Errorf("%q names no service", change.Item().ID)
	}
	return keepers[i].undo(ctx, change)
}
