package preset

import (
	"slices"
	"strings"

	"github.com/scrub/scrub/internal/ledger"
)

// buildkiteWhyNotSave goes by the server's own variables, which win over those of the
// pipeline, the build and the step. A build that a person, the API or a trigger step has
// started may name any commit, under any branch.
func buildkiteWhyNotSave(j *Job) string {
	env := j.described
	j.restsOnFile = true
	source, event, branch := env["BUILDKITE_SOURCE"], env["BUILDKITE_GITHUB_EVENT"], env["BUILDKITE_BRANCH"]
	switch pull := env["BUILDKITE_PULL_REQUEST"]; {
	case pull == "" || env["BUILDKITE_PIPELINE_SLUG"] == "":
		return "the agent did not describe it in BUILDKITE_ENV_JSON_FILE; use a newer agent"
	case pull != "false", strings.HasPrefix(branch, mergeQueue):
		return isPullRequest
	case source != "schedule" && source != "webhook", event != "" && event != "push":
		return isOtherEvent
	case env["BUILDKITE_TAG"] != "":
		return isTag
	case branch == "" || branch != env["BUILDKITE_PIPELINE_DEFAULT_BRANCH"]:
		return isNotDefault
	}
	return ""
}

// buildkiteWithinJob reports whether a bootstrap has called the hook that comes before it.
func buildkiteWithinJob(j *Job, _ *ledger.Record) bool {
	return slices.ContainsFunc(j.chain, func(p process) bool { return p.runs("buildkite-agent") && slices.Contains(p.args, "bootstrap") })
}
