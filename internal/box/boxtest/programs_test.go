package boxtest_test

import (
	"testing"

	"github.com/scrub/scrub/internal/box/boxtest"
)

func TestDetachReturnsOnceItsProgramRuns(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{}, func(m *boxtest.Machine) {
		m.Sh("detach sleep 600; grep -qsa '^sleep.600' /proc/[0-9]*/cmdline; not detach misspelt")
	})
}

func TestAScriptCanAwaitTheHelpers(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{}, func(m *boxtest.Machine) {
		m.Sh(`mkfifo /tmp/up; (exec -a scrub-tidy bash -c 'echo >/tmp/up; sleep 1; : >/tmp/done') &
			read -r </tmp/up; await-helpers; test -e /tmp/done`)
	})
}
