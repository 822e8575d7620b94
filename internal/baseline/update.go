package baseline

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"
	"slices"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/fault"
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

// UpdateOptions say what an update is to record; scrub.UpdateOptions explains them.
type UpdateOptions struct {
	Work    func(scrubbed *audit.Report) error
	All     bool
	Approve func(*audit.Report) error
}

// ErrNotClean is why an update did not start its work.
var ErrNotClean = errors.New("the machine is not clean")

// update is one run of Update.
type update struct {
	UpdateOptions
	asked    *enrolment.Options // the caller's, to whose Share it may add while it approves
	e        *enrolment.Enrolment
	back     *state.Manifest // however many steps it takes, a revert undoes them all
	scrubbed *audit.Report   // of the latest scrub
}

// Update records a change of policy, some work, or else the machine as it is now. It returns the
// enrolment as it then is, even with an error, and the report of its last scrub, if it made one.
// With ErrNotClean or ErrUnfit, the report says why.
func Update(ctx context.Context, e *enrolment.Enrolment, o UpdateOptions) (*enrolment.Enrolment, *audit.Report, error) {
	u := &update{UpdateOptions: o, asked: &e.Options, e: e, back: e.Baseline}
	err := u.run(ctx)
	return u.e, u.scrubbed, err
}

func (u *update) run(ctx context.Context) error {
	if _, err := lifecycle.Of(u.e).MakeWay(ctx); err != nil {
		return err
	}
	next, drifts, warnings, err := startUpdate(ctx, u.e)
	if err != nil {
		return err
	}
	if len(drifts) > 0 || u.e.PolicyEdited() {
		if err := u.recordPolicy(ctx, next, warnings, len(drifts) > 0); err != nil || u.policyOnly() {
			return err
		}
	}
	if u.Work != nil {
		return u.recordWork(ctx)
	}
	return u.recordMachine(ctx)
}

func (u *update) policyOnly() bool { return u.Work == nil && !u.All }

// startUpdate refuses a policy that cannot be recorded, and returns an empty record for any other.
func startUpdate(ctx context.Context, e *enrolment.Enrolment) (next *recording, drifts []enrolment.Drift, warnings []string, err error) {
	moved := *e
	if live, err := account.Lookup(e.User.Name); err == nil {
		moved.User = live // Open gave root the recorded home
	}
	drifts, err = moved.Drifts()
	if err := cmp.Or(err, moved.CheckApart()); err != nil {
		return nil, nil, nil, err
	}
	for _, drift := range drifts {
		warnings = append(warnings, drift.Cases...)
	}
	links, doubted := moved.LinksToRecord(len(drifts) == 0 && !e.PolicyEdited())
	for _, link := range doubted {
		warnings = append(warnings, link+" is a new link that a task could have made, so what it leads to is not protected; name that in the policy")
	}
	next, err = newBaseline(ctx, moved.Setup, links)
	return next, drifts, warnings, err
}

// recordPolicy records a change of policy. One that reaches further has kept every scrub from
// running, so the old roots are owed one.
func (u *update) recordPolicy(ctx context.Context, next *recording, warnings []string, reaches bool) error {
	record, err := ledger.ReadAt(u.e.StateDir())
	if err != nil {
		return err
	}
	var since time.Time
	if run := record.Unscrubbed(); run != "" {
		if receipt, err := state.ReadReceipt(u.e.StateDir(), run); err == nil {
			since = receipt.Started
		}
	}
	p, err := changePolicy(ctx, u.e, next, since)
	if err != nil {
		return err
	}
	report, err := p.report(ctx)
	if err != nil {
		return err
	}
	verdict.Warn(report, warnings...)
	// A scrub before `baseline boot` would end the services that it is there to record.
	scrubs := reaches && u.policyOnly() && !u.e.Observing() && (u.e.ThisBoot() != nil || record.InPlace() != nil)
	if scrubs {
		if err := p.addResidue(ctx, report); err != nil {
			return err
		}
	}
	if scrubs || reaches && u.Work != nil {
		report.Next = "the machine is then scrubbed, as by `scrub --verify`"
	}
	if err := u.approve(next, report); err != nil {
		return err
	}
	if err := u.commit(ctx, change{command: audit.UpdateCommand, what: "recorded a change of policy", next: next, boot: p.boot}); err != nil {
		return err
	}
	if err := system.Begin(ctx, u.e); err != nil || !u.policyOnly() {
		return err
	}
	return u.finish(ctx, scrubs)
}

