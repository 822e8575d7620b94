package inplace

import (
	"context"
	"slices"
	"sync"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/scope"
	"github.com/scrub/scrub/internal/verdict"
	"github.com/scrub/scrub/internal/warm"
)

func (m *machine) Warm(ctx context.Context, c *warm.Copy, _ int) error {
	if c.Mount() == nil {
		return nil
	}
	err := c.Fill(ctx, "/")
	if err != nil {
		m.withdrawWarm(ctx, c, false)
	}
	return err
}

// closeWarm comes before the wipe looks at mounts or files, so that the folders are no residue.
func (m *machine) closeWarm(ctx context.Context, run string, r *audit.Report) {
	c := warm.Resume(m.Enrolment, run)
	if c == nil {
		return
	}
	if m.shipsFrom(c.Paths()) {
		if err := m.Duties.ShipLogs(ctx, run, r, nil); err != nil {
			verdict.Warn(r, "logs in the warm folders were not shipped: "+err.Error())
		}
	}
	m.withdrawWarm(ctx, c, m.Saves(run))
}

func (m *machine) shipsFrom(folders []string) bool {
	if len(m.Policy.Ship) == 0 {
		return false
	}
	now, _ := m.Scope() // without the mounts, a glob has fewer names
	toShip := pattern.Compile(now.ToShip()...)
	return slices.ContainsFunc(folders, func(folder string) bool { return toShip.At(folder).Covered() || toShip.At(folder).Open() })
}

func (m *machine) withdrawWarm(ctx context.Context, c *warm.Copy, keep bool) {
	unmounted := sync.OnceValues(m.Scope) // only then does it see what lies there
	may := func(path string) error {
		now, err := unmounted()
		if err != nil {
			return err
		}
		return now.Permit(scope.Wipe)(path)
	}
	c.Withdraw(ctx, warm.Place{Path: func(folder string) string { return folder }, May: may}, keep)
}
