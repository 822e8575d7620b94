package task

import (
	"maps"
	"os/exec"
	"slices"
	"strings"

	"github.com/scrub/scrub/internal/broker"
	"github.com/scrub/scrub/internal/egress"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/needle"
	"github.com/scrub/scrub/internal/sandbox"
)

// readBrokers puts a dummy in the place of each secret that has a [[broker]] entry.
func (r *command) readBrokers() error {
	r.dummies = map[string]string{}
	for _, entry := range r.e.Policy.Broker {
		if r.tokens[entry.Secret] != "" {
			r.dummies[entry.Secret] = broker.Dummy()
		} else if slices.Contains(r.Env, entry.Secret) {
			return fault.New("pass it with --secret", "%s has a [[broker]] entry, and --env would give the task the key itself", entry.Secret)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(r.dummies)) {
		if err := broker.CheckKey(name, r.tokens[name]); err != nil {
			return err
		}
		r.env = slices.DeleteFunc(r.env, func(entry string) bool { return strings.HasPrefix(entry, name+"=") })
		r.env = append(r.env, name+"="+r.dummies[name])
	}
	given := []byte(strings.Join(slices.Concat(r.env, r.Command), "\x00"))
	for _, name := range slices.Sorted(maps.Keys(r.dummies)) {
		if needle.New().With(map[string]string{name: r.tokens[name]}).In(given) {
			return fault.New("have the task read $"+name+", which is a dummy", "%s has a [[broker]] entry, but its value is also in another variable or in an argument", name)
		}
	}
	return nil
}

// openBrokers gives the command the address of each. The caller calls end even after an error.
func (r *command) openBrokers(cmd *exec.Cmd, b *sandbox.Bounds) (end func(), err error) {
	var all []*broker.Broker
	end = func() {
		for _, one := range all {
			r.seen.Brokered = append(r.seen.Brokered, one.Close())
		}
	}
	for i, entry := range r.e.Policy.Broker {
		if r.dummies[entry.Secret] == "" {
			continue
		}
		one, err := broker.New(entry, r.tokens[entry.Secret], r.dummies[entry.Secret], egress.ProxyForRequests())
		if err != nil {
			return end, err
		}
		all = append(all, one)
		if !r.Confine && !r.e.Trusted() {
			r.seen.Unobserved = append(r.seen.Unobserved, "whether it read the key in "+entry.Secret+" from scrub's process: it was not confined, and "+r.e.Distrust())
		}
		address, err := b.Offer(broker.FirstPort+i, one.Serve)
		if err != nil {
			return end, fault.New("see that the loopback interface is up", "cannot start the broker for %s: %w", entry.Secret, err)
		}
		cmd.Env = one.Announce(cmd.Env, address)
	}
	return end, nil
}
