package overlay

import (
	"context"
	"errors"
	"fmt"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/layer"
	"github.com/scrub/scrub/internal/scope"
	"github.com/scrub/scrub/internal/strategy"
	"github.com/scrub/scrub/internal/sys/namespace"
	"github.com/scrub/scrub/internal/verdict"
	"github.com/scrub/scrub/internal/warm"
)

// Warm copies only into a view that is mounted already, by a scrub that cannot enter its namespace.
func (v *view) Warm(ctx context.Context, c *warm.Copy, inside int) error {
	if inside == 0 || namespace.AmongMountsOf(inside, func() error { return nil }) == nil {
		return v.plan.AddWarm(&c.Overlay, inside)
	}
	return c.Fill(ctx, fmt.Sprintf("/proc/%d/root", inside))
}

// checkWarmCaches fails only if the task may still be at work.
func (v *view) checkWarmCaches(ctx context.Context, c *warm.Copy, run string, r *audit.Report) error {
	if mountable := v.lost == nil && !v.plan.IsRead(); c.Checked() || !mountable {
		return nil
	}
	answer, err := v.send(ctx, request{CheckWarm: run})
	if errors.Is(err, layer.ErrMounted) {
		return err
	}
	r.Findings = append(r.Findings, answer.Read.Findings...)
	if err != nil {
		verdict.Warn(r, strategy.UncheckedCaches(err))
	}
	return nil
}

// withdrawWarm takes what was copied into the view out of its upper folders.
func (v *view) withdrawWarm(ctx context.Context, c *warm.Copy, keep bool) {
	c.Withdraw(ctx, warm.Place{Path: v.plan.InUpper, May: scope.Owned(v.plan.Folder)}, keep)
}
