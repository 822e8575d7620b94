package source

import (
	"testing"
	"time"

	"github.com/scrub/scrub/internal/state"
)

func TestWhoseAChangeToTheSystemIs(t *testing.T) {
	base, stored := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC), state.At("../../testdata/formats/opening-v1")
	const rule = `nft "firewall ip filter INPUT"`
	between := Tasks{Between: true}
	for name, c := range map[string]struct {
		dir    *state.Dir
		base   time.Time
		tasks  Tasks
		on, id string
		admins bool
	}{
		"between tasks":                    {stored, base, between, "container", "volume data", true},
		"during a task":                    {stored, base, Tasks{}, "container", "volume data", false},
		"left by a task":                   {stored, base, between, "container", "volume job", false},
		"left, and then recorded":          {stored, base.Add(time.Hour), between, "container", "volume job", true},
		"left, and the baseline goes back": {stored, base.Add(-time.Hour), between, "container", "volume job", false},
		"left in an earlier boot":          {stored, base, between, "network", rule, true},
		"the task has ended with its boot": {stored, base, Tasks{EarlierBoot: true}, "network", rule, true},
		"what outlasts that boot":          {stored, base, Tasks{EarlierBoot: true}, "container", "volume new", false},
		"no surface of the system's":       {stored, base, between, "keyring", "key", false},
		"no record, and clean":             {state.At(t.TempDir()), base, between, "container", "volume new", true},
		"no record of what a scrub left":   {state.At(t.TempDir()), base, Tasks{Between: true, Unclean: true}, "container", "volume new", false},
	} {
		unclaimed := func(string) bool { return false }
		s := &Set{tasks: c.tasks, opening: readOpening(c.dir, c.base), claimed: func() func(string) bool { return unclaimed }}
		if got := s.admins(c.on, c.id); got != c.admins {
			t.Errorf("%s: the admin's: %v", name, got)
		}
	}
	if found := readOpening(stored, base).Surfaces["container"]; len(found.Items) != 1 || found.Policy != "p" || len(found.Looked) != 1 || found.Opened.IsZero() {
		t.Errorf("the stored opening reads as %+v", found)
	}
}
