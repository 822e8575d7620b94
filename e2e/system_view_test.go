package e2e_test

import (
	"testing"

	"github.com/scrub/scrub/internal/box/boxtest"
)

// withSudoAsRealRoot runs body on a machine that can give a view of the whole system.
func withSudoAsRealRoot(t *testing.T, body func(*boxtest.Machine)) {
	t.Helper()
	boxtest.Run(t, boxtest.Needs{Scrub: true, RealRoot: true, Tools: []string{"sudo", "useradd", "python3", "setpriv"}}, func(m *boxtest.Machine) {
		m.Sh("/testdata/runners/sudo.sh; echo 'runner ALL=(ALL) NOPASSWD:ALL' | install -m 440 /dev/stdin /etc/sudoers.d/all")
		body(m)
	})
}

func TestWhatSudoDoesInAViewIsGoneAfterIt(t *testing.T) {
	withSudoAsRealRoot(t, func(m *boxtest.Machine) {
		m.Task("echo one >~/file")
		m.Sh("mkdir /mnt; mount -t tmpfs -o mode=755 disk /mnt; echo old >/mnt/data; " + enrolRunner)
		m.Exit(0, freshly("--all --format json", `sudo /usr/sbin/useradd job; sudo install -d -o runner /opt/sdk; ln ~/file /workspace/link
			echo job | sudo tee -a /etc/hosts /root/.netrc /tmp/job.env /mnt/data; sudo hostname job; id job`),
			`"name": "/etc/hosts"`, `"name": "/opt/sdk"`)
		const untouched = `test ! -e /opt/sdk; test "$(hostname)" != job; ! grep -s job /etc/hosts /etc/passwd /root/.netrc /tmp/job.env /mnt/data || exit 1`
		m.Sh(untouched)
		m.Exit(0, freshly("", "sudo sh -ec '"+untouched+"'"))
	})
}

func TestTheAdminsWorkOnTheSystemShutsNoGateOfAView(t *testing.T) {
	withSudoAsRealRoot(t, func(m *boxtest.Machine) {
		m.Sh(enrolRunner + "; " + freshly("", "true"))
		m.Sh("echo admin >/etc/motd; mkdir /mnt; mount -t tmpfs scratch /mnt; install -d -o runner /opt/new")
		m.Exit(0, freshly("", "cat /etc/motd; touch /mnt/left /opt/new/left"), "admin")
		m.Sh("grep admin /etc/motd; mountpoint /mnt; test ! -e /mnt/left -a ! -e /opt/new/left")
	})
}

func TestAViewOfTheSystemReachesNoDaemonAndNoSettingOfTheKernels(t *testing.T) {
	withSudoAsRealRoot(t, func(m *boxtest.Machine) {
		m.Sh(`mkdir -p /run/systemd/system /var/log/journal/id; echo earlier >/var/log/journal/id/user.journal; ` + enrolRunner + `
			cat >/opt/call <<-'END'
				import socket, sys
				s = socket.socket(socket.AF_UNIX)
				s.connect(sys.argv[1])
			END
			setsid -f python3 -c 'import socket, time; s = socket.socket(socket.AF_UNIX); s.bind("/run/systemd/private"); s.listen(); time.sleep(600)' >/dev/null 2>&1
			until python3 /opt/call /run/systemd/private 2>/dev/null; do sleep .05; done`)
		m.Exit(0, freshly("", `test ! -e /run/systemd/system; test -z "$(sudo ls /var/log/journal)"
			sudo python3 /opt/call /run/systemd/private 2>&1 | grep ConnectionRefused
			sudo $(command -v ip) link set lo mtu 1400 2>&1 | grep 'not permitted'
			sudo test ! -w /proc/sys/net/ipv4/ip_forward`))
		m.Sh("test -d /run/systemd/system; grep earlier /var/log/journal/id/user.journal")
	})
}

