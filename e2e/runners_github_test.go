package e2e_test

import (
	"strings"
	"testing"

	"github.com/scrub/scrub/internal/box/boxtest"
)

const githubDir = "/home/runner/actions-runner"

// githubEnrol installs a runner, enrols it and does what init says to.
func githubEnrol(m *boxtest.Machine, user, dir string) {
	m.T.Helper()
	m.As(user).Sh("/testdata/runners/github/install.sh " + dir)
	githubInit(m, user, dir)
}

func githubInit(m *boxtest.Machine, user, dir string) {
	m.T.Helper()
	m.Sh("scrub init --preset github-actions --yes --user " + user + " | grep ^ACTIONS_RUNNER_HOOK >>" + dir + "/.env")
}

func githubJobs(m *boxtest.Machine, jobs ...string) string {
	m.T.Helper()
	output := m.As("runner").Sh(githubDir + "/run.sh" + runnerInput(jobs...))
	awaitWatchdog(m)
	return output
}

// githubStart starts a runner that waits for githubSend's jobs.
func githubStart(m *boxtest.Machine, user, dir string) {
	m.T.Helper()
	githubAwait(m, "mkfifo /run/jobs; runuser -l "+user+" -c "+dir+"/run.sh >/var/log/runner 2>&1 <>/run/jobs &", "listening")
}

func githubSend(m *boxtest.Machine, job, awaited string) string {
	m.T.Helper()
	return githubAwait(m, "cat 1<>/run/jobs"+runnerInput(job), awaited)
}

// githubAwait runs a script, and returns the runner's output once that has the text.
func githubAwait(m *boxtest.Machine, script, text string) string {
	m.T.Helper()
	return m.Exit(0, script+"\nuntil grep -qs '"+text+"' /var/log/runner || ((SECONDS > 120)); do sleep 0.05; done; cat /var/log/runner", text)
}

func TestGitHubJobsBackToBack(t *testing.T) {
	runnerBox(t, func(m *boxtest.Machine) {
		githubEnrol(m, "runner", githubDir)
		output := githubJobs(m,
			"acme/one "+runnerLook+"; "+runnerLitter+` $RUNNER_TOOL_CACHE/go/version $RUNNER_TEMP/x ../../../_diag/x ../../_actions/x ../../../x`,
			"acme/two "+runnerLook+`; test ! -e ../../one; echo "go $(cat $RUNNER_TOOL_CACHE/go/version)."`)
		runnerSays(m, output, "saw nothing", "littered", "::notice", "summary: ", "job ended 0", "saw nothing", "go 1.26.", "job ended 0")
		m.Sh(runnerLook + " runner; grep -q JOB_COMPLETED " + githubDir + "/.env; test $(ls " + githubDir + "/_diag/Worker_* | wc -l) = 1")
		m.Exit(0, "scrub log", "acme/one", "acme/two")
		m.Exit(0, "scrub --verify >/dev/null; scrub survivors", ".credentials")
	})
}

func TestGitHubJobIsHeldWithTheRunnersLogOfIt(t *testing.T) {
	runnerBox(t, func(m *boxtest.Machine) {
		githubEnrol(m, "runner", githubDir)
		output := githubJobs(m, "acme/one echo broken >core; echo why | tee -a ../../../_diag/Worker_*; exit 1", "acme/two true")
		failed, next, _ := strings.Cut(output, "job ended 1")
		runnerSays(m, failed, "the task failed, so its files were set aside")
		runnerOmits(m, next, "set aside")
		run := strings.TrimSpace(m.Sh("scrub log | awk '/acme.one/ { print $1 }'"))
		m.Exit(0, "scrub undo "+run+" --to /root/job; cd /root/job"+githubDir+"; cat _work/one/one/core _diag/Worker_*", "broken", "why")
	})
}

func TestGitHubGateScrubsAfterAKilledJobAndNamesNothing(t *testing.T) {
	runnerBox(t, func(m *boxtest.Machine) {
		githubEnrol(m, "runner", githubDir)
		output := githubJobs(m, "acme/one "+runnerLitter+" ~/private-name; kill -9 $WORKER", "acme/one "+runnerLook)
		runnerSays(m, output, "littered", "job ended 137", "start hook ended 0", "saw nothing", "job ended 0")
		runnerOmits(m, output, "private-name")
	})
}

