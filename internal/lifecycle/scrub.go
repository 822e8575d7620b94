package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/proof"
	"github.com/scrub/scrub/internal/report"
	"github.com/scrub/scrub/internal/reset"
	"github.com/scrub/scrub/internal/source"
	"github.com/scrub/scrub/internal/trash"
	"github.com/scrub/scrub/internal/verdict"
)

// Audit compares the machine with its baseline, and changes nothing.
func (l Ledger) Audit(ctx context.Context, o proof.AuditOptions) (*audit.Report, error) {
	if err := l.e.CheckReach(); err != nil {
		return nil, err
	}
	return l.Differences(ctx, o)
}

// Differences is Audit even where the baseline no longer describes what a scrub
// would reach.
func (l Ledger) Differences(ctx context.Context, o proof.AuditOptions) (*audit.Report, error) {
	if err := l.e.Fill(); err != nil {
		return nil, err
	}
	r := l.e.NewReport(audit.AuditCommand)
	if t, err := l.read(); err != nil {
		verdict.Warn(r, err.Error())
	} else {
		verdict.WarnAnyone(r, l.notices(t)...)
		if t.Retired != nil {
			r.Retired = t.Retired.Why
		}
	}
	v, err := l.Viewer()
	if err != nil {
		return nil, err
	}
	if err := proof.Audit(ctx, v, r, o); err != nil {
		return nil, err
	}
	return r, nil
}

// Survivors lists everything that outlives a scrub, and every gap.
func (l Ledger) Survivors(ctx context.Context) (*audit.Report, error) {
	if err := l.e.CheckReach(); err != nil {
		return nil, err
	}
	r := l.e.NewReport(audit.SurvivorsCommand)
	v, err := l.Viewer()
	if err != nil {
		return nil, err
	}
	if err := proof.Survivors(ctx, v, r); err != nil {
		return nil, err
	}
	return r, nil
}

// Occasion says why a machine is scrubbed.
type Occasion int

// The occasions.
const (
	// BetweenTasks is a scrub by an operator or a gate, which applies the limits on age.
	BetweenTasks Occasion = iota
	// EndOfTask is a scrub by the open task's own run or hook. A task that was let
	// in is not failed for the time that it took: the next gate sees to that.
	EndOfTask
	// WhileServing is BetweenTasks for `scrub serve`, which may come to it many times in a row.
	WhileServing
	// beforeWipe is the end of a fresh task that stands in the way of a wipe in place.
	beforeWipe
)

// ScrubOptions adjust a scrub.
type ScrubOptions struct {
	Occasion  Occasion
	Full      bool
	Workspace string // see proof.VerifyOptions
}

// Scrub wipes and proves, closes the open task, and files the receipt. In observe
// mode an audit stands in for wipe and proof. If only the records fail, it returns
// the error with a report whose verdict says so.
func (l Ledger) Scrub(ctx context.Context, o ScrubOptions) (*audit.Report, error) {
	views, err := l.makeWay(ctx)
	if err != nil {
		return nil, err
	}
	defer l.e.Store.HoldReserve()
	defer l.emptyTrash(ctx, o.Occasion)
	if o.Occasion == EndOfTask {
		if err := l.finishing(true); err != nil {
			return nil, err
		}
	}
	r, err := l.wipeOrObserve(ctx, o)
	if err == nil {
		r.Command = audit.VerifyCommand
		if err = l.conclude(ctx, r, o.Occasion); err != nil {
			r.Checks = append(r.Checks, audit.Check{Name: "records", Result: audit.CheckUnproven, Detail: err.Error()})
		}
		for _, view := range views { // its own receipt has counted these
			r.Findings, r.Warnings = append(r.Findings, slices.DeleteFunc(view.Findings, audit.Finding.Remains)...), append(r.Warnings, view.Warnings...)
			r.Checks = append(r.Checks, slices.DeleteFunc(view.Checks, func(c audit.Check) bool { return c.Name != handoverCheck })...)
		}
		l.writeMetrics(r)
	}
	if err != nil && o.Occasion == EndOfTask {
		err = errors.Join(err, l.finishing(false))
	}
	return r, err
}

