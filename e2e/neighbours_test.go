package e2e_test

import (
	"testing"

	"github.com/scrub/scrub/internal/box/boxtest"
)

const otherHasAHome = "install -d -o other /home/other; sed -i s,/nonexistent:.*,/home/other:/bin/bash, /etc/passwd\n"

func TestTwoUsersCannotBothWipeOnePlace(t *testing.T) {
	t.Parallel()
	asBoxRoot(t, func(m *boxtest.Machine) {
		const enrolOther = "scrub init --user other --yes --workspace "
		m.Sh(otherHasAHome + "chmod 755 ~runner; install -d -o other ~runner/second /opt/outer; install -d -o runner /opt/outer/inner\n" +
			enrolRunner + " --workspace /opt/outer/inner")
		for _, workspace := range []string{"/home/runner/second", "/workspace", "/opt/outer"} {
			m.Exit(2, enrolOther+workspace, "would wipe it too")
			m.Sh("test ! -e /etc/scrub/other.toml -a ! -e /var/lib/scrub/other")
		}

		addToPolicy(m, "[[keep]]\npath = \"~/second\"\nwhy = \"another runner\"")
		m.Sh("chown root /opt/outer; " + enrolOther + "/home/runner/second")
		m.Sh("touch ~runner/second/live; scrub --verify --user runner; test -e ~runner/second/live")
		m.Exit(2, "sed -i 's,~/second,~/other,' "+runnerPolicy+"; scrub baseline update --user runner --yes", "would wipe it too")
	})
}

func TestTheSecondUserOfAToolCacheLeavesTheFirstsFiles(t *testing.T) {
	t.Parallel()
	asBoxRoot(t, func(m *boxtest.Machine) {
		m.Sh(otherHasAHome + "install -d -m777 /opt/hostedtoolcache; " + enrolRunner)
		m.Exit(0, "scrub init --user other --yes", "each scrub for runner removes what other's tasks have put in /opt/hostedtoolcache")
		m.Task("touch /opt/hostedtoolcache/first")
		m.As("other").Sh("touch /opt/hostedtoolcache/second")
		m.Sh("scrub --verify --user other; test $(ls /opt/hostedtoolcache) = first")
	})
}

func TestWhatATaskCouldLeaveInAnotherUsersTempFilesIsNamed(t *testing.T) {
	t.Parallel()
	asBoxRoot(t, func(m *boxtest.Machine) {
		runner := m.As("runner")
		runner.Sh(enrolRunner)
		m.Sh("install -m666 /dev/null /tmp/log; mkdir -m700 /tmp/private")
		runner.Sh("scrub --verify")
		runner.Exit(1, "echo data >> /tmp/log; scrub --verify", "/tmp/log (added, 5 B; operation not permitted)")
		runner.Sh(": > /tmp/log; scrub --verify")
		m.Sh("install -d -m711 /tmp/unlisted; install -d -o runner /tmp/unlisted/own")
		runner.Exit(2, "touch /tmp/unlisted/own/left; scrub --verify", "/tmp/unlisted", "unproven")
	})
}
