package lifecycle

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"slices"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/ledger"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/rules"
)

// Isolated tasks stand on the baseline. While one is open, nothing may change the baseline
// or wipe the machine. Those that are also confined may run side by side.

// defaultParallel is more than the cores, since agents mostly wait for their models.
var defaultParallel = max(8, 2*runtime.NumCPU())

// ErrCrowded means that an isolated, confined task must wait for others to end.
var ErrCrowded = fault.New("wait for one to end, or raise parallel under [task]", "other fresh tasks leave no room for this one")

// Sociable reports whether a task that asks for this much may run beside others.
func Sociable(policy *rules.Policy, fresh, confined bool) bool {
	return wantsView(policy, fresh) && (confined || policy.Confine.Required)
}

func crowded(policy *rules.Policy, record *ledger.Record, company int) bool {
	return company >= cmp.Or(policy.Task.Parallel, defaultParallel) || company > 0 && record.Unclean
}

// MustQueue reports whether a gate would now give ErrCrowded. It needs no lock.
func MustQueue(s enrolment.Setup) bool {
	record, err := ledger.ReadAt(s.StateDir())
	if err != nil {
		return false
	}
	company := slices.DeleteFunc(record.Isolated(), func(t *ledger.Task) bool { return !t.Confined || !t.Standing(s.Store) })
	return crowded(s.Policy, record, len(company))
}

// callers reports whether a task is for this process to close.
func (c *Controller) callers(t *ledger.Task) bool { return t.CheckCaller() == nil && !t.InUse(c.Store) }

func (c *Controller) howToEnd(t *ledger.Task) string {
	if c.Log.Receipt(t).Command != audit.BeginCommand {
		return fmt.Sprintf("wait for it, or stop the scrub that runs it, process %d", t.Holder.PID)
	}
	return fmt.Sprintf("wait for it, or end it with `scrub end --run %s` from the process that began it", t.Run)
}

// closeIsolated closes every one of these tasks, for a wipe, or refuses. It returns their reports.
func (c *Controller) closeIsolated(ctx context.Context, tasks []*ledger.Task) (reports []*audit.Report, err error) {
	held := slices.DeleteFunc(slices.Clone(tasks), func(t *ledger.Task) bool { return !t.Held() })
	for _, t := range tasks {
		if !c.callers(t) || t.Held() && len(held) > 1 { // a harness that holds several must say which
			return nil, fault.New(c.howToEnd(t), "%w: a fresh task is open (run %s), so nothing was touched", state.ErrBusy, t.Run)
		}
	}
	for _, t := range tasks {
		r, err := c.Close(ctx, t.Run, ScrubOptions{Read: time.Now()}) // the wipe's own proof follows
		if err != nil {
			return nil, err
		}
		reports = append(reports, r)
	}
	return reports, c.tidy(ctx)
}

// closeAbandoned closes the isolated tasks that have died, and those that are over by
// another sign. It returns the record without them.
func (c *Controller) closeAbandoned(ctx context.Context, over func(*ledger.Task) bool) (_ *ledger.Record, warnings []string, err error) {
	record, err := c.Ledger.Read()
	if err != nil {
		return nil, nil, err
	}
	for _, t := range record.Isolated() {
		if t.Standing(c.Store) && !over(t) {
			continue
		}
		r, err := c.Close(ctx, t.Run, ScrubOptions{})
		if err != nil {
			return nil, nil, err
		}
		warnings = append(warnings, unended(t))
		if slices.ContainsFunc(r.Checks, func(c audit.Check) bool { return c.Name == audit.HandoverCheck }) {
			warnings = append(warnings, "not all that run "+t.Run+" was to keep could be saved; `scrub log "+t.Run+"` says where it is")
		}
	}
	if err := c.tidy(ctx); err != nil {
		return nil, nil, err
	}
	record, err = c.Ledger.Read()
	return record, warnings, err
}

// MakeWay is for whatever changes the baseline, or the machine without a scrub. It closes the
// isolated tasks that have died, and refuses while one stands, or while a task is alive whose
// holder is not asking. It returns the task that is open in place, if any.
func (c *Controller) MakeWay(ctx context.Context) (*ledger.Task, error) {
	if err := c.MayChange(); err != nil {
		return nil, err
	}
	record, _, err := c.closeAbandoned(ctx, func(*ledger.Task) bool { return false })
	if err != nil {
		return nil, err
	}
	if standing := record.Isolated(); len(standing) > 0 {
		run := standing[0].Run
		return nil, fault.New("wait for it, or end it with `scrub end --run "+run+"`", "a fresh task stands on the baseline (run %s), so nothing was changed", run)
	}
	return record.InPlace(), record.CheckCaller()
}
