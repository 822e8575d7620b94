package e2e_test

import (
	"path/filepath"
	"testing"

	"github.com/scrub/scrub/internal/box/boxtest"
)

func TestTheAgentSandboxExample(t *testing.T) {
	t.Parallel()
	example, err := filepath.Abs("../examples/agent-sandbox")
	if err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"the_next_task_sees_nothing", "a_pod_that_is_not_clean_is_given_up", "a_pod_that_is_unknown_or_gone_is_not_reused"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			needs := poolNeeds(t, "mount", "python3", "pgrep")
			needs.Lend["/example"] = example
			boxtest.Run(t, needs, func(m *boxtest.Machine) {
				m.Sh("mkdir -p /mnt/volume")
				digest := buildPoolImage(m)
				pod := poolMounts + "mount -t tmpfs none /mnt/volume; cd /example\n" +
					"DIGEST=" + digest + " SCRUB_BOXTEST=1 exec python3 -B -m unittest test_scrub_reset.Recycling.test_" + name
				m.Exit(0, "unshare --mount --pid --fork --mount-proc bash -e"+runnerInput(pod), "\nOK\n")
			})
		})
	}
}
