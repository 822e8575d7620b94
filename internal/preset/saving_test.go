package preset

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/scrub/scrub/internal/box/boxtest"
	"github.com/scrub/scrub/rules"
)

func trusted(_ *Runner, p *rules.Policy)  { p.Runner.Trusted = true }
func served(r *Runner, _ *rules.Policy)   { r.Served = true }
func oldHooks(r *Runner, _ *rules.Policy) { r.Program = "" }

// variables reads words of NAME=VALUE, of which the last for a name wins.
func variables(prefix, words string) map[string]string {
	env := map[string]string{}
	for word := range strings.FieldsSeq(words) {
		name, value, _ := strings.Cut(word, "=")
		env[prefix+name] = value
	}
	return env
}

// wantRefusal requires a reason with this text in it, or for "" that the job may save.
func wantRefusal(t *testing.T, about string, j *Job, why string) {
	t.Helper()
	if got := j.Ticket(); got.SaveWarm != (why == "") || !strings.Contains(got.WhyNotSave, why) {
		t.Errorf("%s: saves is %t, for %q; want %q", about, got.SaveWarm, got.WhyNotSave, why)
	}
}

func TestWhoSavesUnderGitHub(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{}, func(*boxtest.Machine) {
		const push = "REPOSITORY=acme/one EVENT_NAME=push REF=refs/heads/main REF_PROTECTED=false "
		const own = `{"full_name": "acme/one"}`
		put(t, "/workspace"+githubEventFile, `{"repository": {"default_branch": "main"}, "pull_request": {"head": {"repo": `+own+`}}}`)
		for change, why := range map[string]string{
			"":                    "",
			"EVENT_NAME=schedule": "",
			"REF=refs/heads/release REF_PROTECTED=true": "",
			"REF=refs/heads/topic":                      isOtherBranch,
			"REF=main":                                  isOtherBranch,
			"REF= REF_PROTECTED=true":                   isOtherBranch,
			"REF=refs/tags/main REF_PROTECTED=true":     isTag,
			"REF=refs/heads/gh-readonly-queue/main/pr-1 REF_PROTECTED=true": isPullRequest,
			"EVENT_NAME=pull_request REF=refs/pull/1/merge":                 isPullRequest,
			"EVENT_NAME=pull_request_target REF_PROTECTED=true":             isPullRequest,
			"EVENT_NAME=workflow_run REF_PROTECTED=true":                    isOtherEvent,
			"EVENT_NAME=issue_comment":                                      isOtherEvent,
			"EVENT_NAME=workflow_dispatch":                                  isOtherEvent,
			"EVENT_NAME=merge_group":                                        isOtherEvent,
			"EVENT_NAME=":                                                   isOtherEvent,
			"REPOSITORY=":                                                   "repository is unknown",
		} {
			wantRefusal(t, change, call(t, githubName, "job-started", variables("GITHUB_", push+change)), why)
		}
		env := variables("GITHUB_", push)
		wantRefusal(t, "old hooks", call(t, githubName, "job-started", env, oldHooks), "--if-missing")
		put(t, "/workspace"+githubEventFile, "{")
		wantRefusal(t, "a damaged event", call(t, githubName, "job-started", env), isOtherBranch)
		env["GITHUB_REF_PROTECTED"] = "true"
		wantRefusal(t, "old hooks under serve", call(t, githubName, "job-started", env, oldHooks, served), "")
	})
}

