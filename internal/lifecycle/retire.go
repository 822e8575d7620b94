package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/verdict"
)

const (
	onRetireTime = time.Minute
	wouldRetire  = "in enforce mode the machine would be retired: "
	afterRetire  = "replace this machine, or lift the retirement with `scrub reinstate`"
)

// Retire takes the machine out of service until Reinstate, says so in the report,
// and runs the policy's on_retire if that has not been done. In observe mode it
// only warns. A machine that is retired already keeps its first reason.
func (l Ledger) Retire(ctx context.Context, why string, r *audit.Report) error {
	if err := l.e.MayChange(); err != nil {
		return err
	}
	t, err := l.read()
	if err != nil {
		return err
	}
	if err := l.retired(l.weighRetirement(t, why, r)); err != nil {
		return err
	}
	return l.announce(ctx, r)
}

// weighRetirement tells the report what a reason to retire, or none, comes to, and
// returns the reason to record.
func (l Ledger) weighRetirement(t *record, why string, r *audit.Report) string {
	switch {
	case t.Retired != nil:
		why = t.Retired.Why
	case why != "" && l.e.Observing():
		verdict.WarnAnyone(r, wouldRetire+why)
		return ""
	}
	if why != "" {
		r.Retired, r.Next = why, afterRetire
	}
	return why
}

// announce runs on_retire once. That is recorded first, since the command may
// well stop the service that scrub runs in.
func (l Ledger) announce(ctx context.Context, r *audit.Report) error {
	reuse := l.e.Policy.Reuse
	if r.Retired == "" || reuse == nil || len(reuse.OnRetire) == 0 {
		return nil
	}
	if t, err := l.read(); err != nil || t.Retired == nil || t.Retired.Notified {
		return err
	}
	if err := l.notified(true); err != nil {
		return err
	}
	failure := l.e.Handover().Call(context.WithoutCancel(ctx), onRetireTime, reuse.OnRetire, []string{"SCRUB_REASON=" + r.Retired}, nil)
	if failure == nil {
		return nil
	}
	verdict.WarnAnyone(r, fmt.Sprintf("on_retire failed, so the machine may still be offered tasks: %v", failure))
	_, ran := errors.AsType[*exec.ExitError](failure)
	return l.notified(ran)
}
