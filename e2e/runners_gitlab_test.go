package e2e_test

import (
	"testing"

	"github.com/scrub/scrub/internal/box/boxtest"
)

const (
	gitlabShell  = "/testdata/runners/gitlab/shell-job "
	gitlabCustom = "/testdata/runners/gitlab/custom-job "
)

func gitlabEnrol(m *boxtest.Machine) {
	m.T.Helper()
	m.Sh(`mkdir -p /etc/gitlab-runner /etc/systemd/system
		printf 'concurrent = 1\n[[runners]]\nexecutor = "shell"\n' >/etc/gitlab-runner/config.toml
		echo 'ExecStart=/usr/bin/gitlab-runner "run" "--working-directory" "/home/runner" "--user" "runner"' >/etc/systemd/system/gitlab-runner.service
		scrub init --preset gitlab --yes | grep '_script = ' >>/etc/gitlab-runner/config.toml`)
}

func TestGitLabShellJobsBackToBack(t *testing.T) {
	runnerBox(t, func(m *boxtest.Machine) {
		gitlabEnrol(m)
		runnerSays(m, m.Sh(gitlabShell+"1 acme/one fetch '"+runnerLitter+" $CI_PROJECT_DIR.tmp/x ~/cache/x ~/private-name'"), "littered", "stage done")
		output := m.Sh(gitlabShell + "2 acme/two fetch " + runnerLook)
		runnerSays(m, output, "saw nothing", "stage done")
		runnerOmits(m, output, "private-name")
		// Each job called the gate four times, and counts once.
		m.Sh("test $(scrub log | grep -c acme/) = 2")
	})
}

func TestGitLabJobCannotSkipTheGate(t *testing.T) {
	runnerBox(t, func(m *boxtest.Machine) {
		gitlabEnrol(m)
		m.Sh(gitlabShell + "1 acme/one fetch " + runnerLitter)
		// It even claims the last job's id.
		runnerSays(m, m.Sh(gitlabShell+"1 acme/two none '"+runnerLook+"; "+runnerLitter+"'"), "saw nothing", "littered")
		output := m.Exit(1, gitlabShell+"3 acme/three none-with-artifacts 'echo ran without its inputs'", "GIT_STRATEGY: fetch")
		runnerOmits(m, output, "ran without")
		m.Sh(runnerLook + " runner")
	})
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

func TestGitLabJobGetsNothingOfTheLastOnesTempFolder(t *testing.T) {
	runnerBox(t, func(m *boxtest.Machine) {
		gitlabEnrol(m)
		m.Sh(gitlabShell + `1 acme/one fetch 'cd $CI_PROJECT_DIR.tmp; mkdir -p git-template/hooks; touch git-template/hooks/post-checkout DEPLOY_KEY; sleep .1'`)
		// It even has a variable that names the last job's file.
		runnerSays(m, m.Sh(`sed -i '1a export DEPLOY_KEY=~/builds/t0ken/0/acme/one.tmp/DEPLOY_KEY' /etc/scrub/hooks/runner/pre-get-sources.sh
			`+gitlabShell+`2 acme/one fetch 'echo has $(ls -A $CI_PROJECT_DIR.tmp).'`), "has FILE_VARIABLE.")
	})
}
