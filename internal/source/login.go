package source

import (
	"context"
	"encoding/json"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/scope"
	"github.com/scrub/scrub/internal/source/surface"
	"github.com/scrub/scrub/internal/sys/step"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/rules"
)

const revivalFile = "revived"

// readRevival returns what scrub has started again. Without the file, that is
// residue, and the next wipe starts it afresh.
func readRevival(e *enrolment.Enrolment) (r surface.Revival) {
	if text, err := e.Store.Read(revivalFile); err != nil || json.Unmarshal(text, &r) != nil {
		return surface.Revival{}
	}
	return r
}

// Revive starts again what the baseline ran under the user's systemd. It belongs
// after a wipe that has left nothing, and returns a finding only if it fails.
func (s *Set) Revive(ctx context.Context) []audit.Finding {
	others := s.subject.Others
	if len(s.Running) == 0 || !others.Revives() {
		return nil
	}
	err := step.Do(func() error {
		started, err := surface.Revive(ctx, others)
		if !started {
			return err
		}
		text, err := json.Marshal(others.Revived)
		if err != nil {
			return err
		}
		return s.e.Store.Write(revivalFile, text)
	})
	if err == nil {
		return nil
	}
	missing := surface.Change{Was: &surface.Item{Name: "the user services of " + s.e.User.Name}}
	return []audit.Finding{Settle(s.subject.ItemFinding(string(audit.Service), missing), err)}
}

// AwaitManager returns when a lingering user's services have started.
func (s *Set) AwaitManager(ctx context.Context) error {
	return surface.AwaitManager(ctx, s.subject.Others)
}

// allowForLogins fits a scope's facts to a runtime folder that comes and goes with the user's logins.
func (s *Set) allowForLogins(facts *scope.Facts) {
	record := s.e.ThisBoot()
	if record == nil {
		record = s.e.Baseline
	}
	folder := surface.Runtime(s.subject.Others, record.Recorded)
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
		needs.Live = append(needs.Live, rules.Keep{Path: rules.QuoteGlob(path), Why: "the user's systemd needs it, and is spared"})
	}
	facts.Job = facts.Job.And(needs)
}

// LeaveToRevive takes the findings that Revive will see to for restored. The
// final audit shows whether they are.
func LeaveToRevive(findings []audit.Finding) []audit.Finding {
	for i, f := range findings {
		if f.Error == surface.ErrAfterFiles.Error() {
			findings[i].Outcome, findings[i].Error = audit.Restored, ""
		}
	}
	return findings
}

// Awaited returns the roots that system daemons make for the user on demand, and that may well be absent.
func Awaited(s enrolment.Setup) []string { return surface.Awaited(s.User) }
