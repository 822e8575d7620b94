package enrolment

import (
	"context"
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/discover"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/scope"
	"github.com/scrub/scrub/internal/sys/spawn"
	"github.com/scrub/scrub/internal/sys/tree"
)

// Uncovered says what to do about a place that Discover has found.
func (s Site) Uncovered(place tree.Root) string {
	name := s.User.Abbreviate(place.Path)
	return fmt.Sprintf("tasks can write here, and no root covers it; add %q to %s = [...] in %s and run `scrub baseline update`, "+
		"or let it go unchecked with [[keep]] gap = %q", name, place.Zone, s.PolicyFile, pattern.Quote(name))
}

// Discover searches for writable places beyond a scope's roots, and for the ways
// in which the task user can become root.
func (s Setup) Discover(ctx context.Context, known *scope.Scope) (places *discover.Places, privileges []string, err error) {
	places, err = s.search(ctx, known, nil, nil)
	if err != nil {
		return nil, nil, err
	}
	privileges = places.Sockets
	sudo := s.hasSudo(ctx)
	if sudo {
		privileges = append(privileges, sudoGap)
	}
	return withSudo(places, sudo), privileges, nil
}

func withSudo(places *discover.Places, has bool) *discover.Places {
	if has {
		places.Gaps = append(places.Gaps, audit.Gap{Name: sudoGap, Why: "the task user has sudo rights, so a task can write anywhere; " + systemCure})
	}
	return places
}

// Search looks for writable places beyond a scope's roots, wherever skip lets it.
func (s Setup) Search(ctx context.Context, known *scope.Scope, skip func(path string) bool) (*discover.Places, error) {
	return s.search(ctx, known, nil, skip)
}

func (s Setup) search(ctx context.Context, known *scope.Scope, listings *tree.Listings, skip func(path string) bool) (*discover.Places, error) {
	var seen atomic.Int64
	defer s.ShowProgress("looking for writable places", &seen, nil)()
	warm := onWarmMount()
	return discover.Writable(ctx, discover.Options{
		Who: s.Access(), Roots: tree.Paths(known.Walk().Roots), WholeSystem: s.Policy.WholeSystem, Seen: &seen, Listings: listings,
		Ignores: func(path string) bool { return skip != nil && skip(path) || known.Decide(path).Exempt() || warm(path) },
	})
}

// hasSudo reports whether the user may run anything but scrub through sudo.
func (s Site) hasSudo(ctx context.Context) bool {
	if s.User.UID == 0 {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	args := []string{"-n", "-k", "-l"} // with -k it writes no timestamp
	if os.Geteuid() == 0 {
		args = append(args, "-U", s.User.Name)
	}
	out, _ := spawn.Command(ctx, nil, "sudo", args...).Output() // no sudo, or no rights, prints no rule
	for line := range strings.Lines(string(out)) {
		if _, commands, ok := strings.Cut(line, ") "); ok && strings.HasPrefix(strings.TrimSpace(line), "(") {
			for command := range strings.SplitSeq(commands, ", ") {
				if !strings.Contains(command, "scrub ") || !strings.Contains(command, " hook ") {
					return true
				}
			}
		}
	}
	return false
}
