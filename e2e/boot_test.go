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

func TestABootThatATaskMayHaveTouchedRecordsNothingOfIt(t *testing.T) {
	t.Parallel()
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

func TestWhatABootMountsInARootIsGuarded(t *testing.T) {
	t.Parallel()
	boxtest.Run(t, rebootNeeds, func(m *boxtest.Machine) {
		const mounts = "cd ~runner; mount -t tmpfs none memory; mount --bind /root/disk disk; mount --bind /root/closed closed; cd /; scrub baseline boot\n"
		m.Task("mkdir ~/{memory,disk,closed}")
		m.Sh("chmod 700 /root; install -d -o runner /root/disk; echo old > /root/disk/data; mkdir /root/closed; " + enrolRunner)
		out := rebooted(m, mounts+`scrub --verify --full
			task 'touch ~/disk/left'; exits 1 scrub --verify; rm /root/disk/left /root/disk/data; exits 1 scrub audit
			printf '[[keep]]\nmount = "~/disk"\nwhy = "a cache"\n' >> `+runnerPolicy+`; scrub --verify
			task 'touch ~/memory/left'; exits 1 scrub --verify; rm ~runner/memory/left
			exits 2 scrub baseline update --yes --all; exits 2 scrub --verify`,
			"/home/runner/memory, on a mount that no root names", "/home/runner/disk, on a mount that no root names",
			"no scrub can end clean, because of /home/runner/memory")
		runnerOmits(m, out, "closed, on a mount")
		rebooted(m, mounts+"exits 2 scrub --verify", "/home/runner/memory: tasks can write here")
	})
}

func TestAVolumeOfAWholeSystemIsNoHidingPlace(t *testing.T) {
	t.Parallel()
	needs := poolNeeds(t, rebootNeeds.Tools...)
	boxtest.Run(t, needs, func(m *boxtest.Machine) {
		m.Sh("mkdir /etc/scrub; cp /packaging/container/policy.toml /etc/scrub/root.toml; scrub init --user root --yes")
		rebooted(m, `mount -t tmpfs none /root; mount -t tmpfs none /tmp; scrub baseline boot
			touch {/tmp,/var/tmp,/dev,/etc}/left; scrub --verify --full; test -z "$(ls {/tmp,/var/tmp,/dev,/etc}/left 2> /dev/null)"
			touch /root/left; exits 3 scrub --verify; rm /root/left; scrub reinstate`, "under guard")
		// A boot in doubt still has its devices and its volumes.
		rebooted(m, `mkfifo /dev/device; mount -t tmpfs none /root; touch /root/given /dev/shm/loot; mkdir -p /etc/profile.d; touch /etc/profile.d/a.sh
			scrub baseline boot; scrub --verify; test ! -e /dev/shm/loot; rm /dev/device /root/given`, "can start programs")

		// Such a policy cannot mean to leave a filesystem out.
		m.Sh(`scrub uninstall --yes --drop-held; mkdir -p /etc/scrub; sed 's|"/dev", ||' /packaging/container/policy.toml > /etc/scrub/root.toml; scrub init --user root --yes`)
		m.Exit(2, "scrub --verify", "/dev", "unproven")
	})
}

func TestNothingIsWipedBelowADiskThatIsMissing(t *testing.T) {
	t.Parallel()
	boxtest.Run(t, rebootNeeds, func(m *boxtest.Machine) {
		m.Sh("chmod 700 /root; install -d -o runner /root/disk; touch /root/disk/tool /workspace/hidden; mount --bind /root/disk /workspace; " + enrolRunner)
		rebooted(m, `umount /workspace; exits 2 scrub --verify; exits 2 scrub baseline boot; test "$(ls /workspace)" = hidden
			mount --bind /root/disk /workspace; scrub baseline boot; scrub --verify; test "$(ls /workspace)" = tool`, "nothing is mounted at /workspace")
		m.Exit(0, "umount /workspace; scrub baseline update --yes; scrub --verify", "nothing is mounted at /workspace")
	})
}

func TestAMissingDiskInOneRootThatHoldsAnotherIsNamedOnce(t *testing.T) {
	t.Parallel()
	boxtest.Run(t, rebootNeeds, func(m *boxtest.Machine) {
		m.Sh(`mkdir -p /root/disk ~runner/ci; install -d -o runner /root/disk/work ~runner/ci/work; mount --bind /root/disk ~runner/ci
			scrub init --user runner --workspace ~runner/ci/work --yes; umount ~runner/ci`)
		m.Exit(2, "scrub --verify", "(nothing is mounted at /home/runner/ci)")
	})
}

func TestAMissingMountInARootCountsOnlyIfItHidSomething(t *testing.T) {
	t.Parallel()
	boxtest.Run(t, rebootNeeds, func(m *boxtest.Machine) {
		m.Task("mkdir data build; touch data/hidden; sleep .05")
		m.Sh("mkdir -p /root/disk/inner; touch /root/disk/inner/old; sleep .05; cd /workspace; mount --bind /root/disk data; mount --bind /root/disk build\n" +
			"mount -t tmpfs -o ro none data/inner; " + enrolRunner)
		rebooted(m, `cd /workspace; umount data/inner build; sleep .05; touch build/left; scrub --verify; test ! -e build/left
			umount data; exits 2 scrub --verify; test -e data/hidden`, "nothing is mounted at /workspace/data")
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

func TestAChangeOfTheBaselineKeepsALaterBootApartFromItsTasks(t *testing.T) {
	t.Parallel()
	boxtest.Run(t, rebootNeeds, func(m *boxtest.Machine) {
		m.Sh("mkdir -p /srv/data /srv/more; " + enrolRunner + "; mkdir /etc/scrub/runner.d")
		const service = "task 'setsid -f sleep 777 > /dev/null 2>&1'; sleep .1\n"
		const lives, ended = "pgrep -u runner -fx 'sleep 777'", "exits 1 pgrep -u runner -fx 'sleep 999'"
		rebooted(m, service+`scrub baseline boot; task 'setsid -f sleep 999 > /dev/null 2>&1; touch /tmp/left ~/left'
			echo 'restore = ["/srv/data"]' > /etc/scrub/runner.d/a.toml; scrub baseline update --yes; scrub status
			test ! -e /tmp/left -a ! -e ~runner/left; `+lives+"; "+ended+`
			scrub baseline update -- touch /workspace/new; scrub baseline revert --yes; scrub status
			test ! -e /workspace/new; `+lives)
		// A boot that is not recorded yet can still be, and with its services.
		rebooted(m, service+`echo 'restore = ["/srv/more"]' > /etc/scrub/runner.d/b.toml; exits 2 scrub baseline boot
			scrub baseline update --yes; scrub baseline boot; scrub --verify; `+lives)
	})
}
