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

// openEgress returns nil for a task that has the machine's network.
func (r *command) openEgress() *egress.Gate {
	if !r.Confine || len(r.limits.Ports) > 0 {
		return nil
	}
	how := egress.Rules{Hosts: hostsOf(r.limits), Observe: r.ObserveHosts, Upstream: egress.ProxyFromEnvironment(), Heard: r.newHearer()}
	if table := r.e.Policy.Confine; table.Required && len(r.Bounds.Hosts) > 0 && len(table.Ports) == 0 {
		how.PublicOnly = slices.DeleteFunc(slices.Clone(how.Hosts), func(h endpoint.Host) bool { return slices.Contains(hostsOf(table), h) })
	}
	if len(r.limits.Approve) > 0 {
		how.Approve = r.approve
	}
	return egress.New(how)
}

// closeEgress notes what the gate has seen, and what it could not.
func (r *command) closeEgress(gate *egress.Gate) {
	r.seen.Connections = gate.Close()
	if why := gate.Blind(); why != "" {
		r.seen.Unobserved = append(r.seen.Unobserved, "connections that it tried without the proxy, all of which fail: "+why)
		if len(gate.Env()) > 0 {
			r.seen.notes = append(r.seen.notes, "confine: only clients that use the proxy could reach the allowed hosts, since "+why)
		}
	}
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
func (r *command) newHearer() func(audit.Connection) {
	var mu sync.Mutex
	recorded := map[audit.Connection]bool{}
	return func(first audit.Connection) {
		event := watch.Event{Op: watch.Connect, Path: first.Destination, Why: first.Why}
		if first.Refused > 0 {
			event.Op = watch.Refuse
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
