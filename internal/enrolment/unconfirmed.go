package enrolment

import (
	"os"
	"slices"
	"strings"

	"github.com/scrub/scrub/rules"
)

// initsReasons are the words with which the `init` of earlier releases acknowledged, by itself,
// that tasks can write anywhere. A stored policy has no other sign of who wrote an entry.
var initsReasons = []string{
	"the task user has sudo rights, so a task can write anywhere",
	"tasks run as root, so they can write outside the roots; `init --whole-system` covers that",
	"a container daemon's socket: through it a task can become root and write anywhere",
}

// Unconfirmed returns those entries of the policy, unless a person has given the same gap a reason
// of their own, or scrub could not close it.
func (s Setup) Unconfirmed() []rules.Keep {
	if os.Geteuid() != 0 || s.Policy.WholeSystem {
		return nil
	}
	byInit := func(k rules.Keep) bool { return k.Gap != "" && slices.Contains(initsReasons, k.Why) }
	return slices.DeleteFunc(slices.Clone(s.Policy.Keep), func(k rules.Keep) bool {
		confirmed := slices.ContainsFunc(s.Policy.Keep, func(other rules.Keep) bool { return other.Gap == k.Gap && !byInit(other) })
		otherDaemons := strings.HasPrefix(k.Gap, "/") && k.Gap != s.DaemonSocket()
		return !byInit(k) || confirmed || otherDaemons
	})
}

// DaemonSocket returns the real path of the policy's container daemon, or "".
func (s Setup) DaemonSocket() string {
	if s.Policy.Containers.Socket == "" {
		return ""
	}
	return Resolved(s.User.Expand(strings.TrimPrefix(s.Policy.Containers.Socket, "unix://")))
}
