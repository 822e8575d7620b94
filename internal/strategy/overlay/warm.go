package overlay

import (
	"context"
	"fmt"

	"github.com/scrub/scrub/internal/scope"
	"github.com/scrub/scrub/internal/sys/namespace"
	"github.com/scrub/scrub/internal/warm"
)

// Warm copies only into a view that is mounted already, by a scrub that cannot enter its namespace.
func (v *view) Warm(ctx context.Context, c *warm.Copy, inside int) error {
	if inside == 0 || namespace.AmongMountsOf(inside, func() error { return nil }) == nil {
		return v.plan.AddWarm(&c.Overlay, inside)
	}
	return c.Fill(ctx, fmt.Sprintf("/proc/%d/root", inside))
}

// withdrawWarm takes what was copied into the view out of its upper folders.
func (v *view) withdrawWarm(ctx context.Context, c *warm.Copy, keep bool) {
	c.Withdraw(ctx, warm.Place{Path: v.plan.InUpper, May: scope.Owned(v.plan.Folder)}, keep)
}
