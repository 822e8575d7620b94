//go:build upgrade

package e2e_test

import (
	"testing"

	"github.com/scrub/scrub/internal/box/boxtest"
)

const (
	releaseWithoutViews = "bdea3d2"

	// upgradeFreshWork changes what is kept and what is not.
	upgradeFreshWork = `cd /workspace; echo open >> ~/logs/all; mkdir ~/logs/new; echo made > ~/logs/new/f; rm ~/logs/stale
		echo x > left; echo evil >> a/f; rm -r b; echo x > /tmp/left`
)

// enrolForViews leaves a machine with a kept folder and the receipt of one fresh
// task. It returns the workspace as recorded.
func enrolForViews(m *boxtest.Machine) boxtest.Snapshot {
	m.T.Helper()
	m.Task(cleanCheckout + "; mkdir ~/logs; touch ~/logs/stale")
	lifeEnrol(m, "[[keep]]\npath = '~/logs/**'\nwhy = 'logs'")
	m.Sh(freshly("--team first", "echo ended >> ~/logs/all"))
	return m.Files("/workspace")
}

// stillInTheView checks that the machine has nothing of upgradeFreshWork yet.
func stillInTheView(m *boxtest.Machine) {
	m.T.Helper()
	m.Task(`test "$(cat ~/logs/all)" = ended -a -e ~/logs/stale -a ! -e ~/logs/new -a ! -e left`)
}

// closedWhole checks that of run 2, which did upgradeFreshWork, only the kept data
// and the record are left, and that the receipts of both binaries form one chain.
func closedWhole(m *boxtest.Machine, workspace boxtest.Snapshot, log string) {
	m.T.Helper()
	if got := m.Task("cat ~/logs/all ~/logs/new/f; test ! -e ~/logs/stale -a ! -e /tmp/left"); got != log+"made\n" {
		m.T.Errorf("the kept files hold %q", got)
	}
	m.Same("the workspace", workspace, m.Files("/workspace"))
	m.Exit(0, "scrub log --all 2", "team open", "/workspace/left")
	m.Sh(freshly("--team last", "test ! -e left -a -e ~/logs/new/f"))
	m.Exit(0, "scrub audit", "Verdict: clean")
	m.Exit(0, "scrub log", "first", "open", "last")
	m.Sh("scrub log --check")
	m.Sh("sed -i s/first/forged/ " + lifeRuns + "/000001/receipt.json")
	m.Exit(1, "scrub log --check")
}

func TestUpgradeContinuesAndEndsAnOpenFreshTask(t *testing.T) {
	withEachRelease(t, func(m *boxtest.Machine, upgrade func()) {
		workspace := enrolForViews(m)
		// This process holds the task, so each script that it starts may use it.
		m.Sh("scrub begin --fresh --team open --holder $PPID; scrub exec -- bash -e" + runnerInput(upgradeFreshWork))
		upgrade()
		m.Exit(0, "scrub exec -- bash -e"+runnerInput(`cd /workspace; test -e left -a -e /tmp/left -a ! -e b
			echo continued >> ~/logs/all; cat a/f`), "one\nevil\n")
		stillInTheView(m)
		m.Exit(0, "scrub end", "Verdict: clean")
		closedWhole(m, workspace, "ended\nopen\ncontinued\n")
	}, releaseWithoutViews)
}

func TestUpgradeClosesAFreshTaskWhoseRunWasKilled(t *testing.T) {
	for name, next := range map[string]string{"by a scrub": "scrub --verify", "by the next gate": freshly("", "test -e ~/logs/new/f")} {
		t.Run(name, func(t *testing.T) {
			withEachRelease(t, func(m *boxtest.Machine, upgrade func()) {
				workspace := enrolForViews(m)
				m.Sh(lifeFunctions + freshly("--team open", upgradeFreshWork+"; exec sleep 600") + ` > /dev/null 2>&1 &
					await 'pgrep -u runner -x sleep'; kill -KILL $!; wait $! || test $? = 137; await 'not pgrep -u runner -x sleep'`)
				stillInTheView(m)
				upgrade()
				m.Sh(next)
				closedWhole(m, workspace, "ended\nopen\n")
			}, releaseWithoutViews)
		})
	}
}
