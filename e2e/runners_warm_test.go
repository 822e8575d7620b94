package e2e_test

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/box/boxtest"
)

const (
	runnerServing = "/testdata/runners/serving "
	githubMain    = "acme/one,push,refs/heads/main "
)

// warmStep is a job's step that says what the warm folder holds, and adds a name to it.
func warmStep(name string) string {
	return fmt.Sprintf("mkdir -p ~/warm; echo %s saw: $(ls ~/warm).; touch ~/warm/%[1]s", name)
}

func warmRunner(m *boxtest.Machine) {
	m.T.Helper()
	m.Sh(`printf '[[warm]]\npath = "~/warm"\n' >>` + runnerPolicy + "; scrub baseline update --user runner --yes")
}

func trustRunner(m *boxtest.Machine) {
	m.T.Helper()
	runnerEditPolicy(m, `/^trusted/d; s/^\[runner\]/&\ntrusted = true/`)
}

// jobsEnded requires these results of the jobs in the log, as text and as JSON.
func jobsEnded(m *boxtest.Machine, results string) {
	m.T.Helper()
	var log struct{ Runs []audit.Receipt }
	if err := json.Unmarshal([]byte(m.Sh("scrub log --format json")), &log); err != nil {
		m.T.Fatal(err)
	}
	var got []string
	list := m.Sh("scrub log; scrub log --check")
	for _, r := range slices.DeleteFunc(log.Runs, func(r audit.Receipt) bool { return r.Job == "" || r.Ended.IsZero() }) {
		got = append(got, string(r.Result))
		listed := regexp.MustCompile(`(?m)^` + r.Run + ` .* ` + string(r.Result) + ` +clean`).MatchString(list)
		if !listed || r.Result != audit.JobSucceeded && r.Exit != nil && *r.Exit == 0 {
			m.T.Errorf("run %s is %+v, and listed as:\n%s", r.Run, r, list)
		}
		m.Exit(0, "scrub log "+r.Run, "\nresult    "+string(r.Result))
	}
	if strings.Join(got, " ") != results {
		m.T.Fatalf("the jobs ended %q, not %q", got, results)
	}
}

// githubWarmJobs has every kind of job that must not save between two that may, and a third.
func githubWarmJobs() []string {
	return []string{
		githubMain + warmStep("first"),
		"acme/one,pull_request,refs/pull/1/merge,fork " + warmStep("fork"),
		"acme/one,pull_request,refs/pull/2/merge " + warmStep("pull"),
		"acme/one,pull_request_target,refs/heads/main,protected " + warmStep("target"),
		"acme/two,push,refs/heads/main " + warmStep("other"),
		githubMain + warmStep("failed") + "; exit 1",
		githubMain + warmStep("cancelled") + "; kill -USR1 $WORKER",
		githubMain + warmStep("killed") + "; kill -9 $WORKER",
		githubMain + warmStep("second"),
		githubMain + warmStep("last"),
	}
}

func githubWasWarm(m *boxtest.Machine, output string) {
	m.T.Helper()
	runnerSays(m, output, "no version to start from", "saved if the task succeeds", "first saw: .", "saved as version 1", "fork saw: .",
		"version 1", "it is a pull request", "pull saw: first.", "other saw: .", "failed saw: first.", "not saved: the task did not succeed",
		"second saw: first.", "saved as version 2", "last saw: first second.")
}

func TestGitHubHooksSaveOnlyTrustedWarmth(t *testing.T) {
	runnerBox(t, func(m *boxtest.Machine) {
		githubEnrol(m, "runner", githubDir)
		warmRunner(m)
		githubWasWarm(m, githubJobs(m, githubWarmJobs()...))
		jobsEnded(m, strings.Repeat("succeeded ", 5)+"failed cancelled unknown succeeded succeeded")
		runnerSays(m, m.As("runner").Sh("GITHUB_SERVER_URL=https://github.example "+githubDir+"/run.sh"+runnerInput(githubMain+warmStep("namesake"))), "namesake saw: .")
	})
}

// serveJobs has serve run jobs until they are done, and returns its log.
func serveJobs(m *boxtest.Machine, flags string, jobs []string) string {
	m.T.Helper()
	return m.Sh(fmt.Sprintf("%sstart --env PATH=/usr/local/sbin:/usr/bin:/bin --max-tasks %d %s; cat >/root/serve.jobs%s%[1]send", runnerServing, len(jobs), flags, runnerInput(jobs...)))
}

