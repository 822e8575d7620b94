package strategy

import (
	"context"
	"errors"
	"fmt"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/reset"
	"github.com/scrub/scrub/internal/source"
	"github.com/scrub/scrub/internal/warm"
)

// CheckWarmCaches takes out of a task's warm folders what the caches' lockfiles do not cover, in a
// process that sees them as the task did. After an error the copy is not saved, so either way
// nothing that it has found remains.
func CheckWarmCaches(ctx context.Context, v reset.Surveyor, c *warm.Copy) (findings []audit.Finding, err error) {
	if c.Checked() {
		return nil, nil
	}
	if !c.Shows() {
		return nil, errors.New("they are no longer where the task was given them")
	}
	pruned, left, err := v.PruneWarm(ctx, c.Caches())
	for _, f := range pruned {
		f.Error = ""
		findings = append(findings, source.Settle(f, nil))
	}
	switch {
	case err != nil:
		return findings, err
	case len(left.Gaps) > 0:
		return findings, fmt.Errorf("%s: %s", left.Gaps[0].Name, left.Gaps[0].Why)
	case len(left.Findings) > 0:
		return findings, errors.New("not all that fails the check could be removed")
	}
	return findings, c.Vouch()
}

// UncheckedCaches is the warning for an error of CheckWarmCaches.
func UncheckedCaches(err error) string {
	return "the caches in the warm folders were not checked: " + err.Error()
}
