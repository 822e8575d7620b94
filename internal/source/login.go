package source

import (
	"context"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/scope"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/surface"
	"github.com/scrub/scrub/internal/surface/daemon"
	"github.com/scrub/scrub/internal/sys/step"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/rules"
)

// Revive starts again what the baseline ran under the user's systemd. It belongs
// after a wipe that has left nothing, and returns a finding only if it fails.
func (s *Set) Revive(ctx context.Context) []audit.Finding {
	others := s.subject.Others
	if len(s.Running) == 0 || !daemon.Revives(others) {
		return nil
	}
	err := step.Do(func() error {
		started, err := daemon.Revive(ctx, others)
		if !started {
			return err
		}
		return state.WriteNote(s.e.Store, state.Revival, &others.Revived)
	})
	if err == nil {
		return nil
	}
	missing := surface.Change{Was: &surface.Item{Name: "the user services of " + s.e.User.Name}}
	return []audit.Finding{Settle(s.subject.ItemFinding(string(audit.Service), missing), err)}
}

// AwaitManager returns when a lingering user's services have started.
func AwaitManager(ctx context.Context, e *enrolment.Enrolment) error {
	s, err := All(e, Tasks{})
	if err != nil {
		return err
	}
	return daemon.AwaitManager(ctx, s.subject.Others)
}

// allowForLogins fits a scope's facts to a runtime folder that comes and goes with the user's logins.
func (s *Set) allowForLogins(facts *scope.Facts) {
	record := s.e.ThisBoot()
	if record == nil {
		record = s.e.Baseline
	}
	folder := daemon.RuntimeOf(s.subject.Others, record.Recorded)
	if folder == nil {
		return
	}
	root := tree.Innermost(facts.Roots, folder.Path)
	root.Expired = root.Expired || folder.Renewed || root.Node == nil
	if root.Node == nil { // this is how systemd makes it
		root.Node = &tree.Node{Mode: unix.S_IFDIR | 0o700, UID: s.e.User.UID, GID: s.e.User.GID}
	}
	needs := scope.Job{Pinned: folder.Pinned}
	for _, path := range folder.InUse {
		needs.Live = append(needs.Live, rules.Keep{Path: pattern.Quote(path), Why: "the user's systemd needs it, and is spared"})
	}
	facts.Job = facts.Job.And(needs)
}
