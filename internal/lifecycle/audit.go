package lifecycle

import (
	"cmp"
	"context"
	"errors"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/held"
	"github.com/scrub/scrub/internal/proof"
	"github.com/scrub/scrub/internal/reset"
	"github.com/scrub/scrub/internal/runlog"
	"github.com/scrub/scrub/internal/source"
	"github.com/scrub/scrub/internal/strategy"
	"github.com/scrub/scrub/internal/verdict"
	"github.com/scrub/scrub/internal/withdrawal"
)

// Audit compares the machine with its baseline, and changes nothing.
func (c *Controller) Audit(ctx context.Context, o proof.AuditOptions) (*audit.Report, error) {
	if err := c.CheckReach(); err != nil {
		return nil, err
	}
	return c.Differences(ctx, o)
}

// Differences is Audit even where the baseline no longer describes what a scrub
// would reach.
func (c *Controller) Differences(ctx context.Context, o proof.AuditOptions) (*audit.Report, error) {
	return c.differences(ctx, c.Surveyor, o)
}

func (c *Controller) differences(ctx context.Context, surveyor func() (reset.Surveyor, error), o proof.AuditOptions) (*audit.Report, error) {
	if err := c.Fill(); err != nil {
		return nil, err
	}
	r := c.NewReport(audit.AuditCommand)
	if record, err := c.Ledger.Read(); err != nil {
		verdict.Warn(r, err.Error())
	} else {
		verdict.WarnAnyone(r, c.notices(record)...)
		if record.Retired != nil {
			r.Retired = record.Retired.Why
		}
	}
	v, err := surveyor()
	if err != nil {
		return nil, err
	}
	if err := proof.Audit(ctx, v, r, o); err != nil {
		return nil, err
	}
	return r, nil
}

// Survivors lists everything that outlives a scrub, and every gap.
func (c *Controller) Survivors(ctx context.Context) (*audit.Report, error) {
	if err := c.CheckReach(); err != nil {
		return nil, err
	}
	r := c.NewReport(audit.SurvivorsCommand)
	v, err := c.Surveyor()
	if err != nil {
		return nil, err
	}
	if err := proof.Survivors(ctx, v, r); err != nil {
		return nil, err
	}
	return r, nil
}

var errWithdrawn = errors.New("it has lost a credential or a login key, which may have been revoked, so it was not put back; " +
	"accept it, or let `scrub --verify` take that out of the baseline")

// Apply undoes the given findings of an audit, and only those that are still what
// was seen. It ends no task, and its report proves nothing.
func (c *Controller) Apply(ctx context.Context, findings []audit.Finding) (*audit.Report, error) {
	if c.Observing() {
		return nil, reset.ErrObserving
	}
	r, err := c.apply(ctx, findings, false)
	if r != nil {
		c.emptyTrash(ctx)
	}
	return r, err
}

// apply starts no process. atGate says that the caller would know of any task.
func (c *Controller) apply(ctx context.Context, findings []audit.Finding, atGate bool) (*audit.Report, error) {
	open, err := c.MakeWay(ctx)
	if err != nil {
		return nil, err
	}
	v, err := c.Surveyor()
	if err != nil {
		return nil, err
	}
	engine, err := reset.Arm(v)
	if err != nil {
		return nil, err
	}
	r := c.NewReport(audit.ApplyCommand)
	v.Sources.Holder = c.Holder(strategy.Closing{Run: open.Name(), AtGate: atGate})
	since := withdrawal.Unheard
	if open != nil && v.Sources.Holder.Outcome() != held.Unheard {
		since = withdrawal.Unended
	}
	reviving, findings := withdrawal.Reviving(c.Enrolment, findings, since)
	r.Findings, err = engine.Apply(ctx, findings, func() error {
		if err := c.Duties.Collect(ctx, open.Name(), nil); err != nil {
			return err
		}
		return c.Duties.ShipLogs(ctx, open.Name(), r, nil)
	})
	if err != nil {
		return nil, err
	}
	for _, f := range reviving {
		r.Findings = append(r.Findings, source.Settle(f, errWithdrawn))
	}
	v.Sources.Holder.Warn(r)
	if err := cmp.Or(c.Log.File(ctx, r, runlog.Filing{}), c.Ledger.CatchUp()); err != nil {
		verdict.Warn(r, "the receipt was not written: "+err.Error())
	}
	return r, nil
}
