package e2e_test

import (
	"testing"

	"github.com/scrub/scrub/internal/box/boxtest"
)

var rebootNeeds = boxtest.Needs{Scrub: true, Root: true, Tools: []string{"unshare", "mount", "runuser", "ipcmk"}}

// rebooted runs a script in a new boot, where `exits N COMMAND` requires a code.
func rebooted(m *boxtest.Machine, script string, wanted ...string) string {
	m.T.Helper()
	return m.Exit(0, "unshare --mount --pid --ipc --fork --mount-proc bash -e"+runnerInput(
		`mount -t tmpfs none /dev/shm; task() { runuser -l runner -c "$1" < /dev/null; }`,
		`exits() { local want=$1 got=0; shift; "$@" < /dev/null || got=$?; test $got = $want || { echo "exit $got from $*"; return 1; }; }`,
		script), wanted...)
}

func TestABootThatATaskMayHaveTouchedBlessesNothingOfIt(t *testing.T) {
	const litter = "echo data > /dev/shm/loot; ipcmk -M 100; setsid sleep 300 > /dev/null 2>&1 & sleep .1"
	for name, c := range map[string]struct{ before, first, why string }{
		"residue that starts programs": {"echo '" + litter + "' >> ~/.profile", "task true", "/home/runner/.profile is residue"},
		"after a scrub":                {":", "scrub --verify; task '" + litter + "'", "a scrub has run in this boot"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			boxtest.Run(t, rebootNeeds, func(m *boxtest.Machine) {
				m.Sh(enrolRunner)
				m.Task(c.before)
				rebooted(m, c.first+`; scrub baseline boot; exits 1 scrub audit; scrub --verify
					test ! -e /dev/shm/loot -a $(wc -l < /proc/sysvipc/shm) = 1; exits 1 pgrep -r S sleep`, c.why)
			})
		})
	}
}

func TestWhatABootMountsInARootIsNoHidingPlace(t *testing.T) {
	t.Parallel()
	boxtest.Run(t, rebootNeeds, func(m *boxtest.Machine) {
		m.Task("mkdir ~/{memory,disk,closed,kept}")
		m.Sh("install -d -o runner /root/disk; echo old > /root/disk/data; mkdir /root/closed; " + enrolRunner)
		addToPolicy(m, "[[keep]]\nmount = \"~/kept\"\nwhy = \"a cache\"")
		out := rebooted(m, `cd ~runner; mount -t tmpfs -o uid=61000,mode=755 none memory; mount -t tmpfs none kept
			mount --bind /root/disk disk; mount --bind /root/closed closed; cd /; scrub baseline boot
			task 'touch ~/memory/left ~/kept/stays'; scrub --verify; test ! -e ~runner/memory/left -a -e ~runner/kept/stays
			task 'touch ~/disk/left'; exits 1 scrub --verify; test -e /root/disk/left -a -e /root/disk/data`,
			"/home/runner/memory, on a mount that no root names, so it is under restore", "/home/runner/disk, on a mount that no root names, so it is under guard")
		runnerOmits(m, out, "closed, on a mount", "kept, on a mount")
	})
}

func TestAVolumeOfAWholeSystemIsNoHidingPlace(t *testing.T) {
	t.Parallel()
	needs := poolNeeds(t, rebootNeeds.Tools...)
	boxtest.Run(t, needs, func(m *boxtest.Machine) {
		m.Sh("mkdir /etc/scrub; cp /packaging/container/policy.toml /etc/scrub/root.toml; scrub init --user root --yes")
		rebooted(m, `mount -t tmpfs none /root; mount -t tmpfs none /tmp; scrub baseline boot
			touch {/root,/tmp,/var/tmp,/dev,/etc}/left; scrub --verify --full; test -z "$(ls {/root,/tmp,/var/tmp,/dev,/etc}/left 2> /dev/null)"`)

		// Such a policy cannot mean to leave a filesystem out.
		m.Sh(`scrub uninstall --yes; mkdir -p /etc/scrub; sed 's|"/dev", ||' /packaging/container/policy.toml > /etc/scrub/root.toml; scrub init --user root --yes`)
		m.Exit(2, "scrub --verify", "/dev", "unproven")
	})
}

func TestNothingIsWipedBelowADiskThatIsMissing(t *testing.T) {
	t.Parallel()
	boxtest.Run(t, rebootNeeds, func(m *boxtest.Machine) {
		m.Sh("install -d -o runner /root/disk; touch /root/disk/tool /workspace/hidden; mount --bind /root/disk /workspace; " + enrolRunner)
		rebooted(m, `umount /workspace; exits 2 scrub --verify; exits 2 scrub baseline boot; test "$(ls /workspace)" = hidden
			mount --bind /root/disk /workspace; scrub baseline boot; scrub --verify; test "$(ls /workspace)" = tool`, "nothing is mounted at /workspace")
		m.Exit(0, "umount /workspace; scrub baseline update --yes; scrub --verify", "nothing is mounted at /workspace")
	})
}

func TestARootTasksEditsToScrubsOwnGroundAreUndone(t *testing.T) {
	t.Parallel()
	asBoxRoot(t, func(m *boxtest.Machine) {
		m.Sh("scrub init --whole-system --workspace /workspace --yes")
		const modes = "stat -c '%a %u %n' /etc/scrub/root.toml /var/lib/scrub/root{,/baseline,/baseline/manifest}"
		clean, own := m.Snapshot(), m.Sh(modes)
		for _, task := range []string{"sed -i s,:/root:,:/opt:, /etc/passwd", ": > /etc/passwd", "chmod -R 777 /etc/scrub /var/lib", "chown -R 61000 /etc/scrub /var/lib"} {
			m.Sh(task + "; scrub --verify")
			m.Same(task, clean, m.Snapshot())
			if now := m.Sh(modes); now != own {
				t.Fatalf("after %s:\n%s\nnot\n%s", task, now, own)
			}
		}
	})
}
