package strategy

import (
	"context"
	"fmt"
	"strings"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/source"
	"github.com/scrub/scrub/internal/surface"
	"github.com/scrub/scrub/internal/system"
)

// SettleSystem comes last before a task opens in place. All that has happened to the system until
// then is the admin's.
func (h Host) SettleSystem(ctx context.Context) error {
	if h.Policy.WholeSystem {
		v, err := h.AtGate().Surveyor()
		if err != nil {
			return err
		}
		if _, err := h.Follow(ctx, v.Sources, "changes to the system between tasks"); err != nil {
			return fmt.Errorf("the baseline cannot follow the system: %w", err)
		}
	}
	return system.Renew(ctx, h.Enrolment)
}

// Follow is that of the sources, with a line in the log that says what the changes were.
func (h Host) Follow(ctx context.Context, sources *source.Set, what string) (paths []string, err error) {
	paths, err = sources.Follow(ctx)
	if err == nil && len(paths) > 0 {
		_ = h.Log.Changed(audit.FollowCommand, what+": "+strings.Join(surface.Abridged(paths), ", ")) // the next receipt has the new digest all the same
	}
	return paths, err
}