// makeWay refuses a scrub beside another's task, and ends the fresh tasks that are in its way.
func (l Ledger) makeWay(ctx context.Context) (views []*audit.Report, err error) {
	t, err := l.read()
	if err := cmp.Or(l.e.MayChange(), err); err != nil {
		return nil, err
	}
	if t.Open.held() && t.Open.Holder.PID != l.e.Options.Job.Holder {
		if err := t.Open.checkCallers(); err != nil {
			return nil, err
		}
	}
	return l.endViews(ctx)
}

// emptyTrash comes after the proof, so that the deletion does not slow that.
func (l Ledger) emptyTrash(ctx context.Context, occasion Occasion) {
	if occasion != beforeWipe && l.e.Trusted() {
		_ = trash.EmptyLater(ctx, l.e.Store) // `survivors` names what stays
	}
}

func (l Ledger) wipeOrObserve(ctx context.Context, o ScrubOptions) (*audit.Report, error) {
	if l.view != "" {
		return l.dropView(ctx, o.Occasion)
	}
	if err := l.e.Fill(); err != nil {
		return nil, err
	}
	if l.e.Observing() {
		return l.Audit(ctx, proof.AuditOptions{Full: o.Full})
	}
	r := l.e.NewReport(audit.VerifyCommand)
	engine, err := l.engine()
	if err != nil {
		return nil, err
	}
	err = proof.WipeAndProve(ctx, engine, r, proof.VerifyOptions{Full: o.Full, Workspace: o.Workspace, BeforeWipe: func() ([]audit.Finding, error) {
		return l.beforeWipe(ctx, r)
	}})
	if err != nil {
		return nil, err
	}
	return r, nil
}

func (l Ledger) engine() (*reset.Engine, error) {
	v, err := l.Viewer()
	if err != nil {
		return nil, err
	}
	return reset.Arm(v)
}

// Apply undoes the given findings of an audit, and only those that are still what
// was seen. It ends no task, and its report proves nothing.
func (l Ledger) Apply(ctx context.Context, findings []audit.Finding) (*audit.Report, error) {
	engine, err := l.engine()
	if err := cmp.Or(err, l.MayAct()); err != nil {
		return nil, err
	}
	r := l.e.NewReport(audit.ApplyCommand)
	r.Findings, err = engine.Apply(ctx, findings, func() error {
		if err := l.rescueOutputs(ctx, nil); err != nil {
			return err
		}
		return l.shipLogs(ctx, r, nil)
	})
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(l.fileReceipt(ctx, nil, r, BetweenTasks), l.change(func(*record) {})); err != nil {
		verdict.Warn(r, "the receipt was not written: "+err.Error())
	}
	return r, nil
}

// conclude applies the reuse policy, files the receipt and closes the open task.
// The task record is written last: until then the task is open, and the next gate
// repeats the scrub.
func (l Ledger) conclude(ctx context.Context, r *audit.Report, occasion Occasion) error {
	if err := l.windUp(ctx, r); err != nil {
		return err
	}
	t, err := l.read()
	if err != nil {
		return err
	}
	clean, ownRun := r.Verdict() == audit.Clean, ""
	if occasion == EndOfTask && t.Open != nil {
		ownRun = t.Open.Run
	}
	verdict.WarnAnyone(r, liveTokens(t.Tokens)...)
	why := ""
	switch {
	case l.e.Policy.Reuse != nil && !l.e.Observing() && l.view == "" && // after a view, the wipe in place has yet to try
		slices.ContainsFunc(r.Findings, source.Stuck):
		why = "it holds residue that scrub cannot remove"
	case ownRun == "":
		why = expired(l.e.Policy.Reuse, t, l.e.Baseline.Recorded)
	}
	why = l.weighRetirement(t, why, r)
	l.evict(ctx, l.e.Store.Reserve().Plus(l.unrestored(r)), r)
	if err := l.fileReceipt(ctx, t.Open, r, occasion); err != nil {
		return fault.New("make room in "+l.e.StateDir(), "cannot write the receipt: %w", err)
	}
	if err := l.scrubbed(clean, ownRun, why); err != nil {
		return err
	}
	return l.announce(ctx, r)
}

func (l Ledger) writeMetrics(r *audit.Report) {
	if path := l.e.Policy.Metrics.Textfile; path != "" {
		if err := report.WriteMetrics(l.e.User.Expand(path), r); err != nil {
			verdict.Warn(r, "the metrics were not written: "+err.Error())
		}
	}
}
