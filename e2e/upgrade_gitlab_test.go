//go:build upgrade

package e2e_test

import (
	"testing"

	"github.com/scrub/scrub/internal/box/boxtest"
)

const gitlabShell = "/testdata/runners/gitlab/shell-job "

// gitlabInstalled lays out a shell runner, as root's service has it.
const gitlabInstalled = `mkdir -p /etc/gitlab-runner /etc/systemd/system; install /testdata/runners/gitlab/gitlab-runner /usr/local/sbin
	printf 'concurrent = 1\n[[runners]]\nexecutor = "shell"\n' >/etc/gitlab-runner/config.toml
	echo 'ExecStart=/usr/bin/gitlab-runner "run" "--working-directory" "/home/runner" "--user" "runner"' >/etc/systemd/system/gitlab-runner.service
`

func TestUpgradeKeepsGitLabsShellHooksWorkingUntilInitReplacesThem(t *testing.T) {
	withEachRelease(t, func(m *boxtest.Machine, upgrade func()) {
		m.Sh(gitlabInstalled + "scrub init --preset gitlab --yes | grep '_script = ' >>/etc/gitlab-runner/config.toml")
		upgrade()
		const litter = "touch ~/private-name $CI_PROJECT_DIR.tmp/DEPLOY_KEY; sleep .1"
		m.Sh(gitlabShell + "1 acme/one fetch '" + litter + "'")
		output := m.Sh(gitlabShell + `2 acme/one fetch 'echo has $(ls -A $CI_PROJECT_DIR.tmp).; test ! -e ~/private-name; ` + litter + "'")
		runnerSays(m, output, "has FILE_VARIABLE.")
		runnerOmits(m, output, "private-name")
		// A job that skips the first hook is gated by the second, even if it claims the last job's id.
		m.Sh(gitlabShell + "2 acme/two none 'test ! -e ~/private-name; " + litter + "'")
		runnerOmits(m, m.Exit(1, gitlabShell+"3 acme/three none-with-artifacts 'echo ran without its inputs'", "GIT_STRATEGY: fetch"), "ran without")

		m.Sh(gitlabShell + `4 acme/one fetch 'echo "git() { :; }" >>~/.profile'`)
		runnerOmits(m, m.Exit(1, gitlabShell+"5 acme/two fetch 'echo was shaped'", "edited the runner or a login file"), "was shaped")
		m.Exit(1, "scrub status", "`scrub init --preset gitlab --user runner --if-missing` replaces it")

		m.Sh("scrub --verify; scrub init --preset gitlab --user runner --if-missing; scrub status; not grep pre-build.sh /etc/gitlab-runner/config.toml; test ! -e /etc/sudoers.d/scrub-runner")
		m.Exit(0, gitlabCustom+"6 acme/one 'echo as $USER'", "as runner")
	})
}

func TestUpgradeKeepsGitLabsCustomExecutorWorking(t *testing.T) {
	withEachRelease(t, func(m *boxtest.Machine, upgrade func()) {
		m.Sh(gitlabInstalled + "sed -i /^executor/d /etc/gitlab-runner/config.toml; echo 'executor = \"custom\"' >>/etc/gitlab-runner/config.toml\n" +
			"scrub init --preset gitlab --yes | grep -e '_exec = ' -e runners.custom >>/etc/gitlab-runner/config.toml")
		upgrade()
		runnerSays(m, m.Sh(gitlabCustom+"1 acme/one "+runnerLitter+"; "+gitlabCustom+"2 acme/two "+runnerLook+"; scrub status"), "littered", "saw nothing")
	})
}

func TestUpgradeMovesAServedGitLabRunnerToTheExecutor(t *testing.T) {
	withEachRelease(t, func(m *boxtest.Machine, upgrade func()) {
		m.Sh(gitlabInstalled + "scrub init --preset gitlab --serve --yes; grep Conflicts= /etc/systemd/system/scrub-serve-runner.service")
		digest := digestOf(m)
		upgrade()
		output := serveJobs(m, "--preset=gitlab", []string{"acme/one push main " + runnerLitter, "acme/two push main " + runnerLook})
		runnerSays(m, output, "making scrub the runner's executor", "listening as root", "littered", "saw nothing")
		m.Sh("not grep Conflicts= /etc/systemd/system/scrub-serve-runner.service")
		if now := digestOf(m); now != digest {
			t.Errorf("the digest was %s, and is %s", digest, now)
		}
	}, "bdea3d2")
}
