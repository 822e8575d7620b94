package task

import (
	"context"
	"errors"
	"os"
	"slices"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/lifecycle"
	"github.com/scrub/scrub/internal/snapshot"
	"github.com/scrub/scrub/internal/strategy"
	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/internal/verdict"
	"github.com/scrub/scrub/rules"
)

// BeginOptions say what kind of task to open.
type BeginOptions struct {
	Watch    bool
	Fresh    bool       // its commands get a view, in which Exec runs them
	Confine  bool       // with a view: each of them is confined, so that it may have company
	Disk     rules.Size // that it may write, which implies Fresh
	From     string     // a snapshot to start from, which implies it too
	Hook     bool       // a CI runner starts its commands, so it can have no view
	Executor bool       // a CI runner hands its commands to Exec, and its report goes to the job
}

// Begin passes the gate, and durably opens a task if it may begin. For the job that
// is open already it touches nothing.
func Begin(ctx context.Context, e *enrolment.Enrolment, ticket lifecycle.Ticket, o BeginOptions) (*audit.Report, error) {
	c := lifecycle.Of(e)
	o.Fresh = o.Fresh || o.Disk > 0 || o.From != ""
	s := c.Choose(o.Fresh)
	if o.Hook {
		s = c.InPlace()
	}
	if o.Confine && !s.Isolates() {
		return nil, fault.New("add --fresh, or confine single commands with `scrub exec --confine`", "only a fresh task can be confined as a whole")
	}
	confined := s.Isolates() && (o.Confine || e.Policy.Confine.Required)
	if err := checkSnapshots(e, ticket, o.From, ""); err != nil {
		return nil, err
	}
	if r, err := c.Resume(ticket); r != nil || err != nil {
		return r, err
	}
	gate, passed, err := c.Gate(ctx, lifecycle.GateOptions{Strategy: s, Confined: confined, Ticket: &ticket})
	if err != nil || !passed {
		return gate, err
	}
	from, err := snapshot.Find(e, o.From, ticket.Labels())
	if err != nil {
		return nil, err
	}
	t, err := open(ctx, c, s, strategy.Spec{Try: true, Accounts: confined, Disk: int64(o.Disk), From: from, MaySave: true}, confined)
	if err != nil {
		return nil, err
	}
	t.entry.Tentative = s.Isolates() && !o.Fresh && !confined
	receipt := c.Log.NewReceipt(audit.BeginCommand)
	receipt.Confined = confined
	if err := t.admit(ctx, ticket, receipt); err != nil {
		return nil, errors.Join(err, t.space.Abandon(ctx))
	}
	gate.Run, gate.Warm = receipt.Run, t.warm
	t.warnIfStale(gate)
	if s.Isolates() {
		if err := detachIsolated(e, c.Ledger, gate.Run); err != nil {
			_, unclosed := t.close(ctx, 0)
			return nil, errors.Join(err, unclosed)
		}
		if !o.Executor {
			verdict.WarnAnyone(gate, "run "+gate.Run+" is fresh: only `scrub exec` enters its view, and `scrub end` drops it")
		}
		verdict.WarnAnyone(gate, s.Shortfalls()...)
		return gate, nil
	}
	if e.Policy.Task.Fresh {
		verdict.WarnAnyone(gate, "the policy asks for fresh tasks, but a hook cannot give a job a view, so this one is wiped in place; `scrub serve` can")
	}
	if e.Policy.Confine.Required && !o.Executor {
		verdict.WarnAnyone(gate, "the policy requires confinement, which binds only what `scrub exec` or `scrub run` starts")
	}
	verdict.WarnAnyone(gate, detach(e, c.Ledger, gate.Run, o.Watch || e.Policy.Task.Watch)...)
	return gate, nil
}

// Caller returns the process that asked for this one, looking past wrappers
// such as sudo, which end when it does. It returns 0 if there is none to hold a
// task: the caller is outside the container, or is init, which never ends.
func Caller() int {
	wrappers := []string{"sudo", "doas", "su", "runuser", "timeout", "flock", "time"}
	for _, p := range proc.Lineage(os.Getppid()) {
		if p.PID != 1 && !slices.Contains(wrappers, p.Name) {
			return p.PID
		}
	}
	return 0
}
