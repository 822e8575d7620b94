//go:build buildkite

package e2e_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"testing"

	"github.com/scrub/scrub/internal/box/boxtest"
)

func TestRealBuildkiteBuildsWarmUnderServe(t *testing.T) {
	for name, flag := range map[string]string{"in place": "", "in a view": "--fresh"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			needs := boxtest.Needs{Scrub: true, Root: true, Tools: []string{"git"}, Programs: map[string]string{"buildkite-agent": os.Getenv("SCRUB_TEST_BUILDKITE")}}
			boxtest.Run(t, needs, func(m *boxtest.Machine) { buildkiteBuildsWarm(m, flag) })
		})
	}
}

func buildkiteBuildsWarm(m *boxtest.Machine, flag string) {
	type env = map[string]string
	api := &buildkiteAPI{logs: env{}, endings: env{}, queue: []queuedJob{
		{"acme", warmStep("first"), nil},
		{"acme", warmStep("pull"), env{"BUILDKITE_PULL_REQUEST": "7"}},
		{"acme", warmStep("fork"), env{"BUILDKITE_PULL_REQUEST": "8", "BUILDKITE_PULL_REQUEST_REPO": "/srv/fork"}},
		{"acme", warmStep("other"), env{"BUILDKITE_PIPELINE_SLUG": "other"}},
		{"acme", warmStep("failed") + "; exit 7", nil},
		{"acme", warmStep("upload"), env{"BUILDKITE_ARTIFACT_PATHS": "source", "BUILDKITE_ARTIFACT_UPLOAD_DESTINATION": "none://"}},
		{"acme", warmStep("cancelled") + "; trap 'exit 0' TERM; echo cancel 'me'; sleep 60 & wait", nil},
		{"acme", warmStep("killed") + "; kill -9 $PPID", nil},
		{"acme", warmStep("last"), nil},
	}}
	server := httptest.NewServer(api)
	defer server.Close()
	m.Sh("/testdata/runners/buildkite/install.sh; printf '%s\\n' endpoint=" + server.URL + " ping-mode=poll-only token=registration >>/etc/buildkite-agent/buildkite-agent.cfg")
	m.Sh("scrub init --preset buildkite --serve --in-place --yes")
	warmRunner(m)
	output := m.Sh("timeout -k 5 240 scrub serve --max-tasks " + strconv.Itoa(len(api.queue)) + " " + flag)
	runnerSays(m, output, "result: succeeded", "saved as version 1", "result: failed", "not saved: the task did not succeed", "saved as version 2")
	jobsEnded(m, "succeeded succeeded succeeded succeeded failed failed cancelled failed succeeded")
	api.mu.Lock()
	defer api.mu.Unlock()
	for id, wanted := range map[string][]string{
		"job-1": {"no version to start from", "first saw: .", `"exit_status":"0"`},
		"job-2": {"version 1", "it is a pull request", "pull saw: first."},
		"job-3": {"fork saw: ."},
		"job-4": {"other saw: ."},
		"job-5": {`"exit_status":"7"`},
		"job-7": {`"signal":"SIGTERM"`},
		"job-8": {`"exit_status":"-1"`, `"signal":"SIGKILL"`},
		"job-9": {"version 1", "saved if the task succeeds", "last saw: first."},
	} {
		runnerSays(m, api.logs[id]+api.endings[id], wanted...)
	}
}

func TestRealBuildkiteHooksSaveOnlyTrustedWarmth(t *testing.T) {
	buildkiteBox(t, func(m *boxtest.Machine) {
		warmRunner(m)
		m.Sh(`cd /srv/repo; mkdir -p .buildkite/hooks; echo 'test -z "$FAIL_LATER"' >.buildkite/hooks/post-command; echo true >.buildkite/hooks/pre-artifact
			git add .; git -c user.name=test -c user.email=test@example.invalid commit -qm hooks`)
		job := func(env, name, more string) string {
			output, _ := m.As("runner").Try(env + " " + buildkiteJob + name + " one '" + warmStep(name) + more + "'")
			return output
		}
		api := loopbackServer(m, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"exists": true}`) })
		uploads := "BUILDKITE_AGENT_ENDPOINT=http://" + api + " BUILDKITE_ARTIFACT_PATHS=absent " // without a token, that fails
		const token = "BUILDKITE_AGENT_ACCESS_TOKEN=session "
		runnerSays(m, job(uploads+token, "first", ""), "first saw: .", "saved as version 1")
		runnerSays(m, job("PULL=7", "pull", ""), "it is a pull request", "pull saw: first.")
		job("", "failed", "; exit 1")
		job(uploads+token+"FAIL_LATER=1", "hook", "")
		job(uploads, "upload", "")
		job("", "cancelled", `; trap "" TERM; kill $PPID; sleep 1`)
		job("", "killed", "; kill -9 $PPID")
		runnerSays(m, job("", "postponed", "; echo false >.buildkite/hooks/pre-exit"), "no hook sees how this job ends")
		runnerSays(m, job("", "last", ""), "last saw: first.")
		jobsEnded(m, "succeeded succeeded failed failed failed cancelled unknown unknown succeeded")

		runnerSays(m, job("", "self", "; /etc/buildkite-agent/hooks/pre-bootstrap"), "a job called this hook")
	})
}
