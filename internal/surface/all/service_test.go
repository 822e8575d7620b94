package all

import (
	"testing"

	"github.com/scrub/scrub/internal/box/boxtest"
	"github.com/scrub/scrub/internal/state/aspect"
)

func TestASparedSSHAgentLosesOnlyTheTasksKeys(t *testing.T) {
	for name, start := range map[string]string{"named": "ssh-agent -a /tmp/agent", "default": "ssh-agent"} {
		t.Run(name, func(t *testing.T) {
			bothWays(t, boxtest.Needs{Tools: []string{"ssh-agent", "ssh-add", "ssh-keygen"}}, func(r rig) {
				const add = `. ./agent.sh; ssh-keygen -qt ed25519 -N '' -C $key -f $key; ssh-add $key`
				r.Task(start + " -s >agent.sh; key=services; " + add)
				r.record()
				r.clean()
				r.Task("key=tasks; " + add)
				r.undo("service ssh-agent key SHA256:")
				r.lacks(r.As("runner").Exit(0, ". /workspace/agent.sh; ssh-add -l", "services"), "tasks")

				r.Task(`. ./agent.sh; printf '#!/bin/sh\necho x\n' >ask; chmod +x ask; SSH_ASKPASS=./ask SSH_ASKPASS_REQUIRE=force ssh-add -x`)
				r.dirty("gap ssh-agent", "locked")
			})
		})
	}
}

func TestFlushEmptiesASparedGitCredentialCache(t *testing.T) {
	bothWays(t, boxtest.Needs{Tools: []string{"git"}}, func(r rig) {
		const cache = `cache() { printf 'protocol=https\nhost=%s.invalid\n%b\n' $2 "$3" | git credential-cache $1; }; `
		r.Task(cache + `cache store a 'username=u\npassword=hunter1\n'`)
		r.record()
		r.Task(cache + `cache store b 'username=u\npassword=hunter2\n'; [[ $(cache get b) = *hunter2* ]]`)
		r.lacks(r.undo("in the baseline"), "warning", "hunter")
		r.lacks(r.Task(cache+"cache get a; cache get b"), "hunter")
	})
}

func TestFlushCallsAResolverThatIsPresent(t *testing.T) {
	inBox(t, boxtest.Needs{Root: true}, func(r rig) {
		r.record()
		r.lacks(r.undo(), "warning")
		r.Sh("mkdir /run/nscd; touch /run/nscd/socket")
		r.undo("warning nscd's cache was not flushed")
	})
}

// The names are systemd's; testdata/machine has the daemons themselves.
func TestLingeringAndDumpsGoOnlyIfTheBaselineLooked(t *testing.T) {
	inBox(t, boxtest.Needs{Root: true}, func(r rig) {
		const dump = `dump() { touch /var/lib/systemd/coredump/core.a\\x2eout.$(id -u $1).0123.$2.456.zst; }; `
		const leave = dump + "dump runner 2; dump other 3; touch /var/lib/systemd/linger/runner"
		r.Sh(dump + "mkdir -p /var/lib/systemd/{coredump,linger}; dump runner 1")
		r.record()
		r.Sh(leave)
		r.undo("service lingering of runner", "service core dump")
		r.Sh("cd /var/lib/systemd; test ! -e linger/runner; [[ $(ls coredump | cut -d. -f5 | sort | xargs) = '1 3' ]]")

		r.forget(aspect.Lingering, aspect.CoreDumps)
		r.Sh(leave)
		r.undo("survivor lingering of runner", "survivor core dump")
		r.Sh("cd /var/lib/systemd; test -e linger/runner; [[ $(ls coredump | wc -l) = 3 ]]")
	})
}
