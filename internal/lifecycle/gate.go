package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/ledger"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/proof"
	"github.com/scrub/scrub/internal/reset"
	"github.com/scrub/scrub/internal/rootwatch"
	"github.com/scrub/scrub/internal/scope"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/strategy"
	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/internal/verdict"
	"github.com/scrub/scrub/internal/withdrawal"
)

// GateOptions describe the task that waits at the gate.
type GateOptions struct {
	Strategy strategy.Strategy
	Confined bool    // each of its commands will be
	Ticket   *Ticket // nil for a runner that has no job yet; Admit does the rest
	Occasion Occasion
	// Object, if given, hears what an audit finds before anything is wiped.
	Object func([]audit.Finding) error
}

// Resume answers a gate for the job that is open already, and touches nothing. It
// returns nil for any other. Some runners start a new shell for each stage, so a
// holder that has gone is replaced.
func (c *Controller) Resume(ticket Ticket) (*audit.Report, error) {
	record, err := c.Ledger.Read()
	if err != nil || record.Retired != nil || ticket.Job == "" {
		return nil, err
	}
	t := record.InPlace()
	if t == nil || t.Phase != ledger.Active || t.Boot != proc.Boot() {
		return nil, nil
	}
	if t.Job != ticket.Job || t.Labels != ticket.Labels() {
		return nil, nil
	}
	r := c.NewReport(audit.BeginCommand)
	if !r.Observe {
		r.Checks = []audit.Check{{Name: audit.BaselineCheck, Result: audit.CheckPassed, Detail: "when this job began"}}
	}
	if t.Held() {
		return r, nil
	}
	return r, c.Ledger.HeldBy(t.Run, ticket.Holder)
}

// Gate makes the machine fit for a task, and reports whether it may begin: if the
// verdict is clean, or in observe mode whatever it is. Every after-job hook can be
// skipped by a crash, so this is what keeps a task safe, and it always reads the machine.
// The report may name another team's files, so print it as counts.
func (c *Controller) Gate(ctx context.Context, o GateOptions) (r *audit.Report, passed bool, err error) {
	if o.Ticket != nil {
		err = o.Ticket.check()
	}
	if err := cmp.Or(err, c.MayChange(), o.Strategy.Check()); err != nil {
		return nil, false, err
	}
	if err := c.Duties.Retry(ctx, retryAtGate); err != nil {
		return nil, false, err
	}
	r, err = (&Controller{c.For(o.Strategy.Isolates()).AtGate()}).makeReady(ctx, o)
	if err != nil {
		return nil, false, err
	}
	r.Command, r.Warm = audit.BeginCommand, nil // that of a task which it has closed is not for this one's log
	c.Log.Evict(ctx, c.Store.Reserve(), r)
	c.Log.TrimHeld(ctx, r)
	c.emptyTrash(ctx)
	why, err := c.reasonToRetire(ctx, o.Ticket, r.Verdict() == audit.Clean || c.Observing())
	if err != nil {
		return nil, false, err
	}
	if err := c.retire(ctx, why, r); err != nil {
		return nil, false, err
	}
	c.writeMetrics(r)
	return r, r.Verdict() == audit.Clean || c.Observing() && r.Retired == "", nil
}

// reasonToRetire runs the policy's check only on a machine that is otherwise fit.
func (c *Controller) reasonToRetire(ctx context.Context, ticket *Ticket, fit bool) (why string, err error) {
	record, err := c.Ledger.Read()
	if err != nil {
		return "", err
	}
	if ticket != nil {
		why = mismatch(c.Policy.Reuse, record, ticket.Labels())
	}
	why = cmp.Or(why, wornOut(c.Policy.Reuse, record, c.Baseline.Recorded))
	if why == "" && fit && c.checkIsDue(record) {
		return c.runCheck(ctx)
	}
	return why, nil
}

// Admit judges the job that a runner has taken since the gate. If it may not run, the machine
// retires and the refusal says why. It starts no process: the next scrub runs on_retire.
func (c *Controller) Admit(ticket Ticket) (refusal string, notes []string, err error) {
	record, err := c.Ledger.Read()
	if err != nil {
		return "", nil, err
	}
	switch why := mismatch(c.Policy.Reuse, record, ticket.Labels()); {
	case why == "":
		return "", nil, nil
	case c.Observing():
		return "", []string{wouldRetire + why}, nil
	default:
		return why, nil, c.Ledger.Retire(why)
	}
}

// CatchUp is for a runner that has waited for its job in place, and has these needs. It does with the files that
// have changed meanwhile what a gate would: the wipe after the job could not tell them from the job's own.
func (c *Controller) CatchUp(ctx context.Context, needs scope.Job) (notes []string, err error) {
	if c.Observing() {
		return nil, nil
	}
	spared := Of(c.Sparing(needs))
	changed, err := spared.changedFiles(ctx)
	if err != nil {
		return nil, err
	}
	r := &audit.Report{}
	withdrawn, recorded := withdrawal.Record(ctx, c.Enrolment, c.Log, changed, withdrawal.NoTask, r)
	if !recorded {
		return nil, errors.New(r.Checks[0].Detail)
	}
	if len(withdrawn) > 0 {
		changed, err = spared.changedFiles(ctx)
	}
	if err != nil || len(changed) == 0 {
		return r.Warnings, err
	}
	undone, err := spared.apply(ctx, changed, true)
	if err != nil {
		return nil, err
	}
	return append(r.Warnings, undone.Warnings...), nil
}

