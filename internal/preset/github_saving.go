package preset

import (
	"encoding/json"
	"strings"

	"github.com/scrub/scrub/internal/ledger"
	"github.com/scrub/scrub/internal/sys/proc"
)

// githubWhyNotSave goes by the variables of the `github` context. The runner gives a hook
// those, and nothing of the workflow's `env`.
func githubWhyNotSave(j *Job) string {
	event := j.getenv("GITHUB_EVENT_NAME")
	branch, isBranch := strings.CutPrefix(j.getenv("GITHUB_REF"), "refs/heads/")
	switch {
	case strings.HasPrefix(event, "pull_request"), strings.HasPrefix(branch, mergeQueue):
		return isPullRequest
	case event != "push" && event != "schedule":
		return isOtherEvent
	case strings.HasPrefix(j.getenv("GITHUB_REF"), "refs/tags/"):
		return isTag
	case !isBranch || branch == "":
		return isOtherBranch
	case event == "schedule": // only the default branch has schedules
		return ""
	case strings.EqualFold(j.getenv("GITHUB_REF_PROTECTED"), "true"):
		return ""
	}
	var pushed struct {
		Repository struct {
			Default string `json:"default_branch"`
		}
	}
	j.restsOnFile = true
	text, err := j.readFile(j.runner.Work + githubEventFile)
	if err != nil || json.Unmarshal(text, &pushed) != nil || pushed.Repository.Default != branch {
		return isOtherBranch
	}
	return ""
}

// mergeQueue begins the branches on which GitHub tries pull requests before it merges them.
const mergeQueue = "gh-readonly-queue/"

// githubWithinJob reports whether the hook's worker was there when the last task began. Each job has a new one.
func githubWithinJob(j *Job, record *ledger.Record) bool {
	worker, found := j.githubWorker()
	return found && record.Boot == proc.Boot() && worker.Start <= record.Began
}

func (j *Job) githubWorker() (process, bool) {
	return j.outermost(func(p process) bool { return p.runs("Runner.Worker") })
}
