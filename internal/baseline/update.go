package baseline

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"
	"slices"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/ledger"
	"github.com/scrub/scrub/internal/lifecycle"
	"github.com/scrub/scrub/internal/proof"
	"github.com/scrub/scrub/internal/scope"
	"github.com/scrub/scrub/internal/source"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/internal/system"
	"github.com/scrub/scrub/internal/verdict"
)

// Update records the machine as it is now as the baseline, and returns the
// enrolment with that. It records any residue, so approve first gets an audit that
// shows it, and may stop the update with an error. An error that comes with an
// enrolment is about tidying up after it.
func Update(ctx context.Context, e *enrolment.Enrolment, approve func(*audit.Report) error) (*enrolment.Enrolment, error) {
	// The record is taken first, so nothing that comes after the audit is in it.
	next, warnings, err := startUpdate(ctx, e)
	if err != nil {
		return nil, err
	}
	if err := next.readAgain(ctx, e.Baseline); err != nil {
		return nil, err
	}
	report, err := lifecycle.Of(e.Sparing(scope.Job{Recording: true})).Differences(ctx, proof.AuditOptions{})
	if err != nil {
		return nil, err
	}
	verdict.Warn(report, warnings...)
	if err := next.explain(ctx, e, report); err != nil {
		return nil, err
	}
	if err := approve(report); err != nil {
		return nil, err
	}
	if err := next.checkNamed(e.Options.Share); err != nil { // approve may have named more
		return nil, err
	}
	next.record.Login = loginEnv(ctx, next.User)
	if err := next.save(ctx, state.Baseline, e.Baseline); err != nil {
		return nil, err
	}
	e = next.With(next.record, nil)
	e.Store.HoldReserve()
	return e, errors.Join(system.Reset(ctx, e), source.PinLockfiles(e), e.Store.Remove(ctx, e.Store.Path("boot")), e.Store.Remove(ctx, e.Store.Path("boot.stamps")))
}

// CheckUpdate refuses whatever Update would before it reads the machine.
func CheckUpdate(ctx context.Context, e *enrolment.Enrolment) error {
	_, _, err := startUpdate(ctx, e)
	return err
}

func startUpdate(ctx context.Context, e *enrolment.Enrolment) (next *recording, warnings []string, err error) {
	if _, err := lifecycle.Of(e).MakeWay(ctx); err != nil {
		return nil, nil, err
	}
	moved := *e
	if live, err := account.Lookup(e.User.Name); err == nil {
		moved.User = live // Open gave root the recorded home
	}
	drifts, err := moved.Drifts()
	if err := cmp.Or(err, moved.CheckApart()); err != nil {
		return nil, nil, err
	}
	for _, drift := range drifts {
		warnings = append(warnings, drift.Cases...)
	}
	links, doubted := moved.LinksToRecord()
	for _, link := range doubted {
		warnings = append(warnings, link+" is a new link that a task could have made, so what it leads to is not protected; name that in the policy")
	}
	next, err = newBaseline(ctx, moved.Setup, links)
	return next, warnings, err
}

// readAgain fills the record of a machine that has an old one.
func (r *recording) readAgain(ctx context.Context, old *state.Manifest) error {
	r.record.Key, r.record.Login, r.replaced = old.Key, old.Login, old.Roots
	now, err := r.scope()
	if err != nil {
		return err
	}
	places, privileges, err := r.Discover(ctx, now)
	if err != nil {
		return err
	}
	r.record.Privileges, r.record.Uncovered = privileges, tree.Paths(places.Roots)
	r.uncovered = places.Roots
	tally, err := r.readSifted(ctx, nil)
	if err != nil {
		return err
	}
	if _, err := r.readItems(ctx); err != nil {
		return err
	}
	return r.checkSpace(tally, old)
}

// explain turns an audit against the old baseline into an account of the new one.
func (r *recording) explain(ctx context.Context, old *enrolment.Enrolment, report *audit.Report) (err error) {
	report.Keeps, err = r.matches(ctx)
	if err != nil {
		return err
	}
	report.AtRisk, err = r.atRisk(ctx, nil)
	if err != nil {
		return err
	}
	now, err := r.scope()
	if err != nil {
		return err
	}
	excluded := now.Matcher(r.Policy.Exclude...)
	report.Findings = slices.DeleteFunc(report.Findings, func(f audit.Finding) bool { // these join no baseline
		return f.Surface == audit.File && filepath.IsAbs(f.Name) && (excluded(f.Name) || now.Decide(f.Name).Treatment == scope.Cache)
	})
	verdict.Warn(report, r.warnings()...)
	if record, err := ledger.ReadAt(old.StateDir()); err == nil && record.InPlace() != nil && len(report.Findings) > 0 {
		verdict.Warn(report, "run "+record.InPlace().Run+" has not been scrubbed, so this includes its residue; `scrub --verify` removes that")
	}
	return r.scanRecorded(ctx, old, report)
}