func TestWhoSavesUnderBuildkite(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{}, func(*boxtest.Machine) {
		const push = "REPO=git@host:acme/one.git PIPELINE_SLUG=one SOURCE=webhook PULL_REQUEST=false BRANCH=main PIPELINE_DEFAULT_BRANCH=main "
		const file = "/tmp/job-env-json-1"
		env := variables("BUILDKITE_", "JOB_ID=1 ENV_JSON_FILE="+file)
		for change, why := range map[string]string{
			"":                                 "",
			"GITHUB_EVENT=push":                "",
			"SOURCE=schedule":                  "",
			"BRANCH=topic":                     isNotDefault,
			"BRANCH= PIPELINE_DEFAULT_BRANCH=": isNotDefault,
			"TAG=main":                         isTag,
			"PULL_REQUEST=7":                   isPullRequest,
			"PULL_REQUEST_REPO=https://host/x": "fork",
			"PULL_REQUEST=":                    "did not describe",
			"PIPELINE_SLUG=":                   "did not describe",
			"GITHUB_EVENT=issue_comment":       isOtherEvent,
			"SOURCE=trigger_job":               isOtherEvent,
			"SOURCE=api":                       isOtherEvent,
			"SOURCE=ui":                        isOtherEvent,
			"SOURCE=":                          isOtherEvent,
			"REPO=":                            "repository is unknown",
		} {
			text, _ := json.Marshal(variables("BUILDKITE_", push+change))
			put(t, file, string(text))
			wantRefusal(t, change, call(t, "buildkite", "pre-bootstrap", env), why)
		}
		put(t, file, "BUILDKITE_"+strings.ReplaceAll(strings.TrimSpace(push), " ", "\nBUILDKITE_"))
		wantRefusal(t, "the shell's format", call(t, "buildkite", "pre-bootstrap", env), "did not describe")
		wantRefusal(t, "old hooks", call(t, "buildkite", "pre-bootstrap", env, oldHooks, served), "--if-missing --serve")
	})
}

func TestWhoSavesUnderGitLab(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{}, func(*boxtest.Machine) {
		const push = "JOB_ID=1 PROJECT_PATH=acme/one PIPELINE_SOURCE=push COMMIT_BRANCH=main DEFAULT_BRANCH=main "
		for change, why := range map[string]string{
			"":                         "",
			"PIPELINE_SOURCE=schedule": "",
			"COMMIT_BRANCH=release COMMIT_REF_PROTECTED=true":        "",
			"COMMIT_BRANCH=topic":                                    isOtherBranch,
			"COMMIT_BRANCH= DEFAULT_BRANCH=":                         isOtherBranch,
			"COMMIT_BRANCH= COMMIT_TAG=v1 COMMIT_REF_PROTECTED=true": isTag,
			"PIPELINE_SOURCE=merge_request_event":                    "merge request",
			"PIPELINE_SOURCE=external_pull_request_event":            "merge request",
			"MERGE_REQUEST_SOURCE_PROJECT_PATH=x/one":                "fork",
			"PIPELINE_SOURCE=parent_pipeline":                        isOtherEvent,
			"PIPELINE_SOURCE=trigger":                                isOtherEvent,
			"PIPELINE_SOURCE=":                                       isOtherEvent,
			"PROJECT_PATH=":                                          "repository is unknown",
		} {
			wantRefusal(t, "custom: "+change, call(t, gitlabName, "prepare", variables("CUSTOM_ENV_CI_", push+change), trusted), why)
		}
		wantRefusal(t, "custom", call(t, gitlabName, "prepare", variables("CUSTOM_ENV_CI_", push)), "trusted = true")
		wantRefusal(t, "shell", call(t, gitlabName, "pre-build", variables("CI_", push), trusted), "shell executor")
	})
}

func TestWhoSavesUnderJenkins(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{}, func(*boxtest.Machine) {
		const pushed, replayed = `{"_class":"jenkins.branch.BranchEventCause"}`, `{"_class":"org.jenkinsci.plugins.workflow.cps.replay.ReplayCause"}`
		const push = "JOB_NAME=acme/one/main BRANCH_NAME=main BRANCH_IS_PRIMARY=true SCRUB_CAUSES=[" + pushed + "] "
		for change, why := range map[string]string{
			"": "",
			`SCRUB_CAUSES=[{"_class":"hudson.triggers.TimerTrigger$TimerTriggerCause"}]`: "",
			"SCRUB_CAUSES=[" + pushed + "," + replayed + "]":                             isOtherEvent,
			"SCRUB_CAUSES=[]":    isOtherEvent,
			"SCRUB_CAUSES=null":  isOtherEvent,
			"SCRUB_CAUSES=":      "currentBuild.buildCauses",
			"BRANCH_IS_PRIMARY=": isNotDefault,
			"CHANGE_ID=7":        isPullRequest,
			"CHANGE_FORK=x":      "fork",
			"TAG_NAME=v1":        isTag,
			"JOB_NAME=":          "repository is unknown",
		} {
			wantRefusal(t, change, call(t, "jenkins", "start", variables("", push+change), trusted), why)
		}
		wantRefusal(t, "by default", call(t, "jenkins", "start", variables("", push)), "trusted = true")
	})
}
