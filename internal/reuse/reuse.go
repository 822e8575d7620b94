// Package reuse decides whether a machine may take another task, and whether
// its last one is still running. Its reasons may reach another team's log, so
// they never quote a label.
package reuse

import (
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/source/surface"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/rules"
)

// Breach returns why a task with these labels must not begin, or "".
func Breach(limits *rules.Reuse, t *state.Task, next state.Labels, recorded time.Time) string {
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
	if limits.MaxTasks > 0 && t.Count >= limits.MaxTasks {
		return fmt.Sprintf("it has served as many tasks as max_tasks allows (%d)", limits.MaxTasks)
	}
	return Expired(limits, t, recorded)
}

// Expired returns why the machine or its baseline is too old, or "".
func Expired(limits *rules.Reuse, t *state.Task, recorded time.Time) string {
	over := func(limit rules.Duration, since time.Time) bool {
		return limit > 0 && time.Since(since) > time.Duration(limit)
	}
	switch {
	case limits == nil:
	case over(limits.MaxBaselineAge, recorded):
		return fmt.Sprintf("its baseline is older than max_baseline_age (%s); rebuild the image", limits.MaxBaselineAge)
	case over(limits.MaxLifetime, InService(t, recorded)):
		return fmt.Sprintf("it has been in service for longer than max_lifetime (%s)", limits.MaxLifetime)
	}
	return ""
}

// InService returns when the machine's lifetime began. Until a task fixes
// that, it is the enrolment or the boot, whichever came later: a copy of an
// old image is a new machine.
func InService(t *state.Task, recorded time.Time) time.Time {
	if !t.Since.IsZero() {
		return t.Since
	}
	const tick = time.Second / 100 // USER_HZ
	var uptime unix.Timespec
	first, err := surface.Identify(1)
	if err != nil || unix.ClockGettime(unix.CLOCK_BOOTTIME, &uptime) != nil {
		return recorded
	}
	if boot := time.Now().Add(time.Duration(first.Start)*tick - time.Duration(uptime.Nano())); boot.After(recorded) {
		return boot
	}
	return recorded
}

// Held reports whether an open task's holder is alive.
func Held(open *state.OpenTask) bool { return open != nil && alive(open, open.Holder) }

// Watched reports whether an open task's watcher is alive.
func Watched(open *state.OpenTask) bool { return open != nil && alive(open, open.Watcher) }

func alive(open *state.OpenTask, p state.Holder) bool {
	return p.PID != 0 && open.Boot == surface.Boot() && surface.Process(p).Alive()
}
