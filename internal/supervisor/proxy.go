package supervisor

import (
	"context"
	"slices"

	"github.com/scrub/scrub/internal/dockerproxy"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/layer"
	"github.com/scrub/scrub/internal/surface/container"
)

// DaemonTask returns a view's use of its container daemon.
func DaemonTask(e *enrolment.Enrolment, plan *layer.Plan) dockerproxy.Task {
	return dockerproxy.Task{
		Daemon: plan.Daemon, ID: plan.Name(), Root: plan.Pinned(), Notes: plan.DaemonNotes(),
		Kept: func(name string) bool { return slices.ContainsFunc(e.Policy.Keep, container.KeepsOneOf(name)) },
		Stock: func() dockerproxy.Stock {
			if stock := stockOf(e, plan.Name()); stock != nil {
				return stock
			}
			return nil
		},
	}
}

// withDaemon returns the plan of a task's space if that has a container daemon, or else nil.
func withDaemon(e *enrolment.Enrolment, space string) (*layer.Plan, error) {
	if space == "" {
		return nil, nil
	}
	plan, err := layer.Load(e.Store.ViewPath(space))
	if err != nil || plan.Daemon == "" {
		return nil, err
	}
	return plan, nil
}

// Proxy answers at the task's own socket to its container daemon, if its space has one.
func (s *Supervisor) Proxy(ctx context.Context, space string) error {
	plan, err := withDaemon(s.e, space)
	if plan == nil {
		return err
	}
	listener, err := plan.Pin(s.e.User)
	if err != nil {
		return layer.Refusal(fault.New("start the container daemon, or take [containers] out of the policy", "%w", err))
	}
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	ended := make(chan error, 1)
	go func() { ended <- DaemonTask(s.e, plan).Serve(ctx, listener) }()
	s.onStop("the task's socket to its container daemon has failed: ", func() error {
		cancel()
		return <-ended
	})
	return nil
}