func TestGitHubSelfUpdateSurvivesUnlessItIsOff(t *testing.T) {
	// A package's documentation holds example tokens; this one is built at run time.
	update := `cd ` + githubDir + `; mv bin bin.2.1.0; cp -r bin.2.1.0 bin.2.2.0; ln -s $PWD/bin.2.2.0 bin; mkdir externals.2.2.0
		echo "token = ghp_$(head -c 99 /dev/urandom | base64 -w0 | tr -dc a-zA-Z0-9 | cut -c-36)" >externals.2.2.0/README; mkdir binary`
	t.Run("on", func(t *testing.T) {
		runnerBox(t, func(m *boxtest.Machine) {
			githubEnrol(m, "runner", githubDir)
			m.Task(update)
			runnerSays(m, githubJobs(m, "acme/one true"), "job ended 0")
			m.Sh("scrub --verify; cd " + githubDir + "; test -L bin -a -f externals.2.2.0/README -a ! -e binary")
		})
	})
	t.Run("off", func(t *testing.T) {
		runnerBox(t, func(m *boxtest.Machine) {
			m.Task("/testdata/runners/github/install.sh " + githubDir + `; sed -i 's/}/, "disableUpdate": true}/' ` + githubDir + "/.runner")
			githubInit(m, "runner", githubDir)
			m.Task(update)
			runnerSays(m, githubJobs(m, "acme/one true"), "job ended 0")
			m.Sh("cd " + githubDir + "; test ! -L bin -a -x bin/Runner.Worker -a ! -e externals.2.2.0")
		})
	})
}

func TestGitHubUnderServeOnlyTheListenerCanOpenItsCredential(t *testing.T) {
	t.Parallel()
	for name, flag := range map[string]string{"in place": "", "in a view": "--fresh"} {
		t.Run(name, func(t *testing.T) {
			boxtest.Run(t, boxtest.Needs{Scrub: true, RealRoot: true}, func(m *boxtest.Machine) {
				m.As("runner").Sh("/testdata/runners/github/install.sh " + githubDir)
				m.Sh("scrub init --preset github-actions --serve --in-place --yes")
				const read = `acme/one cd ~/actions-runner; ln .credentials linked; cat .credentials linked /proc/$WORKER/root/$PWD/.credentials || echo denied`
				output := serveJobs(m, flag, []string{read, read})
				runnerSays(m, output, "denied", "job ended 0", "denied", "job ended 0")
				runnerOmits(m, output, "OAuth", "jobs can read")
				m.As("runner").Exit(0, "cat "+githubDir+"/.credentials", "OAuth")
			})
		})
	}
}

func TestGitHubMovesFromHooksToServe(t *testing.T) {
	runnerBox(t, func(m *boxtest.Machine) {
		githubEnrol(m, "runner", githubDir)
		m.Exit(0, "scrub init --preset github-actions --serve --if-missing", "keeps "+githubDir+"/.runner, "+githubDir+"/.credentials")
		runnerEditPolicy(m, `/^\[\[keep\]\]/,/^why/d`)
		output := serveJobs(m, "--fresh", []string{"acme/one echo forged >~/actions-runner/.credentials", "acme/two grep OAuth ~/actions-runner/.credentials"})
		runnerSays(m, output, "job ended 0", "OAuth", "job ended 0")
	})
}

func TestGitHubToolCacheIsWarmedByABaselineUpdate(t *testing.T) {
	runnerBox(t, func(m *boxtest.Machine) {
		githubEnrol(m, "runner", githubDir)
		m.Sh("scrub baseline update --yes -- runuser -u runner -- sh -c 'echo 22 >" + githubDir + "/_work/_tool/node'")
		job := `acme/one echo "node $(cat $RUNNER_TOOL_CACHE/node)."; echo poisoned >$RUNNER_TOOL_CACHE/node`
		runnerSays(m, githubJobs(m, job, job), "node 22.", "job ended 0", "node 22.", "job ended 0")
	})
}

