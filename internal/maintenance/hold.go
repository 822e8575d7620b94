// Package maintenance makes room between two jobs for the operator's work.
package maintenance

import (
	"context"
	"errors"
	"os"
	"sync"
	"time"

	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/lifecycle"
	"github.com/scrub/scrub/internal/preset"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/proc"
)

// waiter waits for a moment between two jobs.
type waiter struct {
	site        enrolment.Site
	runner      *preset.Runner // nil unless it calls hooks
	lastWorking time.Time
}

// Hold holds the gate, waits for the running job, and opens the enrolment. A runner
// with hooks cannot be told to take no job, so its service is stopped. release undoes
// all that, and belongs after Close.
func Hold(ctx context.Context, o enrolment.Options, tell func(string)) (e *enrolment.Enrolment, release func() error, err error) {
	w := waiter{lastWorking: time.Now()}
	w.site, err = enrolment.Locate(o)
	if err != nil {
		return nil, nil, err
	}
	if !w.site.Store.Has(state.Baseline) {
		return nil, nil, w.site.NotEnrolled()
	}
	w.runner, err = preset.Load(w.site.StateDir())
	if err != nil {
		return nil, nil, err
	}
	if w.runner != nil && w.runner.Served {
		w.runner = nil
	}
	letGo, err := w.site.Store.Hold()
	if err != nil {
		return nil, nil, err
	}
	restart := func() error { return nil }
	undo := func() error {
		letGo()
		return restart()
	}
	tellOnce := sync.OnceFunc(func() { tell("waiting for the running job") })
	between := func() bool {
		running := w.jobIsRunning()
		if running {
			tellOnce()
		}
		return !running
	}
	patient := func() bool {
		tellOnce()
		return true
	}
	if err := w.site.Lock(ctx, enrolment.Wait{Ready: between, Patient: patient}); err != nil {
		return nil, nil, errors.Join(err, undo())
	}
	restart, err = w.stopService(ctx, tell)
	if err == nil {
		o = preset.SparingIdle(o)
		w.site.Options = o
		e, err = enrolment.Load(w.site)
	}
	if err != nil {
		w.site.Store.Unlock()
		return nil, nil, errors.Join(err, undo())
	}
	return e, undo, nil
}

func (w *waiter) jobIsRunning() bool {
	if w.runner == nil {
		return lifecycle.OthersTaskMayBeAlive(w.site)
	}
	// A job outlives its last hook, and one that never reached that stays open for good.
	daemon, working := w.runner.Daemon()
	if working || w.runner.Detaches() && lifecycle.CheckIdle(w.site) != nil {
		w.lastWorking = time.Now()
		return true
	}
	if daemon.PID == 0 {
		return lifecycle.CheckIdle(w.site) != nil
	}
	return time.Since(w.lastWorking) < w.runner.Pause()
}

func (w *waiter) stopService(ctx context.Context, tell func(string)) (restart func() error, err error) {
	restart = func() error { return nil }
	if w.runner == nil || w.runner.Service == "" || !proc.UnderSystemd() || os.Geteuid() != 0 {
		return restart, nil
	}
	service := w.runner.Service
	if active := preset.Systemctl(ctx, "is-active", service) == nil; !active {
		return restart, nil
	}
	tell("stopping " + service + " until this is done")
	restart = func() error {
		if err := preset.Systemctl(context.WithoutCancel(ctx), "start", service); err != nil {
			return fault.New("start it by hand", "the runner is still stopped: %w", err)
		}
		return nil
	}
	return restart, preset.Systemctl(ctx, "stop", service)
}
