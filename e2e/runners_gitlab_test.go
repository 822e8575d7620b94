package e2e_test

import (
	"testing"

	"github.com/scrub/scrub/internal/box/boxtest"
)

const gitlabCustom = "/testdata/runners/gitlab/custom-job "

func gitlabEnrol(m *boxtest.Machine) {
	m.T.Helper()
	m.Sh(`mkdir -p /etc/gitlab-runner /etc/systemd/system
		printf 'concurrent = 1\n[[runners]]\nexecutor = "shell"\n' >/etc/gitlab-runner/config.toml
		echo 'ExecStart=/usr/bin/gitlab-runner "run" "--working-directory" "/home/runner" "--user" "runner"' >/etc/systemd/system/gitlab-runner.service
		scrub init --preset gitlab --in-place --yes`)
}

func TestGitLabCustomExecutorScrubsAtBothEnds(t *testing.T) {
	runnerBox(t, func(m *boxtest.Machine) {
		gitlabEnrol(m)
		runnerSays(m, m.Sh(gitlabCustom+"1 acme/one "+runnerLitter), "littered")
		m.Sh(runnerLook + " runner")
		// A login file that the last job left must not run in this one.
		m.Task("echo 'echo profile ran' >>~/.profile")
		runnerOmits(m, m.Exit(42, gitlabCustom+"2 acme/two 'echo as $USER; exit 42'", "as runner"), "profile ran", "BROKEN")
		m.Sh("rm -r /var/lib/scrub/runner/baseline")
		runnerOmits(m, m.Exit(92, gitlabCustom+"3 acme/two 'echo ungated'"), "ungated")
	})
}

func TestGitLabRunnerThatIsNotRootKeepsItsLiveFilesAndNoJobsEdit(t *testing.T) {
	runnerBox(t, func(m *boxtest.Machine) {
		const config = "~/.gitlab-runner/config.toml"
		m.Task(`mkdir ~/.gitlab-runner; printf '[[runners]]\nexecutor = "shell"\n' >` + config)
		m.Sh("scrub init --preset gitlab --in-place --yes")
		output := m.As("runner").Sh("exec 9>/tmp/trace123\n" + gitlabCustom + "1 acme/one '" + runnerLitter + " " + config + "'\n" +
			gitlabCustom + "2 acme/two " + runnerLook + "; ls /tmp/trace123; cat " + config)
		runnerSays(m, output, "littered", "saw nothing", "/tmp/trace123", "run_exec")
		runnerOmits(m, output, "left-by-")
		jobsEnded(m, "succeeded succeeded")
	})
}

func TestGitLabRunnerKeepsARotatedTokenAndNoJobsEdit(t *testing.T) {
	runnerBox(t, func(m *boxtest.Machine) {
		const config = "/home/runner/.gitlab-runner/config.toml"
		m.Task(`mkdir ~/.gitlab-runner; printf '%s\n' '# remark' '[[runners]]' 'executor = "shell"' 'id = 7' 'token = "first"' \
			token_obtained_at=2020-01-01T00:00:00Z token_expires_at=2020-02-01T00:00:00Z >` + config)
		m.Sh("scrub init --preset gitlab --in-place --yes")
		job := func(script string) string {
			m.As("runner").Sh(gitlabCustom + "1 acme/one '" + script + " " + config + "'")
			return m.Sh("cat " + config + "; scrub undo --list")
		}
		output := job(`sed -i -e s/first/second/ -e "1c check_interval = 0"`)
		runnerSays(m, output, "# remark", "second", "Nothing is held")
		output = job(`sed -i -e s/second/third/ -e "/^id/a pre_build_script = \"planted\""`)
		runnerSays(m, output, "third", config)
		runnerOmits(m, output, "planted")
	})
}