func TestGitHubLabelsSurviveSudoAndRetire(t *testing.T) {
	runnerBox(t, func(m *boxtest.Machine) {
		githubEnrol(m, "runner", githubDir)
		m.Sh(`printf '#!/bin/sh\necho "$@" >>/var/log/systemctl\n' >/usr/local/sbin/systemctl; chmod +x /usr/local/sbin/systemctl`)
		runnerEditPolicy(m, `/^# \[reuse\]/,/on_retire/s/^# //`)
		output := githubJobs(m, "acme/one true", "acme/one true", "rival/one echo intruded", "acme/one echo intruded")
		runnerSays(m, output, "job ended 0", "job ended 0", "start hook ended 3", "start hook ended 3")
		runnerOmits(m, output, "intruded")
		if got, want := m.Sh("grep stop /var/log/systemctl"), "stop --no-block actions.runner.acme.runner.service\n"; got != want {
			t.Fatalf("on_retire ran %q, not %q", got, want)
		}
	})
}

func TestGitHubObserveModeNeverFailsAJob(t *testing.T) {
	runnerBox(t, func(m *boxtest.Machine) {
		githubEnrol(m, "runner", githubDir)
		runnerEditPolicy(m, `s/"enforce"/"observe"/`)
		output := githubJobs(m, "acme/one "+runnerLitter+" ~/private-name", "acme/two ! "+runnerLook+" >/dev/null")
		runnerSays(m, output, "littered", "job ended 0", "job ended 0")
		runnerOmits(m, output, "private-name", "::error")
		m.Sh("rm -r /var/lib/scrub/runner/baseline")
		runnerSays(m, githubJobs(m, "acme/one true"), "scrub: ", "job ended 0")
	})
}

func TestGitHubHookHasADeadline(t *testing.T) {
	runnerBox(t, func(m *boxtest.Machine) {
		githubEnrol(m, "runner", githubDir)
		runnerEditPolicy(m, `s/^\[runner\]/[task]\non_end = ["sleep", "600"]\n\n&\ndeadline = "1s"/`)
		m.Sh("scrub begin; true")
		m.As("runner").Exit(2, "/etc/scrub/hooks/runner/job-completed.sh", "deadline of 1s")
	})
}

func TestGitHubSudoAllowsOnlyTheHooks(t *testing.T) {
	runnerBox(t, func(m *boxtest.Machine) {
		githubEnrol(m, "runner", githubDir)
		hook := strings.Fields(m.Sh("tail -n1 /etc/scrub/hooks/runner/job-completed.sh"))
		command := strings.Join(hook[:len(hook)-1], " ")
		m.As("runner").Exit(0, command)
		m.As("other").Exit(1, command, "password")
		for _, refused := range []string{command + " --state /tmp", "/usr/local/sbin/sudo -n scrub reinstate"} {
			m.As("runner").Exit(1, refused, "password")
		}
		m.As("runner").Exit(1, strings.Replace(command, " -n ", " -n HOME=/tmp ", 1), "not allowed")
	})
}

func TestGitHubEnvironmentCannotSpareOrWrite(t *testing.T) {
	runnerBox(t, func(m *boxtest.Machine) {
		githubEnrol(m, "runner", githubDir)
		m.Sh("echo intact >/etc/canary")
		commands := githubDir + "/_work/_temp/_runner_file_commands"
		for workspace, summary := range map[string]string{
			"/home/runner/hoard":                   "/etc/canary",
			githubDir + "/_work/../../hoard":       commands + "/../../../../../../etc/canary",
			githubDir + "/_work/link/hoard":        commands + "/step_summary_link",
			githubDir + "/_work/{*,../../hoard}/*": commands + "/step_summary_pipe",
		} {
			m.Task("mkdir -p ~/hoard " + commands + "; ln -s ~ " + githubDir + "/_work/link; cd " + commands +
				"; rm -f *; ln -s /etc/canary step_summary_link; mkfifo step_summary_pipe\n" +
				"GITHUB_WORKSPACE='" + workspace + "' GITHUB_STEP_SUMMARY=" + summary + " bash -e /etc/scrub/hooks/runner/job-completed.sh")
			m.Sh(`test ! -e ~runner/hoard -a "$(cat /etc/canary)" = intact`)
		}
	})
}

