package baseline

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/lifecycle"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/internal/withdrawal"
)

// change is one change of the baseline that an operator has asked for.
type change struct {
	command, what string // for its line in the log

	next *recording
	boot *state.Manifest // this boot's record, if that is to go on applying
	back *state.Manifest // what a revert is to bring back
}

// commit stores a change, so that it can be taken back, and logs it. An error that comes with an
// enrolment is about what follows the change.
func (c *change) commit(ctx context.Context, e *enrolment.Enrolment) (*enrolment.Enrolment, error) {
	now, err := c.next.scope()
	if err != nil {
		return nil, err
	}
	c.back = withoutRevoked(e, c.back, c.next.record, func(path string) bool { return now.Decide(path).Compared() })
	if err := c.next.store(func(tally *tree.Tally) error {
		return e.Store.Supersede(ctx, c.next.record, e.Baseline, c.back, tally)
	}); err != nil {
		return nil, err
	}
	e = c.next.With(c.next.record, e.Boot)
	if c.boot != nil {
		e, err = rebase(ctx, e, c.boot, e.Baseline.Digest)
	}
	e.Store.HoldReserve()
	return e, errors.Join(err, logChange(ctx, e, c.command, c.what))
}

// rebase stores a boot's record as that of the baseline with a digest.
func rebase(ctx context.Context, e *enrolment.Enrolment, boot *state.Manifest, digest string) (*enrolment.Enrolment, error) {
	boot = new(*boot)
	boot.Base = digest
	if err := (&recording{Setup: e.Setup, record: boot}).save(ctx, state.Boot, e.Boot); err != nil {
		return e, err
	}
	return e.With(e.Baseline, boot), nil
}

// logChange files the receipt of a change that has been made. It has the new digest.
func logChange(ctx context.Context, e *enrolment.Enrolment, command, what string) error {
	if _, err := lifecycle.Of(e).Log.FileAct(context.WithoutCancel(ctx), command, what); err != nil {
		return fault.New("make room in "+e.StateDir(), "the baseline was changed, but the log has no line for it: %w", err)
	}
	return nil
}

func differences(count int) string {
	if count == 1 {
		return "1 difference"
	}
	return fmt.Sprint(count, " differences")
}

// withoutRevoked returns back with each credential that next has removed or edited as next has
// it, so that no revert revives one, and the store keeps no copy. If there is one, it has no digest.
func withoutRevoked(e *enrolment.Enrolment, back, next *state.Manifest, compared func(path string) bool) *state.Manifest {
	inNext := func(path string) *tree.Node {
		if root := tree.Innermost(next.Roots, path); root != nil {
			return root.Find(path)
		}
		return nil
	}
	var changed []audit.Finding
	for _, root := range back.Roots {
		if root.Node == nil {
			continue
		}
		root.Node.EachPath(root.Path, func(path string, was *tree.Node) bool {
			is := inNext(path)
			if was.HasContent() && (is == nil || is.Digest != was.Digest) && compared(path) {
				changed = append(changed, audit.Finding{Surface: audit.File, Name: path, Change: audit.Modified})
			}
			return true
		})
	}
	revoked := withdrawal.Among(e.With(back, nil), changed)
	if len(revoked) == 0 {
		return back
	}
	amended := new(*back)
	amended.Roots, amended.Digest = slices.Clone(back.Roots), ""
	for _, path := range revoked {
		tree.Innermost(amended.Roots, path).Graft(path, inNext(path).Unlinked())
	}
	return amended
}
