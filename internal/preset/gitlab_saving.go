package preset

func gitlabWhyNotSave(j *Job) string {
	env := j.gitlabVariable
	source, branch := env("CI_PIPELINE_SOURCE"), env("CI_COMMIT_BRANCH")
	switch {
	case source == "merge_request_event", source == "external_pull_request_event", env("CI_MERGE_REQUEST_PROJECT_PATH") != "":
		return "it is a merge request"
	case source != "push" && source != "schedule":
		return isOtherEvent
	case env("CI_COMMIT_TAG") != "":
		return isTag
	case branch == "" || env("CI_COMMIT_REF_PROTECTED") != "true" && branch != env("CI_DEFAULT_BRANCH"):
		return isOtherBranch
	case !j.event.direct:
		return "the shell executor tells no hook how a job has ended; `" + j.runner.initCommand() + "` replaces it"
	}
	return ""
}

// gitlabVariable reads one of the job's. The custom executor gives them a prefix.
func (j *Job) gitlabVariable(name string) string {
	if j.event.direct {
		name = "CUSTOM_ENV_" + name
	}
	return j.getenv(name)
}
