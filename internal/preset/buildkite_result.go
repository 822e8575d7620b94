package preset

import (
	"path/filepath"

	"github.com/scrub/scrub/audit"
)

// buildkiteResult is for pre-exit. The agent sets the command's status only if the job got
// that far, and stops a phase at the first hook that fails.
func buildkiteResult(j *Job) audit.JobResult {
	env := j.getenv
	failed := func(status string) bool { return status != "" && status != "0" }
	switch {
	case env("BUILDKITE_JOB_CANCELLED") != "":
		return audit.JobCancelled
	case env("BUILDKITE_COMMAND_EXIT_STATUS") != "0", failed(env("BUILDKITE_LAST_HOOK_EXIT_STATUS")), failed(env("SCRUB_BEFORE_ARTIFACTS")):
		return audit.JobFailed
	case env("BUILDKITE_ARTIFACT_PATHS") == "", env("SCRUB_BEFORE_ARTIFACTS") != "" && env("SCRUB_AFTER_ARTIFACTS") != "":
		return audit.JobSucceeded
	case env("SCRUB_AFTER_ARTIFACTS") == "" && ours(filepath.Join(j.runner.Hooks, "post-artifact")):
		return audit.JobFailed
	}
	return unknown
}

// marker is a hook of one line, which the agent sources.
type marker struct{ hook, line string }

// buildkiteMarkers tell pre-exit what the agent does not: whether the upload of artifacts
// has succeeded, and whether a hook had failed before it.
func buildkiteMarkers() []marker {
	return []marker{
		{"pre-artifact", `export SCRUB_BEFORE_ARTIFACTS="${BUILDKITE_LAST_HOOK_EXIT_STATUS:-0}"`},
		{"post-artifact", "export SCRUB_AFTER_ARTIFACTS=0"},
	}
}
