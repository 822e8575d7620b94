package preset

import (
	"path/filepath"
	"strconv"
	"strings"

	"github.com/scrub/scrub/audit"
)

// gitlabResult is for the custom executor's cleanup. The runner sets CI_JOB_STATUS once,
// when the script has ended, so the stages after that must have ended well too.
func gitlabResult(j *Job) audit.JobResult {
	stages := gitlabStages(j.getenv("JOB_RESPONSE_FILE"))
	result := unknown
	switch status := j.gitlabVariable("CI_JOB_STATUS"); {
	case status == "canceled":
		return audit.JobCancelled
	case status == "failed", status == "timedout":
		return audit.JobFailed
	case status == "success" && len(stages) > 0:
		result = audit.JobSucceeded
	}
	ignores, err := strconv.ParseBool(j.gitlabVariable("AFTER_SCRIPT_IGNORE_ERRORS"))
	harmless := map[string]bool{"cleanup_file_variables": true, "after_script": ignores || err != nil}
	for stage, code := range stages {
		switch {
		case code == "": // it was killed, and the runner does not say why
			result = unknown
		case code != "0" && !harmless[stage]:
			return audit.JobFailed
		}
	}
	return result
}

// gitlabStages returns the exit code of the last attempt at each stage, which stageWrapper has
// left beside the runner's own file.
func gitlabStages(jobFile string) map[string]string {
	if !filepath.IsAbs(jobFile) {
		return nil
	}
	stages := map[string]string{}
	for _, path := range matching(filepath.Dir(jobFile), stageNote+"*") {
		code, _ := readConfig(path) // then it is unknown
		stages[strings.TrimPrefix(filepath.Base(path), stageNote)] = strings.TrimSpace(string(code))
	}
	return stages
}

const stageNote = "scrub-stage-"
