package surface

import (
	"context"
	"os"

	"github.com/scrub/scrub/internal/sys/proc"
)

const lingerID = "linger"

// lingerFile exists while logind keeps the user's manager running without a login.
// polkit lets any user ask for that.
func (s *Scope) lingerFile() string { return "/var/lib/systemd/linger/" + s.User.Name }

func (s *Scope) lingers() bool {
	_, err := os.Lstat(s.lingerFile())
	return err == nil
}

func (s services) listLinger(_ context.Context, listing *Listing) error {
	if _, err := os.Lstat(s.lingerFile()); proc.Vanished(err) {
		return nil
	} else if err != nil {
		return err
	}
	item := Item{ID: lingerID, Name: "lingering of " + s.User.Name, Needed: true, Detail: "starts the user's units at each boot"}
	item.Spared = s.keptFile(s.lingerFile())
	if item.Spared == "" && s.firstRelease() {
		item.Spared = neverRecorded
		listing.Warnings = append(listing.Warnings, s.User.Name+" lingers, and "+neverRecorded)
	}
	listing.Items = append(listing.Items, item)
	return nil
}

func (s services) undoLinger(ctx context.Context, change Change) error {
	wanted := change.Was != nil
	switch verb := map[bool]string{true: "enable-linger", false: "disable-linger"}[wanted]; {
	case s.lingers() == wanted:
		return nil
	case proc.UnderSystemd():
		_, err := run(ctx, nil, nil, "loginctl", "--no-ask-password", verb, "--", s.User.Name)
		return err
	case wanted:
		return os.WriteFile(s.lingerFile(), nil, 0o644)
	}
	return os.Remove(s.lingerFile())
}
