package inplace

import (
	"context"
	"sync"

	"github.com/scrub/scrub/internal/scope"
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

// withdrawWarm comes before the wipe looks at mounts or files, so that the folders are no residue.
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
