package preset

import (
	"encoding/json"
	"slices"

	"github.com/scrub/scrub/audit"
)

// Jenkins tells a step neither why its build began nor how it is going, so the pipeline does.
const (
	jenkinsCauses = `withEnv(["SCRUB_CAUSES=${currentBuild.buildCauses}"])`
	jenkinsStatus = `withEnv(["SCRUB_RESULT=${currentBuild.currentResult}"])`
)

func jenkinsWhyNotSave(j *Job) string {
	env := j.getenv
	switch {
	case env("CHANGE_ID") != "":
		return isPullRequest
	case env("TAG_NAME") != "":
		return isTag
	case env("BRANCH_IS_PRIMARY") != "true":
		return isNotDefault
	case env("SCRUB_CAUSES") == "":
		return "its cause is unknown; call the hook inside " + jenkinsCauses + ", with trusted = true under [runner] in the policy"
	case !pushedOrScheduled(env("SCRUB_CAUSES")):
		return isOtherEvent
	}
	return ""
}

// pushedOrScheduled reports whether that is so of each of a build's causes.
func pushedOrScheduled(text string) bool {
	type cause struct {
		Class string `json:"_class"`
	}
	known := []cause{
		{"jenkins.branch.BranchEventCause"}, {"jenkins.branch.BranchIndexingCause"}, {"com.cloudbees.jenkins.GitHubPushCause"},
		{"hudson.triggers.SCMTrigger$SCMTriggerCause"}, {"hudson.triggers.TimerTrigger$TimerTriggerCause"},
	}
	var causes []cause
	if json.Unmarshal([]byte(text), &causes) != nil {
		return false
	}
	return len(causes) > 0 && !slices.ContainsFunc(causes, func(c cause) bool { return !slices.Contains(known, c) })
}

func jenkinsResult(j *Job) audit.JobResult {
	return map[string]audit.JobResult{
		"SUCCESS": audit.JobSucceeded, "UNSTABLE": audit.JobFailed, "FAILURE": audit.JobFailed,
		"ABORTED": audit.JobCancelled, "NOT_BUILT": audit.JobCancelled,
	}[j.getenv("SCRUB_RESULT")]
}
