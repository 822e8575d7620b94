package scrub

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/reuse"
	"github.com/scrub/scrub/internal/state"
)

const (
	onRetireTime = time.Minute
	afterRetire  = "replace this machine, or lift the retirement with `scrub reinstate`"
)

// Retire takes the machine out of service until Reinstate, says so in the
// report, and runs the policy's on_retire if that has not been done. In observe
// mode it only warns. A machine that is retired already keeps its first reason.
func (m *Machine) Retire(ctx context.Context, why string, r *audit.Report) error {
	t, err := state.ReadTask(m.StateDir())
	if err != nil {
		return err
	}
	if m.markRetired(t, why, r) {
		if err := state.WriteTask(m.StateDir(), t); err != nil {
			return err
		}
	}
	warnings, err := m.announce(ctx, t)
	r.Warnings = append(r.Warnings, warnings...)
	return err
}

// Reinstate lifts a retirement, or replaces a damaged task record, and reports
// whether there was either. Labels, task count and lifetime start afresh, and
// the next task waits for a whole proof.
func (m *Machine) Reinstate() (bool, error) {
	t, err := state.ReadTask(m.StateDir())
	switch {
	case errors.Is(err, state.ErrNewerRecord):
		return false, err
	case err != nil:
		t = &state.Task{}
	case t.Retired == nil:
		return false, nil
	}
	t.Retired, t.Count, t.Since, t.Unclean = nil, 0, time.Now().UTC(), true
	return true, state.WriteTask(m.StateDir(), t)
}

// retirement returns why the machine is retired, or "".
func (m *Machine) retirement() string {
	if t, err := state.ReadTask(m.StateDir()); err == nil && t.Retired != nil {
		return t.Retired.Why
	}
	return ""
}

// judge applies the reuse policy to a finished scrub, and reports whether it
// changed t. A task that was let in is not failed for the time that it took:
// the next gate sees to that.
func (m *Machine) judge(t *state.Task, r *audit.Report) bool {
	// A leaked variable is the caller's, and another machine would have it too.
	stuck := func(f audit.Finding) bool { return f.Remains() && f.Surface != audit.Variable }
	why := ""
	switch {
	case m.policy.Reuse != nil && !m.observing() && slices.ContainsFunc(r.Findings, stuck):
		why = "it holds residue that scrub cannot remove"
	case t.Open == nil || !t.Open.Finishing:
		why = reuse.Expired(m.policy.Reuse, t, m.Recorded())
	}
	return m.markRetired(t, why, r)
}

func (m *Machine) markRetired(t *state.Task, why string, r *audit.Report) (changed bool) {
	switch {
	case why == "" || t.Retired != nil:
	case m.observing():
		r.Warnings = append(r.Warnings, "in enforce mode the machine would be retired: "+why)
	default:
		t.Retired, changed = &state.Retirement{Why: why, At: time.Now().UTC()}, true
	}
	if t.Retired != nil {
		r.Retired, r.Next = t.Retired.Why, afterRetire
	}
	return changed
}

// announce runs on_retire once. That is recorded first, since the command may
// well stop the service that scrub runs in.
func (m *Machine) announce(ctx context.Context, t *state.Task) (warnings []string, err error) {
	if t.Retired == nil || t.Retired.Notified || m.policy.Reuse == nil || len(m.policy.Reuse.OnRetire) == 0 {
		return nil, nil
	}
	t.Retired.Notified = true
	if err := state.WriteTask(m.StateDir(), t); err != nil {
		return nil, err
	}
	failure := m.call(context.WithoutCancel(ctx), onRetireTime, m.policy.Reuse.OnRetire, []string{"SCRUB_REASON=" + t.Retired.Why}, nil)
	if failure == nil {
		return nil, nil
	}
	if _, ran := errors.AsType[*exec.ExitError](failure); !ran {
		t.Retired.Notified = false
		err = state.WriteTask(m.StateDir(), t)
	}
	return []string{fmt.Sprintf("on_retire failed, so the machine may still be offered tasks: %v", failure)}, err
}
