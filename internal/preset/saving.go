package preset

import "cmp"

// The reasons that presets share for not letting a job save.
const (
	isPullRequest = "it is a pull request"
	isTag         = "it builds a tag"
	isOtherEvent  = "it was not started by a push or a schedule"
	isOtherBranch = "its branch is neither protected nor the default"
	isNotDefault  = "its branch is not the default"
)

// judgeSaving returns why a job that is about to start may not save warm folders, or "".
// No reason quotes the job.
func (j *Job) judgeSaving() string {
	s := j.runner.system()
	if j.runner.hasOldHooks() {
		return "its hooks are from an older scrub; `" + j.runner.initCommand() + "` brings them up to date"
	}
	if j.Labels.Repository == "" {
		return "its repository is unknown"
	}
	var doubt string
	switch {
	case j.Labels.Trust != trustInternal:
		doubt = "it comes from a fork"
	case s.forgeable && !j.trusted:
		doubt = "a pipeline can forge its labels here; if none would, set trusted = true under [runner] in the policy"
	}
	return cmp.Or(s.whyNotSave(j), doubt)
}

// hasOldHooks reports whether what was installed keeps a job's event or its result from scrub.
func (r *Runner) hasOldHooks() bool {
	return r.Program == "" && (!r.Served || r.system().serving.verdict == nil)
}
