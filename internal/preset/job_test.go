package preset

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/box/boxtest"
	"github.com/scrub/scrub/rules"
)

func call(t *testing.T, system, event string, env map[string]string, adjust ...func(*Runner, *rules.Policy)) *Job {
	t.Helper()
	e, err := FindEvent(system, event)
	if err != nil {
		t.Fatal(err)
	}
	r := &Runner{System: system, User: "runner", Home: "/home/runner", Dir: "/home/runner/r", Work: "/workspace", Program: "/bin/scrub"}
	policy := &rules.Policy{Runner: rules.Runner{Preset: r.System}}
	for _, f := range adjust {
		f(r, policy)
	}
	j, err := r.Job(policy, e, os.Getppid(), func(name string) string {
		if !e.direct && !slices.Contains(r.system().variables, name) {
			t.Errorf("%s reads %s, which sudo would drop", system, name)
		}
		return env[name]
	})
	if err != nil {
		t.Fatal(err)
	}
	return j
}

func TestNoVariableSparesAPathOutsideTheLayout(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{}, func(m *boxtest.Machine) {
		m.Task("mkdir -p ~/{a,a.tmp,a@tmp} /tmp/job-env-1; ln -s ~ link; touch ~/job-env-1 ~/job-env-json-1 /tmp/job-env-2")
		for _, path := range []string{
			"/home/runner/a", "/workspace", "/workspace/", "/workspace/../home/runner/a", "/workspace/link/a", "/workspace/link", "/workspace/**",
			"/workspace/*/*", "home/runner/a", "/home/runner/job-env-1", "/home/runner/job-env-json-1", "/tmp/job-env-1", "/tmp/job-env-2", "/", "",
		} {
			for _, s := range systems() {
				env := map[string]string{"CUSTOM_ENV_CI_JOB_ID": "1", "CUSTOM_ENV_CI_PROJECT_DIR": path}
				for _, name := range s.variables {
					env[name] = path
				}
				env["BUILDKITE_JOB_ID"], env["CI_JOB_ID"], env["EXECUTOR_NUMBER"] = "1", "1", "0"
				for _, event := range s.events {
					if j := call(t, s.name, event.Name, env); len(j.Live)+len(j.Pinned) > 0 || j.summary != "" {
						t.Errorf("%s %s with %q spares %+v", s.name, event.Name, path, j.Job)
					}
				}
			}
		}
	})
}

func TestLabels(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{}, func(*boxtest.Machine) {
		const event, described = "/workspace/_temp/_github_workflow/event.json", "/tmp/job-env-json-1"
		github := func(name string) map[string]string {
			return map[string]string{"GITHUB_REPOSITORY": "acme/one", "GITHUB_REPOSITORY_OWNER": "acme", "GITHUB_EVENT_NAME": name}
		}
		buildkite := map[string]string{"BUILDKITE_JOB_ID": "1", "BUILDKITE_ENV_JSON_FILE": described}
		const built = `{"BUILDKITE_ORGANIZATION_SLUG": "acme", "BUILDKITE_REPO": "git@acme:one.git", "BUILDKITE_PULL_REQUEST_REPO": `
		gitlab := func(source, target string) map[string]string {
			return map[string]string{
				"CI_JOB_ID": "1", "CI_PROJECT_PATH": "acme/one", "CI_PROJECT_ROOT_NAMESPACE": "acme",
				"CI_MERGE_REQUEST_SOURCE_PROJECT_PATH": source, "CI_MERGE_REQUEST_PROJECT_PATH": target,
			}
		}
		for _, c := range []struct {
			system, event     string
			env               map[string]string
			file, text, trust string
		}{
			{"github-actions", "job-started", github("push"), event, "{}", "internal"},
			{"github-actions", "job-started", github("pull_request"), event, `{"pull_request": {"head": {"repo": {"full_name": "Acme/One"}}}}`, "internal"},
			{"github-actions", "job-started", github("pull_request_target"), event, `{"pull_request": {"head": {"repo": {"full_name": "x/one"}}}}`, "fork"},
			{"github-actions", "job-started", github("workflow_run"), event, `{"workflow_run": {"head_repository": {"full_name": "acme/one"}}}`, "internal"},
			{"github-actions", "job-started", github("pull_request"), event, "{", "fork"},
			{"buildkite", "pre-bootstrap", buildkite, described, built + `""}`, "internal"},
			{"buildkite", "pre-bootstrap", buildkite, described, built + `"https://acme/one"}`, "internal"},
			{"buildkite", "pre-bootstrap", buildkite, described, built + `"https://x/one"}`, "fork"},
			{"gitlab", "pre-build", gitlab("", ""), event, "", "internal"},
			{"gitlab", "pre-build", gitlab("x/one", "acme/one"), event, "", "fork"},
			{"jenkins", "start", map[string]string{"JOB_NAME": "acme/one"}, event, "", "internal"},
			{"jenkins", "start", map[string]string{"JOB_NAME": "acme/one/PR-1", "BRANCH_NAME": "PR-1", "CHANGE_FORK": "x"}, event, "", "fork"},
		} {
			put(t, c.file, c.text)
			want := audit.Labels{Repository: "acme/one", Team: "acme", Trust: c.trust}
			if got := call(t, c.system, c.event, c.env).Labels; got != want {
				t.Errorf("%s with %v and %s: got %+v, not %+v", c.system, c.env, c.text, got, want)
			}
		}
		if got := call(t, "jenkins", "start", map[string]string{"JOB_NAME": "a\n\x1b[2J\xff"}).Labels.Repository; !strings.HasPrefix(got, "a??[2J?#") {
			t.Errorf("got %q", got)
		}
	})
}
