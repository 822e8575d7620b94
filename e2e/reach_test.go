package e2e_test

import (
	"testing"

	"github.com/scrub/scrub/internal/box/boxtest"
)

const (
	addResultsKeep  = `cp ` + runnerPolicy + ` /root/first; printf '[[keep]]\npath = "~/results/**"\nwhy = "results"\n' >> ` + runnerPolicy
	dropResultsKeep = "cat /root/first > " + runnerPolicy
)

// acceptAndDropAKeep checks that a keep which only an accept has recorded cannot be
// dropped unnoticed. before and after are a task's work on either side of the accept.
func acceptAndDropAKeep(m *boxtest.Machine, before, after string) {
	m.T.Helper()
	m.Sh(addResultsKeep)
	m.Task("touch ~/note; " + before)
	m.Sh("scrub baseline accept --yes /home/runner/note; scrub baseline check")
	m.Task(after)
	m.Sh("scrub --verify; " + dropResultsKeep)
	m.Exit(2, "scrub --verify", "/home/runner/results", "is no longer kept")
	m.Sh("test -s /home/runner/results/a; scrub baseline update --yes; scrub --verify; test -s /home/runner/results/a")
}

func TestAKeepThatAcceptRecordedCannotBeDroppedUnnoticed(t *testing.T) {
	t.Parallel()
	const write = "mkdir -p ~/results; echo 1 > ~/results/a"
	for name, c := range map[string]struct{ recorded, before, after string }{
		"written before":            {":", write, ":"},
		"written after":             {":", ":", write},
		"in a folder that it holds": {"mkdir ~/results; touch ~/results/old", ":", write},
	} {
		t.Run(name, func(t *testing.T) {
			boxtest.Run(t, boxtest.Needs{Scrub: true, Root: true}, func(m *boxtest.Machine) {
				m.Task(c.recorded)
				m.Sh(enrolRunner)
				acceptAndDropAKeep(m, c.before, c.after)
			})
		})
	}
}

func TestAKeepThatABootRecordedCannotBeDroppedUnnoticed(t *testing.T) {
	boxtest.Run(t, rebootNeeds, func(m *boxtest.Machine) {
		m.Sh(enrolRunner + "; " + addResultsKeep)
		rebooted(m, "scrub baseline boot; task 'mkdir ~/results; echo 1 > ~/results/a'; "+dropResultsKeep+`
			exits 2 scrub --verify; test -s /home/runner/results/a`, "is no longer kept")
	})
}

func TestTheUsualLimitOnOpenFilesIsNoResidueAndReachesTheTask(t *testing.T) {
	t.Parallel()
	const check = ` -- bash -ec 'echo limit=$(ulimit -Sn)'`
	for name, c := range map[string]struct{ user, command, want string }{
		"scrub itself": {"runner", "exec scrub audit", "Verdict: clean"},
		"an ancestor":  {"runner", "exec scrub run -- bash -ec 'scrub audit; echo limit=$(ulimit -Sn)'", "limit=1024"},
		"in place":     {"root", "exec scrub run" + check, "limit=1024"},
		"fresh":        {"root", "exec scrub run --fresh" + check, "limit=1024"},
		"confined":     {"root", "exec scrub run --confine" + check, "limit=1024"},
		"exec":         {"root", "scrub begin --fresh --holder $$; scrub exec" + check + "; scrub end", "limit=1024"},
	} {
		t.Run(name, func(t *testing.T) {
			boxtest.Run(t, boxtest.Needs{Scrub: true, Root: true}, func(m *boxtest.Machine) {
				if c.user != "root" {
					m = m.As(c.user)
				}
				m.Exit(0, "cd /workspace; test $(ulimit -Hn) -gt 1025; ulimit -Sn 1024; "+enrolRunner+"; "+c.command, c.want)
			})
		})
	}
}