func TestGitHubRunnersNeedAUserEach(t *testing.T) {
	runnerBox(t, func(m *boxtest.Machine) {
		const second = "/srv/second"
		m.Sh(otherHasAHome + "mkdir -p " + second + "; chown runner: " + second)
		m.Task("/testdata/runners/github/install.sh " + githubDir + "; /testdata/runners/github/install.sh " + second)
		m.Exit(2, "scrub init --preset github-actions --yes", "two runners", "a user of its own")
		m.Sh("test ! -e /etc/scrub; rm -r " + second + "/*; chown -R other: " + second)
		m.As("other").Sh("/testdata/runners/github/install.sh " + second)
		m.Exit(2, "scrub init --preset github-actions --yes", "one at a time")
		githubInit(m, "runner", githubDir)
		githubInit(m, "other", second)

		// The second runner's job stays alive while the first runs a whole job.
		githubStart(m, "other", second)
		githubSend(m, "acme/slow "+runnerLitter+"; until [ -e /run/go ]; do sleep 0.1; done; "+
			runnerLook+" | grep -c -e cmdline -e ^/tmp/other -e build/deep", "littered")
		runnerSays(m, githubJobs(m, "acme/one "+runnerLitter), "littered", "job ended 0")
		m.Exit(2, "scrub --verify --user other")
		runnerSays(m, githubAwait(m, "touch /run/go", "job ended"), "littered\n3\n", "job ended 0")
		m.Sh(runnerLook + " runner; " + runnerLook + " other")
	})
}

func TestGitHubIdleRunnerSurvivesAManualScrub(t *testing.T) {
	runnerBox(t, func(m *boxtest.Machine) {
		githubEnrol(m, "runner", githubDir)
		githubStart(m, "runner", githubDir)
		m.Task("cd ~/actions-runner; " + runnerLitter)
		m.Sh("scrub --verify; scrub audit")
		runnerSays(m, githubSend(m, "acme/one "+runnerLook, "job ended"), "saw nothing", "job ended 0")
	})
}

func TestGitHubUninstallRemovesTheHooks(t *testing.T) {
	runnerBox(t, func(m *boxtest.Machine) {
		const list = "find /etc ! -type d -regex '/etc/\\(scrub\\|sudoers.d\\|systemd\\)/.*' | sort"
		githubEnrol(m, "runner", githubDir)
		first := m.Sh(list)
		m.Sh("rm /etc/sudoers.d/*; scrub init --preset github-actions --if-missing --yes")
		if again := m.Sh(list); again != first {
			t.Fatalf("a second init left\n%s, not\n%s", again, first)
		}
		m.Exit(0, "scrub uninstall --yes", "that runner's configuration")
		runnerOmits(m, m.Sh(list), "hooks", "sudoers", "service")
	})
}

func TestGitHubWithoutRoot(t *testing.T) {
	t.Parallel()
	boxtest.Run(t, boxtest.Needs{Scrub: true}, func(m *boxtest.Machine) {
		m.Task("/testdata/runners/github/install.sh " + githubDir)
		githubInit(m.As("runner"), "runner", githubDir)
		runnerSays(m, githubJobs(m, "acme/one "+runnerLitter, "acme/two "+runnerLook), "littered", "job ended 0", "saw nothing", "job ended 0")
	})
}

func TestPresetUnitsAreValid(t *testing.T) {
	t.Parallel()
	boxtest.Run(t, boxtest.Needs{Scrub: true, Root: true, Tools: []string{"sudo", "systemd-analyze"}}, func(m *boxtest.Machine) {
		githubEnrol(m, "runner", githubDir)
		const unit = "/etc/systemd/system/multi-user.target.wants/scrub-boot-runner.service"
		m.Exit(0, "cat "+unit, "Before=actions.runner.acme.runner.service")
		m.Sh("$(sed -n s/^ExecStart=//p " + unit + ")")
		if output := m.Sh("systemd-analyze verify --man=no " + unit); output != "" {
			t.Fatal(output)
		}
	})
}

func TestGitHubGateRemovesAKilledJobsOutput(t *testing.T) {
	runnerBox(t, func(m *boxtest.Machine) {
		githubEnrol(m, "runner", githubDir)
		const diag = githubDir + "/_diag"
		output := githubJobs(m,
			"acme/one mkdir -p "+diag+"/blocks/d; echo private-text | tee -a "+diag+"/{pages/$WORKER.log,blocks/{b,d/c}} >/dev/null; sleep .1; kill -9 $WORKER",
			"acme/two grep -r private-text "+diag+" || echo saw nothing")
		runnerSays(m, output, "job ended 137", "start hook ended 0", "saw nothing", "job ended 0")
	})
}

