package task

import (
	"cmp"
	"context"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/scrub/scrub/internal/egress"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/sandbox"
	"github.com/scrub/scrub/rules"
	"github.com/scrub/scrub/watch"
)

const approvalTime = 30 * time.Second

// Confined reports whether the options ask for confinement.
func (o RunOptions) Confined() bool {
	return o.Confine || o.ObserveHosts || !reflect.ValueOf(o.Bounds).IsZero()
}

// readBounds lays one task's wishes over the policy's [confine].
func (r *run) readBounds() error {
	table, wish := r.e.Policy.Confine, r.Bounds
	if len(wish.Programs)+len(wish.Ports)+len(wish.Approve) > 0 || wish.Required {
		return fault.New("put them in the policy", "one task can be given only hosts, hidden paths and ceilings")
	}
	if r.Confine = r.Confined() || table.Required; !r.Confine {
		return nil
	}
	for _, path := range wish.Hide {
		r.hidden = append(r.hidden, r.absolute(path))
	}
	if _, err := (rules.Confine{Hosts: wish.Hosts, Hide: r.hidden, Time: wish.Time, CPU: wish.CPU, Memory: wish.Memory, Processes: wish.Processes, Output: wish.Output}).Check(); err != nil {
		return err
	}
	r.limits = table
	r.limits.Time, r.limits.CPU, r.limits.Memory = cmp.Or(wish.Time, table.Time), cmp.Or(wish.CPU, table.CPU), cmp.Or(wish.Memory, table.Memory)
	r.limits.Processes, r.limits.Output = cmp.Or(wish.Processes, table.Processes), cmp.Or(wish.Output, table.Output)
	if len(wish.Hosts) > 0 || r.ObserveHosts {
		r.limits.Ports, r.limits.Hosts = nil, slices.Concat(table.Hosts, wish.Hosts)
	}
	if !table.Required {
		return nil
	}
	if len(wish.Hosts) > 0 {
		r.limits.Hosts, r.limits.Approve = wish.Hosts, nil
	}
	if what := r.loosened(table); what != "" {
		return fault.New("leave that flag out, or change [confine] in the policy", "the policy requires confinement, so a task cannot be given %s", what)
	}
	return nil
}

// loosened names a way in which the task's limits allow more than a table does, or returns "".
func (r *run) loosened(table rules.Confine) string {
	most, own := sandbox.ConfineDefaults(table), sandbox.ConfineDefaults(r.limits)
	if own.Time > most.Time || own.CPU > most.CPU || own.Memory > most.Memory || own.Processes > most.Processes || own.Output > most.Output {
		return "a higher ceiling"
	}
	if r.ObserveHosts {
		return "every host"
	}
	for _, h := range hostsOf(r.limits) {
		listed := slices.ContainsFunc(hostsOf(table), func(listed rules.Host) bool { return listed.Covers(h) })
		if !listed && !slices.Contains(table.Ports, int(h.Port)) {
			return "the host " + h.String()
		}
	}
	return ""
}

func hostsOf(limits rules.Confine) (hosts []rules.Host) {
	for _, text := range limits.Hosts {
		h, _ := rules.ParseHost(text) // Check has read it
		hosts = append(hosts, h)
	}
	return hosts
}

// unusedTable warns of a [confine] that binds nobody. Its output also bounds what is collected.
func (r *run) unusedTable() []string {
	table := r.e.Policy.Confine
	if table.Output = 0; r.Confine || r.joined || reflect.ValueOf(table).IsZero() {
		return nil
	}
	return []string{"the policy has a [confine] table, but this task is not confined; add --confine, or set required = true there"}
}

// openEgress returns nil for a task that has no way out, or the machine's own.
func (r *run) openEgress() *egress.Gate {
	if !r.Confine || len(r.limits.Hosts)+len(r.limits.Approve) == 0 && !r.ObserveHosts {
		return nil
	}
	how := egress.Rules{Hosts: hostsOf(r.limits), Observe: r.ObserveHosts, Heard: func(destination string, refusal error) {
		if refusal != nil {
			r.journal(watch.Event{Op: watch.Refuse, Path: destination, Why: refusal.Error()})
		} else {
			r.journal(watch.Event{Op: watch.Connect, Path: destination})
		}
	}}
	if table := r.e.Policy.Confine; table.Required && len(r.Bounds.Hosts) > 0 && len(table.Ports) == 0 {
		how.PublicOnly = slices.DeleteFunc(slices.Clone(how.Hosts), func(h rules.Host) bool { return slices.Contains(hostsOf(table), h) })
	}
	if len(r.limits.Approve) > 0 {
		how.Approve = r.approve
	}
	return egress.New(how)
}

// approve takes only the word "allow" for an answer.
func (r *run) approve(ctx context.Context, destination string) bool {
	labels := r.receipt.Labels
	answer, err := r.store.Ask(ctx, approvalTime, r.limits.Approve, "SCRUB_HOST="+destination, "SCRUB_RUN="+r.receipt.Run,
		"SCRUB_REPOSITORY="+labels.Repository, "SCRUB_TEAM="+labels.Team, "SCRUB_TRUST="+labels.Trust)
	return err == nil && strings.TrimSpace(string(answer)) == "allow"
}

func (r *run) bounds() sandbox.Bounds {
	b := sandbox.Bounds{User: r.store.User, OutputDir: r.output, Limits: r.limits, MustHide: r.hidden, Unconfined: !r.Confine}
	if r.plan != nil {
		b.View, b.Search, b.Writable, b.Hidden = r.plan.Folder, true, r.plan.Writable(), r.e.HiddenInViews()
		b.Guarded, b.ReadOnly = []string{r.e.PolicyFile}, r.Inputs
		return b
	}
	if !r.Confine {
		return b
	}
	b.ReadOnly, b.Guarded, b.Hidden = r.Inputs, []string{r.e.PolicyFile}, []string{r.e.StateDir()}
	for _, root := range r.e.Roots() {
		if !r.inWipedRoot(root) {
			b.Guarded = append(b.Guarded, root)
		} else if !slices.Contains(r.Inputs, root) {
			b.Writable = append(b.Writable, root)
		}
	}
	return b
}