func TestTheSystemStaysReadOnlyToAConfinedTaskOrUnderRootsOnly(t *testing.T) {
	withSudoAsRealRoot(t, func(m *boxtest.Machine) {
		m.Sh(enrolRunner + "; install -d -o runner /opt/new")
		m.Exit(0, freshly("--confine", "touch /workspace/f ~/f /tmp/f; touch /opt/new/f 2>&1 | grep Read-only"))
		m.Sh(`mkdir /etc/scrub/runner.d; printf '[task]\nroots_only = true\n' >/etc/scrub/runner.d/view.toml; scrub baseline update --yes`)
		m.Exit(0, freshly("", "sudo touch /etc/f 2>&1 | grep Read-only"))
	})
}

func TestAnIdleRunnerGetsANewViewOnceTheSystemHasChanged(t *testing.T) {
	withSudoAsRealRoot(t, func(m *boxtest.Machine) {
		m.Task("/testdata/runners/github/install.sh " + githubDir)
		m.Sh("scrub init --preset github-actions --serve --yes; /testdata/runners/serving start; /testdata/runners/serving await listening")
		m.Sh("sed -i '$a 127.0.0.9 new.invalid' /etc/hosts; /testdata/runners/serving await listening 2")
		m.Exit(0, `/testdata/runners/serving send "acme/one getent hosts new.invalid"; /testdata/runners/serving await 'job ended'`, "127.0.0.9", "job ended 0")
	})
}

func TestInitChoosesViewsWhereTasksHaveSudo(t *testing.T) {
	withSudoAsRealRoot(t, func(m *boxtest.Machine) {
		m.Sh("install -d -o runner /srv/data; touch /srv/data/file")
		m.Exit(0, enrolRunner, "a view of the whole system", "--in-place", "scrub run")
		m.Sh("not grep '^gap' " + runnerPolicy + "; scrub run -- sudo touch /etc/job /srv/data/job; test ! -e /etc/job -a ! -e /srv/data/job; scrub status")

		// A harness that starts its task by itself gets no view, and so no clean verdict for that.
		m.Sh("scrub begin --holder 0")
		m.Task("sudo touch /etc/job")
		m.Exit(1, "scrub --verify", "/etc/job")

		m.Exit(0, "rm /etc/job; scrub uninstall --yes; "+enrolRunner+" --in-place; not grep '^fresh\\|^gap' "+runnerPolicy, "`scrub run`, or between `scrub begin`")
	})
}

func TestAGapThatInitWroteForSudoIsUnhealthyUntilAPersonActs(t *testing.T) {
	withSudoAsRealRoot(t, func(m *boxtest.Machine) {
		const older = enrolRunner + ` --in-place
			printf '[[keep]]\ngap = "sudo"\nwhy = "the task user has sudo rights, so a task can write anywhere"\n' >>` + runnerPolicy + `
			scrub baseline update --yes`
		m.Sh(older + "; scrub run -- sudo touch /etc/stays; test -e /etc/stays")
		m.Exit(1, "scrub status", "scrub baseline cover-root")
		m.Sh("scrub baseline cover-root; scrub status; scrub run -- sudo touch /etc/job; test ! -e /etc/job")

		m.Sh("scrub uninstall --yes; " + older)
		m.Sh("scrub baseline acknowledge sudo --why 'our jobs are trusted'; scrub status; not grep '^fresh' " + runnerPolicy)
	})
}

func TestUndoOnlyCopiesWhatAFailedTaskDidToTheSystem(t *testing.T) {
	withSudoAsRealRoot(t, func(m *boxtest.Machine) {
		m.Sh(enrolRunner)
		m.Exit(3, freshly("", "echo job | sudo tee /etc/job; exit 3"))
		m.Exit(1, "scrub undo /etc/job", "it is in no root; --to DIR copies")
		m.Sh("scrub undo /etc/job --to /root/copy; grep job /root/copy/etc/job; test ! -e /etc/job")
	})
}
