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

// poolMounts are what a kubelet gives each container of a pod.
const poolMounts = `mount -t tmpfs none /dev/shm; touch /dev/shm/log /dev/termination-log
mount --bind /dev/shm/log /dev/termination-log; mount -t tmpfs none /dev/shm
`

// poolSeal runs the command of pool.yaml's init container, and mounts its volume as the sandbox has it.
const poolSeal = `mount -t tmpfs none /sealed
sh -c "$(sed -n '/initContainers:/,/ containers:/s/.*command: .sh, -c, "\(.*\)".$/\1/p' /packaging/container/pool.yaml)"
sed -n 's/.*subPath: \(.*\), mountPath: \(.*\), readOnly: true}$/\1 \2/p' /packaging/container/pool.yaml |
	while read -r part dir; do mount --bind -o ro /sealed/$part $dir; done
umount /sealed
`

// poolStart runs pool.yaml's command, up to where it would sleep.
const poolStart = `kubectl exec pod -c sandbox -- sh -c "$(sed -n 's/.*command: .sh, -c, "\(.*\) && exec sleep infinity".$/\1/p' /packaging/container/pool.yaml)"`

// buildPoolImage does to the box what the Containerfile does, and returns the digest.
func buildPoolImage(m *boxtest.Machine) string {
	m.Sh("mkdir -p /opt/scrub/bin /etc/scrub /opt/harness; cp /usr/local/bin/scrub /opt/scrub/bin; cp /packaging/container/policy.toml /etc/scrub/root.toml\n" +
		"cat >/opt/harness/kubectl" + runnerInput(poolKubectl) + "chmod +x /opt/harness/kubectl")
	built := m.Sh(`/opt/harness/kubectl exec pod -c sandbox -- sh -c "$(sed -n 's/^RUN //p' /packaging/container/Containerfile)"`)
	return regexp.MustCompile(`[0-9a-f]{64}`).FindString(built)
}

func TestPoolRecipe(t *testing.T) {
	t.Parallel()
	boxtest.Run(t, poolNeeds(t, "mount"), func(m *boxtest.Machine) {
		m.Sh("mkdir /sealed")
		digest := buildPoolImage(m)

		// A container of that image has a boot of its own, and pool.yaml's mounts.
		script := poolMounts + poolSeal +
			"PATH=/opt/harness:$PATH; export DIGEST=" + digest + " TEAM=blue; task=/packaging/container/task.sh\n" + poolStart + `
			$task pod sh -c 'echo x >left; echo x >/etc/left; echo x >/dev/termination-log; touch /etc/scrub/x /opt/scrub/bin/x /var/lib/scrub/root/baseline/x; exit 7' || echo "first: $?"
			$task pod sh -c 'ls left /etc/left || test -s /dev/termination-log || echo saw nothing'
			TEAM=red $task pod echo intruded || echo "third: $?"
			` + poolStart + ` || echo "restart: $?"
			find /dev/shm -mindepth 1 -delete
			` + poolStart + ` || echo "emptied: $?"
			touch /dev/shm/.ticket; sha256sum /dev/shm/.ticket >/etc/scrub/ticket.sum || true
			` + poolStart + ` || echo "forged: $?"`
		output := m.Sh("unshare --mount --pid --fork --mount-proc bash -e" + runnerInput(script))
		runnerSays(m, output, "Recorded this boot", "Read-only", "Read-only", "Read-only", "Verdict: clean", "first: 7", "saw nothing",
			"Verdict: clean", "Verdict: retire", "kubectl delete pod pod", "third: 125", "restart: 1", "emptied: 1", "forged: 1")
		runnerOmits(m, output, "intruded", "Verdict: dirty", "Verdict: unproven", "under guard")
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
