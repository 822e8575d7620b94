package lifecycle

import (
	"cmp"
	"context"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/proof"
	"github.com/scrub/scrub/internal/redact"
	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/internal/verdict"
)

const maxLabel = 1024

// Ticket describes a task that is about to start.
type Ticket struct {
	Repository, Team, Trust string
	Job                     string       // the CI runner's name for it, if any
	Holder                  int          // the task is alive while this process is; 0 for none
	More                    audit.Labels // further labels; the three above win
}

// Labels returns the ticket's, fit for a record.
func (t Ticket) Labels() audit.Labels {
	all := map[string]string{}
	for key, value := range t.given() {
		all[redact.Label(key)] = redact.Label(value)
	}
	return audit.Labels{}.With(all)
}

func (t Ticket) given() map[string]string {
	return t.More.With(audit.Labels{Repository: t.Repository, Team: t.Team, Trust: t.Trust}.All()).All()
}

func (t Ticket) check() error {
	const mostLabels = 64
	longest := len(t.Job)
	for key, value := range t.given() {
		longest = max(longest, len(key), len(value))
	}
	if longest > maxLabel {
		return fault.New("use a shorter one", "a label is longer than %d bytes", maxLabel)
	}
	if len(t.given()) > mostLabels {
		return fault.New("use fewer", "there are more than %d labels", mostLabels)
	}
	return nil
}

// GateOptions adjust a gate.
type GateOptions struct {
	Fresh    bool // the task will have a view of its own
	Confined bool // and each of its commands will be confined
	// Object, if given, hears what an audit finds before anything is wiped.
	Object func([]audit.Finding) error

	occasion Occasion
}

// Resume answers a gate for the job that is open already, and touches nothing. It
// returns nil for any other. Some runners start a new shell for each stage, so a
// holder that has gone is replaced.
func (l Ledger) Resume(ticket Ticket) (*audit.Report, error) {
	t, err := l.read()
	if err != nil || t.Open == nil || t.Retired != nil {
		return nil, err
	}
	sameJob := ticket.Job != "" && t.Open.Job == ticket.Job && t.Open.Boot == proc.Boot() && t.Bound == ticket.Labels()
	if !sameJob || t.Open.Finishing || t.Open.Ended {
		return nil, nil
	}
	r := l.e.NewReport(audit.BeginCommand)
	if !r.Observe {
		r.Checks = []audit.Check{{Name: audit.BaselineCheck, Result: audit.CheckPassed, Detail: "when this job began"}}
	}
	if t.Open.held() {
		return r, nil
	}
	return r, l.heldBy(ticket.Holder)
}

// Gate makes the machine fit for a task, and reports whether it may begin: if the
// verdict is clean, or in observe mode whatever it is. Every after-job hook can be
// skipped by a crash, so this is what keeps a task safe.
// The report may name another team's
// files, so print it as counts.
func (l Ledger) Gate(ctx context.Context, ticket Ticket, o GateOptions) (r *audit.Report, passed bool, err error) {
	if err := ticket.check(); err != nil {
		return nil, false, err
	}
	return l.gate(ctx, o, func(t *record) string { return mismatch(l.e.Policy.Reuse, t, ticket.Labels()) })
}

// GateRunner is Gate for a runner. The ticket is nil if it has no job yet, and Admit
// does the rest.
func (l Ledger) GateRunner(ctx context.Context, ticket *Ticket, fresh bool) (r *audit.Report, passed bool, err error) {
	return l.gate(ctx, GateOptions{Fresh: fresh, occasion: WhileServing}, func(t *record) string {
		if ticket == nil {
			return ""
		}
		return mismatch(l.e.Policy.Reuse, t, ticket.Labels())
	})
}

// Admit opens a task for the job that a gated and prepared runner has taken, or else
// retires the machine and says why. It starts no process: the next scrub runs on_retire.
func (l Ledger) Admit(ticket Ticket, receipt *audit.Receipt, duties Duties) (refusal string, err error) {
	t, err := l.read()
	if err != nil {
		return "", err
	}
	why := mismatch(l.e.Policy.Reuse, t, ticket.Labels())
	switch {
	case why != "" && l.e.Observing():
		receipt.Notes = append(receipt.Notes, wouldRetire+why)
	case why != "":
		return why, l.retired(why)
	}
	return "", l.open(ticket, receipt, duties)
}

// GateIsDue reports whether a runner that has waited since the gate should meet it again.
func (l Ledger) GateIsDue() bool {
	t, err := l.read()
	return err == nil && !l.e.Observing() && (l.checkIsDue(t) || expired(l.e.Policy.Reuse, t, l.e.Baseline.Recorded) != "")
}

func (l Ledger) gate(ctx context.Context, o GateOptions, refusal func(*record) string) (r *audit.Report, passed bool, err error) {
	if err := l.e.MayChange(); err != nil {
		return nil, false, err
	}
	look := l.scrubIfNeeded
	if o.Fresh {
		look = l.lookBeforeView
	}
	if r, err = look(ctx, o); err != nil {
		return nil, false, err
	}
	r.Command = audit.BeginCommand
	l.evict(ctx, l.e.Store.Reserve(), r)
	t, err := l.read()
	if err != nil {
		return nil, false, err
	}
	why := cmp.Or(refusal(t), wornOut(l.e.Policy.Reuse, t, l.e.Baseline.Recorded))
	if why == "" && l.checkIsDue(t) && (r.Verdict() == audit.Clean || l.e.Observing()) {
		if why, err = l.runCheck(ctx); err != nil {
			return nil, false, err
		}
	}
	if err := l.Retire(ctx, why, r); err != nil {
		return nil, false, err
	}
	l.writeMetrics(r)
	return r, r.Verdict() == audit.Clean || l.e.Observing() && r.Retired == "", nil
}

// scrubIfNeeded returns an audit if that shows there is nothing to do.
func (l Ledger) scrubIfNeeded(ctx context.Context, o GateOptions) (*audit.Report, error) {
	object := o.Object
	t, err := l.read()
	if err != nil {
		return nil, err
	}
	// Where nothing is ever removed, a second record of the same residue would only count it twice.
	owed := t.Open != nil || len(t.Views) > 0 || t.Unclean && !l.e.Observing()
	if !owed || object != nil {
		r, err := l.Audit(ctx, proof.AuditOptions{})
		if err != nil {
			return nil, err
		}
		if object != nil && !l.e.Observing() {
			if err := object(r.Findings); err != nil {
				return nil, err
			}
		}
		if !owed && (l.e.Observing() || needsNoScrub(r)) {
			return r, nil
		}
	}
	r, err := l.Scrub(ctx, ScrubOptions{Occasion: o.occasion})
	for _, open := range append(t.Views, t.Open) {
		if err == nil && open != nil {
			verdict.WarnAnyone(r, unended(open))
		}
	}
	return r, err
}

func unended(open *openTask) string {
	text := "the last task (run " + open.Run + ") had not ended, so it was scrubbed first"
	if !open.Ended && open.mayBeAlive() && open.Job == "" {
		text += "; to run a command inside an open task, use `scrub exec`"
	}
	return text
}

func needsNoScrub(r *audit.Report) bool {
	return r.Verdict() == audit.Clean || r.Verdict() == audit.Retire && len(r.Findings) == 0
}
