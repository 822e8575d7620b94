//go:build buildkite

package e2e_test

import (
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/scrub/scrub/internal/box/boxtest"
)

type queuedJob struct {
	team, command string
	env           map[string]string // in place of a push's
}

// buildkiteAPI stands in for the agent API. It hands out its jobs in order.
type buildkiteAPI struct {
	mu            sync.Mutex
	queue         []queuedJob
	taken         int
	logs, endings map[string]string // by job
}

func (api *buildkiteAPI) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	api.mu.Lock()
	defer api.mu.Unlock()
	answer := map[string]any{}
	parts := append(strings.Split(r.URL.Path, "/"), "", "")
	switch call, id, step := parts[1], parts[2], parts[3]; {
	case call == "register":
		answer = map[string]any{"id": "agent", "name": "agent", "access_token": "session", "ping_interval": 1, "job_status_interval": 1, "heartbeat_interval": 60}
	case call == "ping" && api.taken < len(api.queue):
		answer["job"] = map[string]any{"id": fmt.Sprint("job-", api.taken+1)}
	case step == "accept":
		job := api.queue[api.taken]
		api.taken++
		env := map[string]string{
			"BUILDKITE_JOB_ID": id, "BUILDKITE_COMMAND": job.command, "BUILDKITE_REPO": "/srv/repo", "BUILDKITE_COMMIT": "HEAD",
			"BUILDKITE_BRANCH": "main", "BUILDKITE_AGENT_NAME": "agent", "BUILDKITE_ORGANIZATION_SLUG": job.team,
			"BUILDKITE_PIPELINE_SLUG": "app", "BUILDKITE_PIPELINE_PROVIDER": "git",
			"BUILDKITE_SOURCE": "webhook", "BUILDKITE_PULL_REQUEST": "false", "BUILDKITE_PIPELINE_DEFAULT_BRANCH": "main",
		}
		maps.Copy(env, job.env)
		answer = map[string]any{"id": id, "chunks_max_size_bytes": 1 << 20, "env": env}
	case call == "jobs" && step == "" && strings.Contains(api.logs[id], "cancel me\r"):
		answer["state"] = "canceling"
	case step == "chunks":
		if chunk, err := gzip.NewReader(r.Body); err == nil {
			text, _ := io.ReadAll(chunk)
			api.logs[id] += string(text)
		}
	case step == "finish":
		text, _ := io.ReadAll(r.Body)
		api.endings[id] = string(text)
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(answer)
}

func TestRealBuildkiteUnderServe(t *testing.T) {
	needs := boxtest.Needs{Scrub: true, Root: true, Tools: []string{"git", "prlimit"}, Programs: map[string]string{"buildkite-agent": os.Getenv("SCRUB_TEST_BUILDKITE")}}
	boxtest.Run(t, needs, func(m *boxtest.Machine) {
		const agent = "$BUILDKITE_AGENT_PID"
		const look = runnerLook + " && ls /etc/buildkite-agent/hooks && tail -n1 /etc/buildkite-agent/buildkite-agent.cfg && echo limit $(ulimit -n) && cat source"
		api := &buildkiteAPI{logs: map[string]string{}, endings: map[string]string{}, queue: []queuedJob{
			{"acme", runnerLitter + " /etc/buildkite-agent/buildkite-agent.cfg /etc/buildkite-agent/hooks/environment && " +
				"rm -f /etc/buildkite-agent/hooks/pre-bootstrap && prlimit --pid " + agent + " --nofile=77:77 && grep 'open files' /proc/" + agent + "/limits", nil},
			{"acme", look, nil}, {"acme", look, nil}, {"rival", "echo wrong step", nil},
		}}
		server := httptest.NewServer(api)
		defer server.Close()
		m.Sh("/testdata/runners/buildkite/install.sh; printf '%s\\n' endpoint=" + server.URL + " ping-mode=poll-only token=registration >>/etc/buildkite-agent/buildkite-agent.cfg")
		m.Exit(0, "scrub init --preset buildkite --serve --yes", "systemctl disable --now buildkite-agent.service")
		m.Sh(`printf '[reuse]\nsame = ["team"]\n' >>` + runnerPolicy + "; scrub baseline update --yes")

		m.Exit(3, "timeout -k 5 60 scrub serve", "run 000003 has ended, and the machine is clean", "has retired")
		api.mu.Lock()
		runnerSays(m, api.logs["job-1"], "littered", " 77 ")
		for _, id := range []string{"job-2", "job-3"} {
			runnerSays(m, api.logs[id]+api.endings[id], "saw nothing", "pre-bootstrap", "token=registration", "limit ", "source", `"exit_status":"0"`)
			runnerOmits(m, api.logs[id], "limit 77")
		}
		runnerSays(m, api.endings["job-4"], "agent_refused")
		runnerOmits(m, api.logs["job-4"], "wrong step")
		api.mu.Unlock()

		// An idle agent makes way for maintenance, and for a stop.
		m.Exit(0, `scrub reinstate; cd /testdata/runners; ./serving start; ./serving await "Waiting for instructions"
			scrub baseline update --wait -- true; ./serving await "Waiting for instructions" 2; scrub status
			./serving signal TERM; ./serving end`, "runner: healthy", "stopped; jobs: 0")
	})
}
