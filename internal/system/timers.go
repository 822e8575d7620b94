package system

import (
	"context"
	"math"
	"path"
	"time"

	"github.com/scrub/scrub/internal/surface/ask"
	"github.com/scrub/scrub/internal/surface/systemd"
)

// timerRuns returns the latest run of each of the system's timers, if that reached past a time.
// Where systemd cannot be asked there are none, and so more counts as a task's.
func timerRuns(ctx context.Context, since time.Time) (runs []span) {
	_ = systemd.WithSystem(ctx, ask.CallTime, func(ctx context.Context, m systemd.Manager) error {
		units, err := m.Units(ctx)
		for _, unit := range units {
			if path.Ext(unit.Name) != ".timer" {
				continue
			}
			if run, ok := latestRun(ctx, m, unit); ok && run.to >= since.UnixNano() {
				runs = append(runs, run)
			}
		}
		return err
	})
	return runs
}

func latestRun(ctx context.Context, m systemd.Manager, timer systemd.Unit) (run span, ok bool) {
	const lag = int64(10 * time.Millisecond) // of the clock for files
	service, err := systemd.Property[string](ctx, m, timer.Path, "Timer", "Unit")
	if err != nil {
		return run, false
	}
	at := func(sort, name string) int64 {
		microseconds, _ := systemd.UnitProperty[uint64](ctx, m, service, sort, name) // 0 is never
		return int64(microseconds) * int64(time.Microsecond)
	}
	began := at("Unit", "InactiveExitTimestamp")
	if began == 0 {
		return run, false
	}
	run = span{began - lag, max(at("Unit", "InactiveEnterTimestamp"), at("Service", "ExecMainExitTimestamp"))}
	if run.to < began {
		run.to = math.MaxInt64
		state, _ := systemd.UnitProperty[string](ctx, m, service, "Unit", "ActiveState")
		if state != "activating" && time.Since(time.Unix(0, began)) > longestRun { // the timer has started a daemon
			return run, false
		}
	}
	transient, err := systemd.Property[bool](ctx, m, timer.Path, "Unit", "Transient") // as `systemd-run` makes them
	return run, err == nil && !transient
}

const longestRun = time.Hour