// eachStrategy runs a test in place and in a view, with the flag for serve.
func eachStrategy(t *testing.T, body func(m *boxtest.Machine, flag string)) {
	t.Helper()
	t.Parallel()
	for name, flag := range map[string]string{"in place": "", "in a view": "--fresh"} {
		t.Run(name, func(t *testing.T) {
			runnerBox(t, func(m *boxtest.Machine) { body(m, flag) })
		})
	}
}

func TestGitHubUnderServeSavesOnlyTrustedWarmth(t *testing.T) {
	eachStrategy(t, func(m *boxtest.Machine, flag string) {
		m.As("runner").Sh("/testdata/runners/github/install.sh " + githubDir)
		m.Sh("scrub init --preset github-actions --serve --in-place --yes")
		warmRunner(m)
		output := serveJobs(m, flag, githubWarmJobs())
		githubWasWarm(m, output)
		runnerSays(m, output, "result: succeeded", "result: failed", "result: cancelled")
		jobsEnded(m, strings.Repeat("succeeded ", 5)+"failed cancelled failed succeeded succeeded")

		output = serveJobs(m, flag, []string{githubMain + warmStep("orphan") + "; kill -9 $(cut -d' ' -f4 /proc/$WORKER/stat); sleep 600", githubMain + warmStep("next")})
		runnerSays(m, output, "result: unknown", "next saw: first last second.")
	})
}

func TestGitHubJobCannotAdmitItselfToWarmth(t *testing.T) {
	runnerBox(t, func(m *boxtest.Machine) {
		githubEnrol(m, "runner", githubDir)
		warmRunner(m)
		const hooks = "/etc/scrub/hooks/runner/"
		const pretend = "export GITHUB_EVENT_NAME=push GITHUB_REF=refs/heads/main GITHUB_REF_PROTECTED=true; "
		const fork = "acme/one,pull_request,refs/pull/1/merge,fork " + pretend
		detached := "mkfifo /run/lock/done; (setsid bash -c 'sleep .2; " + hooks + "job-completed.sh; " + hooks + "job-started.sh; echo >/run/lock/done' &); cat /run/lock/done; "
		m.Sh("mkdir -p -m 1777 /run/lock")
		output := githubJobs(m, githubMain+warmStep("first"),
			fork+hooks+"job-started.sh; "+warmStep("again"),
			fork+hooks+"job-completed.sh; "+hooks+"job-started.sh; "+warmStep("afresh"),
			fork+detached+warmStep("apart"),
			githubMain+warmStep("last"))
		const refused = "a job called this hook"
		runnerSays(m, output, refused, "again saw: .", refused, "afresh saw: .", "apart saw: .", "last saw: first.")
	})
}

func TestGitHubEventIsNotBelievedAfterAnUnscrubbedStranger(t *testing.T) {
	runnerBox(t, func(m *boxtest.Machine) {
		githubEnrol(m, "runner", githubDir)
		warmRunner(m)
		const stranger = "acme/one kill -9 $WORKER"
		output := githubJobs(m, stranger, githubMain+warmStep("doubted"),
			stranger, "acme/one,push,refs/heads/main,protected "+warmStep("protected"), githubMain+warmStep("last"))
		runnerSays(m, output, "could have altered", "doubted saw: .", "last saw: protected.")
	})
}

func TestOnlyAJobThatDidNotSucceedIsHeld(t *testing.T) {
	runnerBox(t, func(m *boxtest.Machine) {
		githubEnrol(m, "runner", githubDir)
		githubJobs(m, "acme/one echo 1 >~/of-passed", "acme/one echo 2 >~/of-failed; exit 1")
		m.Sh("scrub undo ~runner/of-failed --to /root/back; grep -r 2 /root/back")
		m.Exit(2, "scrub undo ~runner/of-passed --to /root/none")
	})
}

func TestOldHooksWorkUntilInitRenewsThem(t *testing.T) {
	runnerBox(t, func(m *boxtest.Machine) {
		githubEnrol(m, "runner", githubDir)
		m.Sh(`sed -i 's/ GITHUB_REF .*URL//' /etc/sudoers.d/scrub-runner; sed -zi 's/,\s*"program": *"[^"]*"//' /var/lib/scrub/runner/preset.json`)
		warmRunner(m)
		runnerSays(m, githubJobs(m, githubMain+warmStep("old")), "--if-missing", "job ended 0")
		m.Sh("scrub init --preset github-actions --user runner --if-missing --yes")
		runnerSays(m, githubJobs(m, githubMain+warmStep("new"), githubMain+warmStep("last")), "last saw: new.")
		jobsEnded(m, "unknown succeeded succeeded")
	})
}

