package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/ledger"
	"github.com/scrub/scrub/internal/verdict"
)

const (
	onRetireTime = time.Minute
	wouldRetire  = "in enforce mode the machine would be retired: "
	afterRetire  = "replace this machine, or lift the retirement with `scrub reinstate`"
)

// retire takes the machine out of service until Reinstate, says so in the report,
// and runs the policy's on_retire if that has not been done. In observe mode it
// only warns. A machine that is retired already keeps its first reason.
func (c *Controller) retire(ctx context.Context, why string, r *audit.Report) error {
	if err := c.MayChange(); err != nil {
		return err
	}
	t, err := c.Ledger.Read()
	if err != nil {
		return err
	}
	if err := c.Ledger.Retire(c.weighRetirement(t, why, r)); err != nil {
		return err
	}
	return c.announce(ctx, r)
}

// weighRetirement tells the report what a reason to retire, or none, comes to, and
// returns the reason to record.
func (c *Controller) weighRetirement(t *ledger.Record, why string, r *audit.Report) string {
	switch {
	case t.Retired != nil:
		why = t.Retired.Why
	case why != "" && c.Observing():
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
func (c *Controller) announce(ctx context.Context, r *audit.Report) error {
	reuse := c.Policy.Reuse
	if r.Retired == "" || reuse == nil || len(reuse.OnRetire) == 0 {
		return nil
	}
	if t, err := c.Ledger.Read(); err != nil || t.Retired == nil || t.Retired.Notified {
		return err
	}
	if err := c.Ledger.Notified(true); err != nil {
		return err
	}
	failure := c.Handover().Call(context.WithoutCancel(ctx), onRetireTime, reuse.OnRetire, []string{"SCRUB_REASON=" + r.Retired}, nil)
	if failure == nil {
		return nil
	}
	verdict.WarnAnyone(r, fmt.Sprintf("on_retire failed, so the machine may still be offered tasks: %v", failure))
	_, ran := errors.AsType[*exec.ExitError](failure)
	return c.Ledger.Notified(ran)
}
