// Package lifecycle takes a machine from task to task: the gate before each, the close and
// the scrub after it, and retirement. It is the same for every strategy.
package lifecycle

import (
	"context"
	"errors"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/ledger"
	"github.com/scrub/scrub/internal/outfile"
	"github.com/scrub/scrub/internal/report"
	"github.com/scrub/scrub/internal/strategy"
	"github.com/scrub/scrub/internal/strategy/inplace"
	"github.com/scrub/scrub/internal/strategy/overlay"
	"github.com/scrub/scrub/internal/verdict"
	"github.com/scrub/scrub/rules"
)

// Controller does that for one enrolment. It remembers what a full disk has had no room
// for, so one command uses one Controller.
type Controller struct{ strategy.Host }

// Of returns an enrolment's controller.
func Of(e *enrolment.Enrolment) *Controller { return &Controller{strategy.HostOf(e)} }

// strategies has each by the name that the task record gives it.
var strategies = map[string]func(strategy.Host) strategy.Strategy{
	ledger.InPlace: inplace.New,
	ledger.Overlay: overlay.New,
}

// Choose returns the strategy for a new task. The policy may ask for a view where the caller does not.
func (c *Controller) Choose(fresh bool) strategy.Strategy {
	if wantsView(c.Policy, fresh) {
		return overlay.New(c.Host)
	}
	return c.InPlace()
}

func wantsView(policy *rules.Policy, asked bool) bool { return asked || policy.Task.Fresh }

// InPlace returns the strategy for a task that can have no other, whatever the policy asks for.
func (c *Controller) InPlace() strategy.Strategy { return inplace.New(c.Host) }

// Reopen returns the space of an open task, or the machine's for none.
func (c *Controller) Reopen(t *ledger.Task) (strategy.Space, error) {
	if t == nil {
		return c.InPlace().Reopen(nil), nil
	}
	if known := strategies[t.Strategy]; known != nil {
		return known(c.Host).Reopen(t), nil
	}
	return nil, fault.New("use the newer scrub that opened it", "run %s has the strategy %q, which this scrub lacks", t.Run, t.Strategy)
}

func (c *Controller) tidy(ctx context.Context) (err error) {
	for _, known := range strategies {
		err = errors.Join(err, known(c.Host).Tidy(ctx))
	}
	return err
}

func (c *Controller) writeMetrics(r *audit.Report) {
	if path := c.Policy.Metrics.Textfile; path != "" {
		if err := outfile.WriteMetrics(outfile.TasksAt(c.Site), c.User.Expand(path), report.Metrics(c.Log.ForMetrics(r))); err != nil {
			verdict.Warn(r, "the metrics were not written: "+err.Error())
		}
	}
}