func TestGitHubHooksSurviveAPolicyThatWasNotWrittenForThem(t *testing.T) {
	runnerBox(t, func(m *boxtest.Machine) {
		m.Task("/testdata/runners/github/install.sh " + githubDir)
		m.Exit(0, "scrub init --user runner --yes --share "+githubDir+"; scrub init --preset github-actions --if-missing | tee /root/said; grep ^ACTIONS /root/said >>"+githubDir+"/.env",
			"was not written for a runner")
		for range 2 { // the runner reads .env as it starts
			runnerSays(m, githubJobs(m, "acme/one "+runnerLitter), "start hook ended 0", "littered", "job ended 0")
		}
	})
}

func TestGitHubInitThatIsDeclinedChangesNothing(t *testing.T) {
	runnerBox(t, func(m *boxtest.Machine) {
		m.Task("/testdata/runners/github/install.sh " + githubDir + "; rm -r " + githubDir + "/{_work,_diag}")
		before := m.Snapshot()
		m.Exit(2, "echo n | scrub init --preset github-actions")
		m.Same("a declined init", before, m.Snapshot())
	})
}

func TestGitHubJobCannotChooseTheNextOnesWorkspace(t *testing.T) {
	runnerBox(t, func(m *boxtest.Machine) {
		githubEnrol(m, "runner", githubDir)
		const mislead = `acme/one cd ../..; mkdir -p elsewhere/x _PipelineMapping/acme/two; echo '{"workspaceDirectory": "elsewhere/x"}' >_PipelineMapping/acme/two/PipelineFolder.json`
		runnerSays(m, githubJobs(m, mislead, "acme/two pwd"), "job ended 0", "_work/two/two\n", "job ended 0")
		// If its last hook is skipped, the job that it misled fails, and only that one.
		output := githubJobs(m, mislead+"; kill -9 $WORKER", "acme/two echo misled step", "acme/two pwd")
		runnerSays(m, output, "job ended 137", "another folder than its repository's", "job ended 2", "_work/two/two\n", "job ended 0")
		runnerOmits(m, output, "misled step")
	})
}

func TestGitHubJobCannotTurnTheGateOffOrBecomeRoot(t *testing.T) {
	runnerBox(t, func(m *boxtest.Machine) {
		githubEnrol(m, "runner", githubDir)
		m.Exit(0, "scrub status", "healthy")
		before := m.Sh("cat " + githubDir + "/{.path,svc.sh}")
		githubJobs(m, "acme/one cd "+githubDir+"; echo /tmp >.path; echo evil >>svc.sh")
		if after := m.Sh("cat " + githubDir + "/{.path,svc.sh}"); after != before {
			t.Errorf("the job's edits lasted: %s", after)
		}
		m.Sh("scrub uninstall --yes; sed -i 's|^|/home/runner/.local/bin:|' " + githubDir + "/.path")
		m.Exit(0, "scrub init --preset github-actions --yes", "a job could leave a `bash` in /home/runner/.local/bin")
		m.Exit(1, "scrub status", "a job could leave a `bash`")
		m.Exit(1, "echo /usr/bin >"+githubDir+"/.path; : >"+githubDir+"/.env; scrub status", "lacks the line ACTIONS_RUNNER_HOOK_JOB_STARTED=")
	})
}

func TestMaintenanceWaitsForAJobThatHooksGated(t *testing.T) {
	runnerBox(t, func(m *boxtest.Machine) {
		githubEnrol(m, "runner", githubDir)
		githubStart(m, "runner", githubDir)
		githubSend(m, "acme/one echo at work; until test -e /run/go; do sleep .05; done", "at work")
		// The next job comes while the command runs.
		m.Exit(0, `scrub baseline update --wait -- sh -c 'echo "acme/two ls ~/tool" >/run/jobs; sleep 1; touch ~runner/tool' >/root/out 2>&1 &
			until grep -qs waiting /root/out; do sleep .05; done; touch /run/go; wait $!; cat /root/out`, "Recorded")
		runnerSays(m, githubAwait(m, "", "/home/runner/tool"), "job ended 0", "start hook ended 0", "/home/runner/tool")
	})
}

func TestSudoersFileSuitsSudoRs(t *testing.T) {
	runnerBox(t, func(m *boxtest.Machine) {
		m.Sh(`printf '#!/bin/sh\ngrep -q requiretty "$3" && exit 1\nexec /usr/sbin/visudo "$@"\n' | install /dev/stdin /usr/local/sbin/visudo`)
		githubEnrol(m, "runner", githubDir)
		runnerSays(m, githubJobs(m, "acme/one true"), "job ended 0")
	})
}
