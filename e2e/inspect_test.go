package e2e_test

import (
	"path/filepath"
	"testing"

	"github.com/scrub/scrub/internal/box/boxtest"
)

func TestTheInspectClient(t *testing.T) {
	t.Parallel()
	source, _ := filepath.Abs("../integrations/inspect")
	needs := boxtest.Needs{Scrub: true, Root: true, Tools: []string{"python3", "curl"}, Lend: map[string]string{"/inspect": source}}
	boxtest.Run(t, needs, func(m *boxtest.Machine) {
		m.Sh("mkdir -p /srv/answers; echo 42 > /srv/answers/expected; " + enrolRunner)
		m.Exit(0, "cd /inspect/tests; SCRUB_BOXTEST=1 PYTHONPATH=../src python3 -B -W error -m unittest test_client", "\nOK\n")
		m.Sh("scrub audit")
	})
}
