package preset

import (
	"testing"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/box/boxtest"
)

type results map[string]audit.JobResult

func (table results) check(t *testing.T, read func(string) audit.JobResult) {
	t.Helper()
	for text, want := range table {
		if got := read(text); got != want {
			t.Errorf("%q reads as %q, not %q", text, got, want)
		}
	}
}

func TestResultInGitHubsWorkerLog(t *testing.T) {
	entry := func(source, text string) string { return "[2026-01-02 03:04:05Z INFO " + source + "] " + text + "\n" }
	state := func(name string) string { return entry("StepsRunner", "Current state: job state = '"+name+"'") }
	results{
		"":                            unknown,
		`  "script": "` + state(""):   unknown,
		state("") + state(""):         audit.JobSucceeded,
		state("") + state("Failed"):   audit.JobFailed,
		state("Failed") + state(""):   audit.JobFailed,
		state("") + state("***"):      audit.JobFailed,
		state("") + state("Canceled"): audit.JobCancelled,
		state("") + entry("StepsRunner", "Step result: Failed") + state(""):                                    audit.JobSucceeded,
		state("") + entry("Worker", "Cancellation/Shutdown message received."):                                 audit.JobCancelled,
		state("") + entry("BackgroundStepCoordinator", "Background steps reported result 'Failed' to caller."): audit.JobFailed,
	}.check(t, func(text string) audit.JobResult { return readWorkerLog([]byte(text)) })
}

func TestResultInARunnersOutput(t *testing.T) {
	const job = "2026-01-02 03:04:05Z: Job "
	results{
		job + "build completed with result: Succeeded":                                 audit.JobSucceeded,
		job + "a completed with result: Succeeded completed with result: Failed":       audit.JobFailed,
		job + "build completed with result: Canceled":                                  audit.JobCancelled,
		job + "build completed with result: Abandoned":                                 audit.JobCancelled,
		"2026-01-02 03:04:05Z: Running job: Z: Job a completed with result: Succeeded": unknown,
	}.check(t, githubVerdict())
}

func TestResultAtBuildkitesLastHook(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{}, func(*boxtest.Machine) {
		const passed = "BUILDKITE_COMMAND_EXIT_STATUS=0 "
		const uploads = passed + "BUILDKITE_ARTIFACT_PATHS=out "
		read := func(words string) audit.JobResult {
			return call(t, "buildkite", "pre-exit", variables("", "BUILDKITE_JOB_ID=1 "+words)).result
		}
		results{
			passed:                            audit.JobSucceeded,
			"":                                audit.JobFailed, // in its checkout
			"BUILDKITE_COMMAND_EXIT_STATUS=1": audit.JobFailed,
			passed + "BUILDKITE_LAST_HOOK_EXIT_STATUS=1":                 audit.JobFailed,
			passed + "BUILDKITE_JOB_CANCELLED=true":                      audit.JobCancelled,
			passed + `BUILDKITE_PLUGINS=["./own"]`:                       unknown,
			uploads:                                                      unknown,
			uploads + "SCRUB_AFTER_ARTIFACTS=0":                          unknown,
			uploads + "SCRUB_BEFORE_ARTIFACTS=0 SCRUB_AFTER_ARTIFACTS=0": audit.JobSucceeded,
			uploads + "SCRUB_BEFORE_ARTIFACTS=1 SCRUB_AFTER_ARTIFACTS=0": audit.JobFailed,
		}.check(t, read)
		if got := call(t, "buildkite", "pre-exit", variables("", "BUILDKITE_JOB_ID=1"), oldHooks).result; got != unknown {
			t.Errorf("old hooks give %q", got)
		}
	})
}

func TestResultAtGitLabsCleanup(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{}, func(m *boxtest.Machine) {
		const passed = "CI_JOB_STATUS=success build_script=0 "
		results{
			passed:                    audit.JobSucceeded,
			passed + "after_script=1": audit.JobSucceeded,
			passed + "after_script=1 AFTER_SCRIPT_IGNORE_ERRORS=false": audit.JobFailed,
			passed + "after_script=":                                   unknown,
			passed + "upload_artifacts_on_success=1":                   audit.JobFailed,
			passed + "upload_artifacts_on_success=":                    unknown,
			"CI_JOB_STATUS=success":                                    unknown,
			"CI_JOB_STATUS=running get_sources=128":                    audit.JobFailed,
			"CI_JOB_STATUS=running build_script=0":                     unknown,
			"CI_JOB_STATUS=timedout build_script=":                     audit.JobFailed,
			"CI_JOB_STATUS=canceled build_script=0":                    audit.JobCancelled,
		}.check(t, func(words string) audit.JobResult {
			m.Sh("rm -rf /tmp/custom")
			for stage, code := range variables("", words) {
				if stage[0] >= 'a' {
					put(t, "/tmp/custom/"+stageNote+stage, code)
				}
			}
			env := variables("CUSTOM_ENV_", "CI_JOB_ID=1 "+words)
			env["JOB_RESPONSE_FILE"] = "/tmp/custom/build_exit_code"
			return call(t, gitlabName, "cleanup", env).result
		})
	})
}
