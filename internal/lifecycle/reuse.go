package lifecycle

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/ledger"
	"github.com/scrub/scrub/rules"
)

// mismatch returns why a task with these labels must not begin, or "". The
// reason may reach another team's log, so it never quotes a label.
func mismatch(limits *rules.Reuse, t *ledger.Record, next audit.Labels) string {
	if limits == nil {
		return ""
	}
	for _, label := range []struct{ key, noun, was, now string }{
		{"repository", "repository", t.Bound.Repository, next.Repository},
		{"team", "team", t.Bound.Team, next.Team},
		{"trust", "trust level", t.Bound.Trust, next.Trust},
	} {
		if t.Count > 0 && label.was != label.now && slices.Contains(limits.Same, label.key) {
			return "a task came for another " + label.noun + " than the one this machine has served"
		}
	}
	return ""
}

// wornOut returns why the machine must take no task at all, or "".
func wornOut(limits *rules.Reuse, t *ledger.Record, recorded time.Time) string {
	if limits != nil && limits.MaxTasks > 0 && t.Count >= limits.MaxTasks {
		return fmt.Sprintf("it has served as many tasks as max_tasks allows (%d)", limits.MaxTasks)
	}
	return expired(limits, t, recorded)
}

// expired returns why the machine or its baseline is too old, or "".
func expired(limits *rules.Reuse, t *ledger.Record, recorded time.Time) string {
	over := func(limit rules.Duration, since time.Time) bool {
		return limit > 0 && time.Since(since) > time.Duration(limit)
	}
	switch {
	case limits == nil:
	case over(limits.MaxBaselineAge, recorded):
		return fmt.Sprintf("its baseline is older than max_baseline_age (%s); rebuild the image", limits.MaxBaselineAge)
	case over(limits.MaxLifetime, t.InService(recorded)):
		return fmt.Sprintf("it has been in service for longer than max_lifetime (%s)", limits.MaxLifetime)
	}
	return ""
}

const (
	defaultCheckEvery = time.Hour
	checkTime         = 3 * time.Minute // within a hook's deadline
)

func (c *Controller) checkIsDue(t *ledger.Record) bool {
	limits, age := c.Policy.Reuse, time.Since(t.Checked)
	if limits == nil || len(limits.Check) == 0 || t.Retired != nil {
		return false
	}
	return age < 0 || age >= cmp.Or(time.Duration(limits.CheckEvery), defaultCheckEvery)
}

// runCheck runs the policy's check, and returns why that retires the machine, or "".
func (c *Controller) runCheck(ctx context.Context) (why string, err error) {
	failure := c.Handover().Call(ctx, checkTime, c.Policy.Reuse.Check, nil, nil)
	if err := ctx.Err(); err != nil {
		return "", err
	}
	if failure != nil {
		why = "the policy's check failed (" + strings.ReplaceAll(failure.Error(), "\n", "; ") + "); rebuild the image"
	}
	if failure == nil || c.Observing() {
		err = c.Ledger.Checked()
	}
	return why, err
}
