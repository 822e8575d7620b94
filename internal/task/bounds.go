package task

import (
	"cmp"
	"reflect"
	"slices"

	"github.com/scrub/scrub/internal/endpoint"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/sandbox"
	"github.com/scrub/scrub/rules"
)

// Confined reports whether the options ask for confinement.
func (o RunOptions) Confined() bool {
	return o.Confine || o.As != "" || o.ObserveHosts || !reflect.ValueOf(o.Bounds).IsZero()
}

// readBounds lays one task's wishes over the policy's [confine].
func (r *command) readBounds() error {
	table, wish := r.e.Policy.Confine, r.Bounds
	if len(wish.Programs)+len(wish.Ports)+len(wish.Approve) > 0 || wish.Required {
		return fault.New("put them in the policy", "one task can be given only hosts, hidden paths and ceilings")
	}
	r.Confine = r.Confined() || table.Required
	if !r.Confine {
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
func (r *command) loosened(table rules.Confine) string {
	most, own := sandbox.ConfineDefaults(table), sandbox.ConfineDefaults(r.limits)
	longer := own.Time > most.Time || own.CPU > most.CPU
	larger := own.Memory > most.Memory || own.Processes > most.Processes || own.Output > most.Output
	if longer || larger {
		return "a higher ceiling"
	}
	if r.ObserveHosts {
		return "every host"
	}
	for _, h := range hostsOf(r.limits) {
		listed := slices.ContainsFunc(hostsOf(table), func(listed endpoint.Host) bool { return listed.Covers(h) })
		if !listed && !slices.Contains(table.Ports, int(h.Port)) {
			return "the host " + h.String()
		}
	}
	return ""
}

func hostsOf(limits rules.Confine) (hosts []endpoint.Host) {
	for _, text := range limits.Hosts {
		h, _ := endpoint.Parse(text) // Check has read it
		hosts = append(hosts, h)
	}
	return hosts
}

// unusedTable warns of a [confine] that binds nobody. Its output also bounds what is collected.
func (r *command) unusedTable() []string {
	table := r.e.Policy.Confine
	table.Output = 0
	if r.Confine || reflect.ValueOf(table).IsZero() {
		return nil
	}
	return []string{"the policy has a [confine] table, but this task is not confined; add --confine, or set required = true there"}
}
