package overlay

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/dockerproxy"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/images"
	"github.com/scrub/scrub/internal/source"
	"github.com/scrub/scrub/internal/supervisor"
	"github.com/scrub/scrub/internal/surface/container"
	"github.com/scrub/scrub/internal/verdict"
)

const daemonTime = 10 * time.Minute

// takeImages copies what a task that is to save has pulled, before that is removed.
func (v *view) takeImages(ctx context.Context, run string, r *audit.Report) {
	stock := images.Resume(v.Enrolment, run)
	if stock == nil || v.plan.Daemon == "" || !v.Saves(run) {
		return
	}
	pulled, err := supervisor.DaemonTask(v.Enrolment, v.plan).Pulled()
	if err == nil {
		err = stock.Take(ctx, func(ctx context.Context) (container.Client, error) { return container.Connect(ctx, v.plan.Daemon) }, pulled)
	}
	if err != nil {
		verdict.Warn(r, images.NotSaved(err))
	}
}

// leaveDaemon undoes what the task did through its own socket. Until that has worked the task
// stays open, since its view has the only notes of what is the task's.
func (v *view) leaveDaemon(ctx context.Context, r *audit.Report) error {
	_, err := os.Lstat(v.plan.DaemonNotes())
	if hadSocket := err == nil && v.plan.Daemon != ""; !hadSocket || v.plan.IsRead() || v.Policy.Containers.Socket == "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, daemonTime)
	defer cancel()
	undone, left, err := supervisor.DaemonTask(v.Enrolment, v.plan).Close(ctx)
	if err != nil {
		return fault.New("start the daemon, and run `scrub --verify`; if it is gone for good, take [containers] out of the policy",
			"cannot remove what the task has made at %s: %w", v.plan.Daemon, err)
	}
	for _, object := range left {
		if !errors.Is(object.Err, dockerproxy.ErrInUse) {
			return fault.New("undo that by hand, and run `scrub --verify`", "the task's %s cannot be undone: %w", object.Name, object.Err)
		}
		r.Survivors = append(r.Survivors, audit.Survivor{Name: object.Name, Why: "the task made it, and the admin has taken it into use"})
		verdict.Warn(r, "the task's "+object.Name+" stays, since "+object.Err.Error())
	}
	for _, object := range undone {
		r.Findings = append(r.Findings, source.UndoneAtDaemon(object.Name, object.Restored))
	}
	return nil
}