func (u *update) recordWork(ctx context.Context) (err error) {
	u.scrubbed, err = scrub(ctx, u.e)
	if err != nil {
		return err
	}
	if u.scrubbed.Verdict() != audit.Clean {
		return ErrNotClean
	}
	if err := system.Doubt(ctx, u.e); err != nil { // work that fails or is refused must not pass for the admin's
		return err
	}
	if err := u.Work(u.scrubbed); err != nil {
		return err
	}
	// A runner with hooks that could not be stopped may have taken a job by now, or at any moment.
	listening := len(u.e.Options.Job.Runner) > 0
	e := withoutCaller(u.e).Sparing(scope.Job{Queued: listening})
	var warnings []string
	if !u.All {
		warnings, err = leaveOnlyFiles(ctx, e)
		if err != nil {
			return err
		}
	}
	next, report, err := u.read(ctx, e)
	if err != nil {
		return err
	}
	if u.e.Observing() && !u.All { // nothing could be undone
		if err := next.forgetAdded(report); err != nil {
			return err
		}
	}
	verdict.Warn(report, warnings...)
	if err := u.approveAndCommit(ctx, next, report, "recorded the work of a command"); err != nil {
		return err
	}
	return u.finish(ctx, !listening)
}

func (u *update) recordMachine(ctx context.Context) error {
	record, err := ledger.ReadAt(u.e.StateDir())
	if err != nil {
		return err
	}
	looker := u.e
	if open := record.InPlace(); open != nil {
		looker = withoutCaller(u.e) // its variables may be the task's
		if err := u.scrubTask(ctx, open); err != nil {
			return err
		}
	}
	next, report, err := u.read(ctx, looker)
	if err != nil {
		return err
	}
	record, err = ledger.ReadAt(u.e.StateDir())
	if err != nil {
		return err
	}
	if !u.All {
		if err := checkNoResidue(record, report); err != nil {
			return err
		}
	}
	if err := u.approveAndCommit(ctx, next, report, "recorded the machine"); err != nil {
		return err
	}
	return u.finish(ctx, record.Unclean)
}

// scrubTask asks first, since whoever wants a change recorded may not expect a wipe.
func (u *update) scrubTask(ctx context.Context, open *ledger.Task) (err error) {
	if !u.e.Observing() {
		report, err := lifecycle.Of(withoutCaller(u.e)).Audit(ctx, proof.AuditOptions{})
		if err != nil {
			return err
		}
		report.Command, report.Next = audit.DryRunCommand, "run "+open.Run+" has not been scrubbed, so that comes first"
		if err := u.Approve(report); err != nil {
			return err
		}
	}
	u.scrubbed, err = scrub(ctx, u.e)
	return err
}

// checkNoResidue refuses to record what a scrub has failed to undo. After a task that is all
// that differs. After one that scrub may not have heard of, it is all that can hold a task's data.
func checkNoResidue(record *ledger.Record, report *audit.Report) error {
	run := record.Unscrubbed()
	i := slices.IndexFunc(report.Findings, func(f audit.Finding) bool {
		return run != "" && !source.TraitsOf(f.Surface).CallersOwn || record.Unclean && !record.Idle(false) && holdsData(f)
	})
	if i < 0 {
		return nil
	}
	why := "the last scrub did not end clean"
	if run != "" {
		why = "no scrub has ended clean since run " + run
	}
	return fault.New("`scrub --verify` removes it or says what stays; if it is yours, `scrub baseline accept PATH` records a path, and --all all that `scrub audit` lists",
		"%s, so %s may be a task's, and nothing was recorded", why, report.Findings[i].Name)
}

// holdsData reports whether recording a finding could hand what one task wrote to the next.
func holdsData(f audit.Finding) bool {
	settings := []audit.Surface{audit.Mount, audit.Network, audit.Unit, audit.Variable}
	return f.Surface == audit.File && f.Change != audit.Deleted || f.Change == audit.Added && !slices.Contains(settings, f.Surface)
}

