package e2e_test

import (
	"testing"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/box/boxtest"
)

func TestAJobCannotSetTheNextJobsLimits(t *testing.T) {
	runnerBox(t, func(m *boxtest.Machine) {
		const lower, show = "one prlimit -p $(pgrep -ou runner -x java) --nofile=177:", "echo limit=$(ulimit -Sn)"
		output := jenkinsEnrol(m).Sh("cd /srv/agent; ulimit -Sn 555; " + jenkinsAgent + runnerInput(
			"one"+jenkinsStart, lower, "one "+show, "one"+jenkinsEnd, "one "+show,
			"one"+jenkinsStart, lower, // aborted before its cleanup, so the next step starts with the limit
			"two "+show+";"+jenkinsStart+"; "+show, "two"+jenkinsEnd))
		runnerSays(m, output, "limit=177", "nofile limit was", "limit=555", "limit=177", "limit=555")
		runnerOmits(m, output, "has been stopped") // the heartbeat is, on purpose
	})
}

func TestAnIdleRunnerIsWoken(t *testing.T) {
	runnerBox(t, func(m *boxtest.Machine) {
		jenkinsEnrol(m).Sh("cd /srv/agent; " + jenkinsAgent + " 0<> <(:) >/dev/null 2>&1 & until grep -qx java /proc/$!/comm; do sleep .01; done")
		m.Sh("scrub --verify")
		m.Task("P=$(pgrep -ox java); kill -STOP $P; until grep -q stopped /proc/$P/status; do sleep .01; done")
		m.Exit(0, "scrub --verify", "settings of java", "it has been stopped")
		m.Exit(0, "grep State /proc/$(pgrep -ox java)/status", "sleeping")
	})
}

func TestGVisorsRefusalsAreNoFailures(t *testing.T) {
	t.Parallel()
	asBoxRoot(t, func(m *boxtest.Machine) {
		m.Sh(enrolRunner)
		for errno, calls := range map[unix.Errno][]uint32{
			unix.EINVAL: {unix.SYS_STATX},
			unix.EACCES: {unix.SYS_KEYCTL, unix.SYS_ADD_KEY, unix.SYS_REQUEST_KEY},
		} {
			m.Task("touch left")
			if out, err := withCallDenied(m, calls, errno, "scrub --verify && test ! -e /workspace/left"); err != nil {
				t.Fatalf("with %v: %v\n%s", errno, err, out)
			}
		}
	})
}
