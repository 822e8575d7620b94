package surface

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/scrub/scrub/rules"
)

const (
	// thoroughID marks a baseline that has looked at what the first release did not.
	thoroughID    = "thorough"
	neverRecorded = "this baseline is too old to say whether a task did that, so it stays; `scrub baseline update` records it"
)

// firstRelease reports whether the baseline lacks that mark.
func (s *Scope) firstRelease() bool {
	return !s.recording() && !slices.ContainsFunc(s.Baseline["service"], func(item Item) bool { return item.ID == thoroughID })
}

// keptFile returns why the policy keeps a path, or "".
func (s *Scope) keptFile(path string) string {
	return s.kept(func(k rules.Keep) bool {
		return k.Path != "" && (s.Matches(k.Path, path) || s.Matches(k.Path+"/**", path))
	})
}

// acceptance tells an operator how to make a change part of the baseline.
func (s *Scope) acceptance() string { return "run `scrub baseline update --user " + s.User.Name + "`" }

// services is the surface of what daemons hold for the user.
type services struct {
	*Scope
	roster *roster
}

// keeper is one daemon. The ids of its items start with its prefix.
type keeper struct {
	prefix, name string
	list         func(context.Context, *Listing) error
	undo         func(context.Context, Change) error // nil if it lists no residue
}

func (s services) keepers() []keeper {
	return []keeper{
		{"cron", "crontab", s.listCrontab, s.undoCrontab},
		{"at ", "at jobs", s.listAtJobs, s.undoAtJob},
		{lingerID, "lingering", s.listLinger, s.undoLinger},
		{"systemd ", "systemd user manager", s.listManager, s.undoManager},
		{"sudo ", "sudo timestamps", s.listTickets, s.undoTicket},
		{"ssh ", "ssh-agent", s.listIdentities, s.undoIdentity},
		{dumpPrefix, "core dumps", s.listDumps, s.undoDump},
		{"log ", "the system's logs", s.nameLogs, nil},
		{outlineID, "the system's files", s.listDrift, nil},
	}
}

func (services) Name() string { return "service" }

func (s services) List(ctx context.Context) (Listing, error) {
	var listing Listing
	if s.recording() {
		listing.Items = append(listing.Items, Item{ID: thoroughID, Name: "lingering, core dumps and processes under sudo"})
	}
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
	if i < 0 || keepers[i].undo == nil {
		return fmt.Errorf("%q names no service", change.Item().ID)
	}
	return keepers[i].undo(ctx, change)
}