// read records the whole machine, and says how that differs from e's baseline. Unless e has its
// caller's variables, those on record stay.
func (u *update) read(ctx context.Context, e *enrolment.Enrolment) (*recording, *audit.Report, error) {
	// The record is taken first, so nothing that comes after the audit is in it.
	next, _, warnings, err := startUpdate(ctx, e)
	if err != nil {
		return nil, nil, err
	}
	if err := next.readAgain(ctx, e); err != nil {
		return nil, nil, err
	}
	report, err := lifecycle.Of(e.Sparing(scope.Job{Recording: true})).Differences(ctx, proof.AuditOptions{})
	if err != nil {
		return nil, nil, err
	}
	report.Command = audit.UpdateCommand
	verdict.Warn(report, warnings...)
	if err := next.addUnseenItems(e, report); err != nil {
		return nil, nil, err
	}
	return next, report, next.explain(ctx, e, report)
}

func (u *update) approve(next *recording, report *audit.Report) error {
	report.AtRisk = next.foldWarm(report.AtRisk)
	if err := u.Approve(report); err != nil {
		return err
	}
	return next.checkNamed(u.asked.Share)
}

func (u *update) approveAndCommit(ctx context.Context, next *recording, report *audit.Report, what string) error {
	if err := u.approve(next, report); err != nil {
		return err
	}
	next.record.Login = loginEnv(ctx, next.User)
	what += ": " + differences(len(slices.DeleteFunc(slices.Clone(report.Findings), isDetail)))
	usedBoot := u.e.ThisBoot() != nil && u.e.ThisBoot() == u.e.Boot
	if err := u.commit(ctx, change{command: audit.UpdateCommand, what: what, next: next}); err != nil {
		return err
	}
	if err := system.Reset(ctx, u.e); err != nil || usedBoot {
		return err // a revert needs this boot's record
	}
	u.e = u.e.With(u.e.Baseline, nil)
	return errors.Join(u.e.Store.Remove(ctx, u.e.Store.Path("boot")), u.e.Store.Remove(ctx, u.e.Store.Path("boot.stamps")))
}

func (u *update) commit(ctx context.Context, c change) error {
	c.back = u.back
	if !u.e.Baseline.Continues(u.back.Digest) { // a scrub has withdrawn a credential meanwhile
		c.back = u.e.Baseline
	}
	c.next.Options = *u.asked
	e, err := c.commit(ctx, u.e)
	if e == nil {
		return err
	}
	u.e, u.back = e, c.back
	source.CopyImages(ctx, e)
	return errors.Join(err, source.PinLockfiles(e))
}

// finish fails unless a task could start now.
func (u *update) finish(ctx context.Context, scrubs bool) error {
	check := checkCovered
	if scrubs {
		check = prove
	}
	report, err := check(ctx, u.e)
	if scrubs || errors.Is(err, ErrUnfit) {
		u.scrubbed = report
	} else if u.Work != nil { // the work has had that report
		u.scrubbed = nil
	}
	return err
}

// readAgain fills the record of a machine that has an old one.
func (r *recording) readAgain(ctx context.Context, old *enrolment.Enrolment) error {
	r.record.Key, r.record.Login, r.replaced = old.Baseline.Key, old.Baseline.Login, old.Baseline.Roots
	if err := r.discover(ctx); err != nil {
		return err
	}
	tally, err := r.readSifted(ctx, nil)
	if err != nil {
		return err
	}
	if _, err := r.readItems(ctx); err != nil {
		return err
	}
	if r.Options.Environ == nil {
		if err := r.keepVariables(old); err != nil {
			return err
		}
	}
	return r.checkSpace(tally, old.Baseline)
}

// discover notes where else tasks can write, and how they can become root.
func (r *recording) discover(ctx context.Context) error {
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
	return nil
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
	excluded := now.Matcher(now.Excluded()...)
	report.Findings = slices.DeleteFunc(report.Findings, func(f audit.Finding) bool { // these join no baseline
		return f.Surface == audit.File && filepath.IsAbs(f.Name) && (excluded(f.Name) || now.Decide(f.Name).Treatment == scope.Cache)
	})
	verdict.Warn(report, r.warnings()...)
	return r.scanRecorded(ctx, old, report)
}
