package box_test

import (
	"os"
	"strings"
	"testing"

	"github.com/scrub/scrub/internal/box"
	"github.com/scrub/scrub/internal/box/boxtest"
)

func TestABoxSeesNothingOfItsHost(t *testing.T) {
	if !box.Inside() {
		t.Setenv("HOST_ONLY", "1")
	}
	boxtest.Run(t, boxtest.Needs{}, func(m *boxtest.Machine) {
		if os.Getenv("HOST_ONLY") != "" {
			t.Error("the host's environment came in")
		}
		m.Exit(1, "touch /usr/planted", "Read-only")
		if got := m.Task("touch here ~/there /tmp/x; id -un; ls /home"); got != "runner\nrunner\n" {
			t.Errorf("the task saw %q", got)
		}
		m.As(box.User).Exit(1, "touch /etc/planted")
		if got := strings.Count(m.Sh("cat /proc/net/dev"), "eth"); got != 0 {
			t.Errorf("%d network cards", got)
		}
	})
}

func TestRootOfABoxHasOtherUsers(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{Root: true}, func(m *boxtest.Machine) {
		m.As("other").Sh("touch /tmp/theirs")
		m.Exit(0, "stat -c %U /tmp/theirs; mkdir /opt/m; mount -t tmpfs none /opt/m", "other")
	})
}