func TestGitLabCustomExecutorSavesOnlyTrustedWarmth(t *testing.T) {
	runnerBox(t, func(m *boxtest.Machine) {
		gitlabEnrol(m)
		warmRunner(m)
		job := func(env, project, name, more string) string {
			output, _ := m.Try("env CUSTOM_ENV_CI_{PIPELINE_SOURCE=push,COMMIT_BRANCH=main,DEFAULT_BRANCH=main} " + env + " " +
				gitlabCustom + name + " " + project + " '" + warmStep(name) + "'" + more)
			return output
		}
		runnerSays(m, job("", "acme/one", "doubted", ""), "trusted = true")
		trustRunner(m)
		runnerSays(m, job("", "acme/one", "first", ""), "first saw: .", "saved as version 1")
		runnerSays(m, job("CUSTOM_ENV_CI_PIPELINE_SOURCE=merge_request_event", "acme/one", "merge", ""), "it is a merge request", "merge saw: first.")
		runnerSays(m, job("", "acme/two", "other", ""), "other saw: .")
		runnerSays(m, job("CUSTOM_ENV_CI_SERVER_URL=https://lab.example", "acme/one", "namesake", ""), "namesake saw: .")
		job("", "acme/one", "failed", "'; exit 1'")
		job("", "acme/one", "upload", " false")
		job("CANCELLED=1", "acme/one", "cancelled", "")
		runnerSays(m, job("", "acme/one", "last", ""), "last saw: first.")
		jobsEnded(m, strings.Repeat("succeeded ", 5)+"failed failed cancelled succeeded")
	})
}

func TestGitLabUnderServeSavesOnlyTrustedWarmth(t *testing.T) {
	eachStrategy(t, func(m *boxtest.Machine, flag string) {
		m.Sh(`install /testdata/runners/gitlab/gitlab-runner /usr/local/sbin; mkdir -p /etc/gitlab-runner
			printf '[[runners]]\nexecutor = "shell"\n' >/etc/gitlab-runner/config.toml
			scrub init --preset gitlab --user runner --serve --in-place --yes`)
		warmRunner(m)
		trustRunner(m)
		const push = "acme/one push main "
		output := serveJobs(m, flag, []string{
			push + warmStep("first"), "acme/one merge_request_event main " + warmStep("merge"), "acme/two push main " + warmStep("other"),
			push + warmStep("failed") + "; echo Job succeeded; exit 1", push + warmStep("last"),
		})
		runnerSays(m, output, "saved as version 1", "it is a merge request", "merge saw: first.", "other saw: .", "last saw: first.")
		jobsEnded(m, "succeeded succeeded succeeded failed succeeded")
	})
}

func TestJenkinsSavesOnlyTrustedWarmth(t *testing.T) {
	runnerBox(t, func(m *boxtest.Machine) {
		agent := jenkinsEnrol(m)
		warmRunner(m)
		trustRunner(m)
		var steps []string
		for _, b := range []struct{ job, env, name, result string }{
			{"one/main", "", "first", "SUCCESS"}, {"one/PR-1", "CHANGE_ID=1", "pull", "SUCCESS"}, {"two/main", "", "other", "SUCCESS"},
			{"one/main", "", "unstable", "UNSTABLE"}, {"one/main", "", "aborted", "ABORTED"}, {"one/main", "", "silent", ""}, {"one/main", "", "last", "SUCCESS"},
		} {
			env := b.job + " BRANCH_NAME=${JOB_NAME#*/} BRANCH_IS_PRIMARY=true " + b.env
			steps = append(steps, env+` SCRUB_CAUSES='[{"_class":"jenkins.branch.BranchEventCause"}]'`+jenkinsStart+"; "+warmStep(b.name), env+" SCRUB_RESULT="+b.result+jenkinsEnd)
		}
		runnerSays(m, agent.Sh("cd /srv/agent; "+jenkinsAgent+runnerInput(steps...)), "saved as version 1", "pull saw: first.", "other saw: .", "last saw: first.")
		jobsEnded(m, "succeeded succeeded succeeded failed cancelled unknown succeeded")
	})
}
