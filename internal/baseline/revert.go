package baseline

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/lifecycle"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/proof"
	"github.com/scrub/scrub/internal/reset"
	"github.com/scrub/scrub/internal/scope"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/strategy"
	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/internal/system"
	"github.com/scrub/scrub/internal/verdict"
	"github.com/scrub/scrub/internal/withdrawal"
)

// Revert takes back the last change of the baseline, and scrubs the machine back to the one
// before. approve first gets what that scrub would undo, and may stop it with an error. The
// policy's file is left as it is. Its results are Update's.
func Revert(ctx context.Context, e *enrolment.Enrolment, approve func(*audit.Report) error) (*enrolment.Enrolment, *audit.Report, error) {
	if _, err := lifecycle.Of(e).MakeWay(ctx); err != nil {
		return nil, nil, err
	}
	previous, err := e.Store.LoadPrevious(e.Baseline)
	if errors.Is(err, state.ErrNoPrevious) {
		return nil, nil, fault.New("change it with `scrub baseline update -- COMMAND`",
			"%w, since only the last change can be taken back, and not past the removal of a credential%s", err, enrolment.NothingDone)
	} else if err != nil {
		return nil, nil, err
	}
	back := e.With(previous, e.Boot)
	back.InferReach()
	booted := e.Boot != nil && e.Boot.Boot == proc.Boot()
	if booted {
		back.Boot = new(*e.Boot)
		back.Boot.Base = previous.Digest
	}
	report, err := revertReport(ctx, back.Sparing(scope.Job{Recording: true}))
	if err != nil {
		return nil, nil, err
	}
	withdrawn, err := withdrawnByChange(ctx, e, back, report.Findings)
	if err != nil {
		return nil, nil, err
	}
	if err := approve(report); err != nil {
		return nil, nil, err
	}
	if booted { // first, since it then applies to either baseline
		e, err = rebase(ctx, e, e.Boot, previous.Digest)
		if err != nil {
			return nil, nil, err
		}
	}
	if err := system.Doubt(ctx, e); err != nil { // or the baseline would follow the system forward again
		return nil, nil, err
	}
	if err := e.Store.Revert(e.Baseline, previous); err != nil {
		return nil, nil, err
	}
	back = e.With(previous, e.Boot)
	if err := logChange(back, audit.RevertCommand, "went back to the baseline of "+previous.Recorded.UTC().Format(time.RFC3339)); err != nil {
		return back, nil, err
	}
	if err := back.CheckReach(); err != nil {
		return back, nil, fault.New("take back the edit of "+e.PolicyFile+" too, or record it again with `scrub baseline update`",
			"the baseline was reverted, but no task can start: %s", enrolment.Cause(err))
	}
	if len(withdrawn) > 0 && !back.Observing() { // a scrub would take them for withdrawn once more
		if err := revive(ctx, back, withdrawn); err != nil {
			return back, nil, unfit(err)
		}
	}
	proved, err := prove(ctx, back)
	return back, proved, err
}

// withdrawnByChange returns those of back's findings that are credentials which a scrub took out
// of the baseline, in doubt of who had removed them. One that has been changed since is not among them.
func withdrawnByChange(ctx context.Context, e, back *enrolment.Enrolment, findings []audit.Finding) ([]audit.Finding, error) {
	paths := withdrawal.Among(back, findings)
	if len(paths) == 0 {
		return nil, nil
	}
	present, err := lifecycle.Of(withoutCaller(e)).Differences(ctx, proof.AuditOptions{})
	if err != nil {
		return nil, err
	}
	since := withdrawal.Among(e, present.Findings)
	return slices.DeleteFunc(slices.Clone(findings), func(f audit.Finding) bool {
		holds := func(path string) bool { return pattern.Within(f.Name, path) }
		return isDetail(f) || !slices.ContainsFunc(paths, holds) || slices.ContainsFunc(since, holds)
	}), nil
}

// revive undoes findings that no other wipe would. What it sets aside belongs to the scrub that follows.
func revive(ctx context.Context, e *enrolment.Enrolment, findings []audit.Finding) error {
	controller := lifecycle.Of(withoutCaller(e))
	surveyor, err := controller.Surveyor()
	if err != nil {
		return err
	}
	engine, err := reset.Arm(surveyor)
	if err != nil {
		return err
	}
	surveyor.Sources.Holder = controller.Holder(strategy.Closing{})
	_, err = engine.Apply(ctx, findings, func() error { return nil })
	return err
}

func revertReport(ctx context.Context, back *enrolment.Enrolment) (*audit.Report, error) {
	report, err := lifecycle.Of(withoutCaller(back)).Differences(ctx, proof.AuditOptions{})
	if err != nil {
		return nil, err
	}
	report.Command = audit.RevertCommand
	if back.PolicyEdited() {
		verdict.Warn(report, back.PolicyFile+" is not the policy that this baseline was recorded with; it stays as it is, and applies")
	}
	return report, nil
}
