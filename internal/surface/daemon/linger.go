package daemon

import (
	"context"
	"os"

	"github.com/scrub/scrub/internal/state/aspect"
	"github.com/scrub/scrub/internal/surface"
	"github.com/scrub/scrub/internal/surface/ask"
	"github.com/scrub/scrub/internal/surface/systemd"
	"github.com/scrub/scrub/internal/sys/proc"
)

const lingerID = "linger"

func (s Surface) listLinger(_ context.Context, listing *surface.Listing) error {
	listing.Looked = listing.Looked.With(aspect.Lingering)
	if _, err := os.Lstat(systemd.LingerFile(s.Scope)); proc.Vanished(err) {
		return nil
	} else if err != nil {
		return err
	}
	item := surface.Item{ID: lingerID, Name: "lingering of " + s.User.Name, Needed: true, Detail: "starts the user's units at each boot"}
	item.Spared = s.KeptFile(systemd.LingerFile(s.Scope))
	if item.Spared == "" && !s.LookedAt(aspect.Lingering) {
		item.Spared = surface.NotLookedAt
		listing.Warnings = append(listing.Warnings, s.User.Name+" lingers, and "+surface.NotLookedAt)
	}
	listing.Items = append(listing.Items, item)
	return nil
}

func (s Surface) undoLinger(ctx context.Context, change surface.Change) error {
	wanted := change.Was != nil
	switch verb := map[bool]string{true: "enable-linger", false: "disable-linger"}[wanted]; {
	case systemd.Lingers(s.Scope) == wanted:
		return nil
	case proc.UnderSystemd():
		_, err := ask.Run(ctx, nil, nil, "loginctl", "--no-ask-password", verb, "--", s.User.Name)
		return err
	case wanted:
		return os.WriteFile(systemd.LingerFile(s.Scope), nil, 0o644)
	}
	return os.Remove(systemd.LingerFile(s.Scope))
}
