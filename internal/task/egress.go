package task

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/egress"
	"github.com/scrub/scrub/internal/endpoint"
	"github.com/scrub/scrub/internal/runlog"
	"github.com/scrub/scrub/watch"
)

const approvalTime = 30 * time.Second

// openEgress returns nil for a task that has no way out, or the machine's own.
func (r *command) openEgress() *egress.Gate {
	if !r.Confine || len(r.limits.Hosts)+len(r.limits.Approve) == 0 && !r.ObserveHosts {
		return nil
	}
	how := egress.Rules{Hosts: hostsOf(r.limits), Observe: r.ObserveHosts, Heard: r.newHearer()}
	if table := r.e.Policy.Confine; table.Required && len(r.Bounds.Hosts) > 0 && len(table.Ports) == 0 {
		how.PublicOnly = slices.DeleteFunc(slices.Clone(how.Hosts), func(h endpoint.Host) bool { return slices.Contains(hostsOf(table), h) })
	}
	if len(r.limits.Approve) > 0 {
		how.Approve = r.approve
	}
	return egress.New(how)
}

// approve takes only the word "allow" for an answer.
func (r *command) approve(ctx context.Context, destination string) bool {
	labels := r.receipt.Labels
	answer, err := r.store.Ask(ctx, approvalTime, r.limits.Approve, "SCRUB_HOST="+destination, "SCRUB_RUN="+r.receipt.Run,
		"SCRUB_REPOSITORY="+labels.Repository, "SCRUB_TEAM="+labels.Team, "SCRUB_TRUST="+labels.Trust)
	return err == nil && strings.TrimSpace(string(answer)) == "allow"
}

// mostEarly bounds the destinations of one command that are recorded before its totals.
const mostEarly = 50

// newHearer journals every attempt. It also records the first on each destination at once,
// since this process may not live to total them.
func (r *command) newHearer() func(destination string, refusal error) {
	var mu sync.Mutex
	recorded := map[audit.Connection]bool{}
	return func(destination string, refusal error) {
		event := watch.Event{Op: watch.Connect, Path: destination}
		first := audit.Connection{Destination: destination, Allowed: 1, Unlisted: true}
		if refusal != nil {
			event.Op, event.Why = watch.Refuse, refusal.Error()
			first.Allowed, first.Refused, first.Why = 0, 1, refusal.Error()
		}
		r.task.supervisor.Record(event)
		mu.Lock()
		defer mu.Unlock()
		if !recorded[first] && len(recorded) < mostEarly {
			recorded[first] = true
			r.record(runlog.Event{Reached: &first})
		}
	}
}