// changedFiles leaves out the folders in which a runner writes for the job to come.
func (c *Controller) changedFiles(ctx context.Context) ([]audit.Finding, error) {
	v, err := c.Surveyor()
	if err != nil {
		return nil, err
	}
	survey, err := v.LookAtFiles(ctx)
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(survey.Findings, func(f audit.Finding) bool {
		root := tree.Innermost(c.Baseline.Roots, f.Name)
		littered := slices.ContainsFunc(c.Options.Job.Litter, func(folder string) bool { return pattern.Within(folder, f.Name) })
		return root == nil || root.Zone != tree.Restore || littered
	}), nil
}

// GateIsDue reports whether a runner that has waited since the gate should meet it again.
func (c *Controller) GateIsDue() bool {
	record, err := c.Ledger.Read()
	if err != nil || c.Observing() {
		return false
	}
	return c.checkIsDue(record) || expired(c.Policy.Reuse, record, c.Baseline.Recorded) != ""
}

func (c *Controller) makeReady(ctx context.Context, o GateOptions) (r *audit.Report, err error) {
	isolated := o.Strategy.Isolates()
	// The caller's last task is over, unless that was meant to have company.
	record, warnings, err := c.closeAbandoned(ctx, func(t *ledger.Task) bool { return isolated && !t.Confined && c.callers(t) })
	if err != nil {
		return nil, err
	}
	if isolated && len(record.Isolated()) > 0 {
		r, err = c.lookInCompany(ctx, record, o)
	} else {
		r, err = c.scrubIfNeeded(ctx, record, o)
	}
	if err != nil {
		return nil, err
	}
	verdict.WarnAnyone(r, warnings...)
	return r, nil
}

// look is an audit of all that the task at the gate could meet.
func (c *Controller) look(ctx context.Context, o GateOptions, company bool) (*audit.Report, error) {
	if err := c.CheckReach(); err != nil {
		return nil, err
	}
	r, err := c.lookAs(ctx, o, company)
	if err == nil && o.Object != nil && !c.Observing() {
		err = o.Object(r.Findings)
	}
	return r, err
}

// lookAs lets a watcher stand in for the walk of the roots that an isolated task leaves alone.
func (c *Controller) lookAs(ctx context.Context, o GateOptions, company bool) (*audit.Report, error) {
	isolated := o.Strategy.Isolates()
	by := func(c *Controller) (*audit.Report, error) {
		return c.differences(ctx, func() (reset.Surveyor, error) { return c.SurveyorFor(o.Confined && isolated, company) }, proof.AuditOptions{})
	}
	if !isolated {
		return by(c)
	}
	if vouched := rootwatch.Vouched(c.Enrolment); vouched != nil {
		host := c.Host
		host.Enrolment = vouched
		return by(&Controller{host})
	}
	r, err := by(c)
	if err == nil && needsNoScrub(r) {
		rootwatch.Start(c.Enrolment)
	}
	return r, err
}

// lookInCompany cannot wipe, so a machine that needs it waits for the other tasks to end.
func (c *Controller) lookInCompany(ctx context.Context, record *ledger.Record, o GateOptions) (*audit.Report, error) {
	company := record.Isolated()
	for _, t := range company {
		if !t.Confined || !o.Confined {
			return nil, fault.New("confine both, or wait for it", "%w: run %s is open, and only tasks that are fresh and confined run side by side", state.ErrBusy, t.Run)
		}
	}
	if crowded(c.Policy, record, len(company)) {
		return nil, ErrCrowded
	}
	r, err := c.look(ctx, o, true)
	if err != nil || needsNoScrub(r) {
		return r, err
	}
	return nil, cmp.Or(c.Ledger.Soiled(), ErrCrowded)
}

// scrubIfNeeded returns an audit if that shows there is nothing to do.
func (c *Controller) scrubIfNeeded(ctx context.Context, record *ledger.Record, o GateOptions) (*audit.Report, error) {
	// Where nothing is ever removed, a second record of the same residue would only count it twice.
	owed := len(record.Tasks) > 0 || record.Unclean && !c.Observing()
	if !owed || o.Object != nil {
		r, err := c.look(ctx, o, false)
		if err != nil {
			return nil, err
		}
		if !owed && (c.Observing() || needsNoScrub(r)) {
			return r, nil
		}
	}
	r, err := c.Scrub(ctx, ScrubOptions{Occasion: o.Occasion, atGate: true})
	if err != nil {
		return nil, err
	}
	for _, t := range record.Tasks {
		verdict.WarnAnyone(r, unended(t))
	}
	return r, nil
}

func unended(t *ledger.Task) string {
	text := "the last task (run " + t.Run + ") had not ended, so it was scrubbed first"
	if t.Phase != ledger.Ended && t.MayBeAlive() && t.Job == "" {
		text += "; to run a command inside an open task, use `scrub exec`"
	}
	return text
}

func needsNoScrub(r *audit.Report) bool {
	return r.Verdict() == audit.Clean || r.Verdict() == audit.Retire && len(r.Findings) == 0
}
