//go:build buildkite

package e2e_test

import (
	"os"
	"testing"

	"github.com/scrub/scrub/internal/box/boxtest"
)

const buildkiteJob = "/testdata/runners/buildkite/job "

// buildkiteBox runs body with the real agent, which `make test-buildkite` builds.
func buildkiteBox(t *testing.T, body func(*boxtest.Machine)) {
	t.Helper()
	needs := boxtest.Needs{
		Scrub: true, Root: true, Tools: []string{"sudo", "git"},
		Programs: map[string]string{"buildkite-agent": os.Getenv("SCRUB_TEST_BUILDKITE")},
	}
	boxtest.Run(t, needs, func(m *boxtest.Machine) {
		m.Sh("/testdata/runners/sudo.sh; /testdata/runners/buildkite/install.sh")
		// As docs/reference/buildkite.md has it.
		m.Sh("install -d -o runner /etc/buildkite-agent/plugins; chown root: /etc/buildkite-agent /etc/buildkite-agent/hooks")
		m.Exit(0, "scrub init --preset buildkite --user runner --yes", "nothing to add")
		body(m)
	})
}

func TestRealBuildkiteJobsBackToBack(t *testing.T) {
	buildkiteBox(t, func(m *boxtest.Machine) {
		output := m.Task(buildkiteJob + "1 one 'cat source; " + runnerLitter + " /etc/buildkite-agent/plugins/x'")
		runnerSays(m, output, "source", "littered", "pre-exit hook", "clean")
		runnerOmits(m, output, "failed to get environment", "Error")
		m.Sh(runnerLook + " runner")
		runnerSays(m, m.Task(buildkiteJob+"2 two "+runnerLook), "saw nothing", "pre-exit hook", "clean")
		m.Exit(0, "scrub log", "example.invalid/acme/one", "example.invalid/acme/two")
		m.As("runner").Exit(7, buildkiteJob+"3 two 'exit 7'", "pre-exit hook")
	})
}

func TestRealBuildkiteJobKilledMidway(t *testing.T) {
	buildkiteBox(t, func(m *boxtest.Machine) {
		output := m.As("runner").Exit(137, buildkiteJob+"1 one '"+runnerLitter+"; kill -9 $PPID; sleep 600'")
		runnerOmits(m, output, "pre-exit hook")
		m.Exit(1, runnerLook+" runner", ".aws/credentials", "/cmdline")
		runnerSays(m, m.Task(buildkiteJob+"2 one "+runnerLook), "saw nothing", "pre-exit hook", "clean")
		m.Sh("! ls /tmp/job-env-* && test -z \"$(find ~runner -type s)\"")
	})
}

func TestRealBuildkitePluginHookKeepsItsFiles(t *testing.T) {
	buildkiteBox(t, func(m *boxtest.Machine) {
		m.Sh(`mkdir -p /srv/plugin/hooks; cd /srv/plugin; echo 'echo "plugin hook read $(cat source)"' >hooks/pre-exit; git init -q
			git add .; git -c user.name=test -c user.email=test@example.invalid commit -qm hook`)
		output := m.Task(`BUILDKITE_PLUGINS='["file:///srv/plugin"]' ` + buildkiteJob + "1 one " + runnerLitter)
		runnerSays(m, output, "littered", "next job", "plugin hook read source")
		runnerSays(m, m.Task(buildkiteJob+"2 one "+runnerLook), "saw nothing", "pre-exit hook", "clean")
	})
}

func TestRealBuildkiteRepositoryHookKeepsItsFiles(t *testing.T) {
	buildkiteBox(t, func(m *boxtest.Machine) {
		m.Sh(`cd /srv/repo; mkdir -p .buildkite/hooks; echo 'echo "repository hook read $(cat source)"' >.buildkite/hooks/pre-exit
			git add .; git -c user.name=test -c user.email=test@example.invalid commit -qm hook`)
		runnerSays(m, m.Task(buildkiteJob+"1 one "+runnerLitter), "littered", "next job", "repository hook read source")
		runnerSays(m, m.Task(buildkiteJob+"2 one "+runnerLook), "saw nothing")
	})
}
