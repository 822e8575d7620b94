package e2e_test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/scrub/scrub/internal/box"
	"github.com/scrub/scrub/internal/box/boxtest"
)

// demoPlay runs the demo among things that a scrub of the caller would destroy.
func demoPlay(m *boxtest.Machine, caller string, leaks int, wanted ...string) {
	m.T.Helper()
	m.Task("echo mine > ~/.bash_history; echo mine > /tmp/mine; : > /dev/mqueue/mine; sleep 600 > /dev/null 2>&1 & echo $! > pid")
	const state = `ls -A /tmp /var/tmp /var/lib /etc /dev/mqueue /root /home/runner; stat -c '%n %z' /home/runner /home/runner/.??*
		cat /proc/$(< /workspace/pid)/comm`
	before := m.Sh(state)
	output := m.As(caller).Exit(0, "scrub demo", append(wanted, "Ada Example", "password=ghp_...", "Verdict: clean", "Nothing leaked")...)
	if got := strings.Count(output, " nothing\n"); got < leaks || regexp.MustCompile(`ghp_\w`).MatchString(output) {
		m.T.Errorf("want %d leaks gone, and no token:\n%s", leaks, output)
	}
	if after := m.Sh(state); after != before {
		m.T.Errorf("the caller's machine was\n%s\nand is\n%s", before, after)
	}
}

func TestDemoInNamespaces(t *testing.T) {
	t.Parallel()
	for name, caller := range map[string]string{"root": "", "user": box.User} {
		t.Run(name, func(t *testing.T) {
			boxtest.Run(t, boxtest.Needs{Scrub: true, Root: true, Tools: []string{"git"}}, func(m *boxtest.Machine) {
				// A user may mount a /proc only where a whole one is in sight.
				m.Sh("mkdir /opt/proc; mount -t proc proc /opt/proc")
				demoPlay(m, caller, 6, "throwaway machine", "still runs")
			})
		})
	}
}

func TestDemoInAFolderWhereNamespacesAreDenied(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{Scrub: true, Root: true, Tools: []string{"git"}}, func(m *boxtest.Machine) {
		// The box's /proc/sys is covered, so the kernel refuses a user a new /proc, as in a container.
		demoPlay(m, box.User, 5, "temp folder", "Left out: processes")
	})
}
