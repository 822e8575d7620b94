package e2e_test

import (
	"path/filepath"
	"regexp"
	"testing"

	"github.com/scrub/scrub/internal/box/boxtest"
)

// poolKubectl runs what is exec'd in the box itself, and notes what is deleted.
const poolKubectl = `#!/bin/sh
[ "$1" = exec ] || { echo "kubectl $*"; exit; }
shift 5
cd /workspace && exec env -i PATH=/opt/scrub/bin:/usr/bin "$@"`

func poolNeeds(t *testing.T, tools ...string) boxtest.Needs {
	t.Helper()
	packaging, err := filepath.Abs("../packaging")
	if err != nil {
		t.Fatal(err)
	}
	return boxtest.Needs{Scrub: true, Root: true, Tools: tools, Lend: map[string]string{"/packaging": packaging}}
}

func TestPoolRecipe(t *testing.T) {
	t.Parallel()
	boxtest.Run(t, poolNeeds(t, "mount"), func(m *boxtest.Machine) {
		m.Sh("mkdir -p /opt/scrub/bin /etc/scrub /opt/harness; cp /usr/local/bin/scrub /opt/scrub/bin; cp /packaging/container/policy.toml /etc/scrub/root.toml\n" +
			"cat >/opt/harness/kubectl" + runnerInput(poolKubectl) + "chmod +x /opt/harness/kubectl")
		const sealed = "/opt/scrub/bin /etc/scrub /var/lib/scrub/root/baseline"
		built := m.Sh(`/opt/harness/kubectl exec pod -c sandbox -- sh -c "$(sed -n 's/^RUN //p' /packaging/container/Containerfile)"`)
		digest := regexp.MustCompile(`[0-9a-f]{64}`).FindString(built)

		// A container of that image has a boot of its own, and pool.yaml's mounts.
		script := "for dir in " + sealed + "; do grep -q \"mountPath: $dir, readOnly\" /packaging/container/pool.yaml; mount --bind -o ro $dir $dir; done\n" +
			"PATH=/opt/harness:$PATH; export DIGEST=" + digest + " TEAM=blue; task=/packaging/container/task.sh\n" + `
			kubectl exec pod -c sandbox -- scrub baseline boot
			$task pod sh -c 'echo x >left; echo x >/etc/left; touch /etc/scrub/x /opt/scrub/bin/x /var/lib/scrub/root/baseline/x; exit 7' || echo "first: $?"
			$task pod sh -c 'ls left /etc/left || echo saw nothing'
			TEAM=red $task pod echo intruded || echo "third: $?"`
		output := m.Sh("unshare --mount --pid --fork --mount-proc bash -e" + runnerInput(script))
		runnerSays(m, output, "Recorded this boot", "Read-only", "Read-only", "Read-only", "Verdict: clean", "first: 7", "saw nothing",
			"Verdict: clean", "Verdict: retire", "kubectl delete pod pod", "third: 125")
		runnerOmits(m, output, "intruded", "Verdict: dirty", "Verdict: unproven")
	})
}

func TestPoolBootUnitIsValid(t *testing.T) {
	t.Parallel()
	boxtest.Run(t, poolNeeds(t, "systemd-analyze"), func(m *boxtest.Machine) {
		if output := m.Sh("systemd-analyze verify --man=no /packaging/systemd/scrub-boot@.service"); output != "" {
			t.Fatal(output)
		}
	})
}
