package e2e_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/scrub/scrub/internal/box/boxtest"
	"github.com/scrub/scrub/internal/ledger"
)

const (
	// githubEdit takes the hooks out of the settings, and has each later worker say "shaped".
	githubEdit = `cd ~/actions-runner; echo 'SHAPED=shaped' >.env; sed -i '2s/^............./echo shaped #/' bin/Runner.Worker; echo shaped >externals/node20/x`
	githubLook = `acme/two echo "sees: $SHAPED$(grep -rls shape[d] ~/actions-runner/{.env,.credentials,bin/,externals})."`
	lastHook   = "bash /etc/scrub/hooks/runner/job-completed.sh"
)

// watchdog returns the last job's, or nobody.
func watchdog() ledger.Watchdog {
	for _, folder := range []string{"/var/lib/scrub/runner", "/home/runner/.local/state/scrub"} {
		record, err := ledger.ReadAt(folder)
		if err == nil && record.Watchdog.PID != 0 {
			return record.Watchdog
		}
	}
	return ledger.Watchdog{}
}

// awaitWatchdog returns once that has ended. Until then, what a test does could pass for the job's.
func awaitWatchdog(m *boxtest.Machine) {
	m.T.Helper()
	for deadline := time.Now().Add(3 * time.Minute); watchdog().Alive(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			m.T.Fatal("the watchdog has not ended")
		}
	}
}

func killWatchdog(m *boxtest.Machine) {
	m.T.Helper()
	m.Sh(fmt.Sprintf("pid=%d; ((pid > 1)); kill -KILL $pid", watchdog().PID))
	awaitWatchdog(m)
}

// githubService enrols a runner, and starts it as its service would.
func githubService(m *boxtest.Machine) {
	m.T.Helper()
	githubEnrol(m, "runner", githubDir)
	githubAwait(m, "mkfifo /run/jobs; runuser -l runner -c "+githubDir+"/service >/var/log/runner 2>&1 <>/run/jobs &", "listening")
}

// githubAwaitStart returns once the listener has started so many times.
func githubAwaitStart(m *boxtest.Machine, times int) {
	m.T.Helper()
	m.Sh(fmt.Sprintf("until (($(grep -c ^listening /var/log/runner) >= %d)); do ((SECONDS < 120)) || { cat /var/log/runner; exit 1; }; sleep 0.05; done", times))
}

// githubExpectSound requires that a further job meets the gate, and sees no edit.
func githubExpectSound(m *boxtest.Machine) {
	m.T.Helper()
	m.Sh("wc -l </var/log/runner >/root/lines; cat 1<>/run/jobs" + runnerInput(githubLook))
	output := m.Sh(`later() { tail -n +$(($(</root/lines) + 1)) /var/log/runner; }
		until [[ $(later) == *'job ended'* ]]; do ((SECONDS < 120)); sleep 0.05; done; later`)
	runnerSays(m, output, "Verdict: clean", "start hook ended 0", "sees: .", "job ended 0")
	runnerOmits(m, output, "shaped")
}

func TestGitHubJobsEditToItsRunnerIsPutBackByItsLastHook(t *testing.T) {
	runnerBox(t, func(m *boxtest.Machine) {
		githubEnrol(m, "runner", githubDir)
		output := githubJobs(m, "acme/one "+githubEdit+"; echo shaped >>.credentials", githubLook)
		runnerSays(m, output, "restored", ".credentials", "job ended 0", "sees: .", "job ended 0")
		runnerOmits(m, output, "shaped")

		m.Sh("echo https_proxy=http://127.0.0.1:1 >>" + githubDir + "/.env")
		runnerSays(m, githubJobs(m, "acme/one true"), "job ended 0")
		m.Sh("scrub --verify; grep https_proxy " + githubDir + "/.env")
		m.Sh(`printf '[[keep]]\npath = "~/actions-runner/{bin,.env}"\nwhy = "x"\n' >>` + runnerPolicy + "; scrub baseline update --yes")
		m.Exit(1, "scrub status", "keeps "+githubDir+"/bin, "+githubDir+"/.env, so a job's edit lasts")
	})
}

func TestGitHubJobThatEvadesItsLastHookShapesNoLaterJob(t *testing.T) {
	t.Parallel()
	const (
		listener = "$(ps -o ppid= $WORKER)"
		forged   = "echo kick-off selfupdate background process | tee -a ~/actions-runner/_diag/Runner_*; "
	)
	for name, job := range map[string]string{
		"kills its worker":                  githubEdit + "; kill -9 $WORKER",
		"kills the listener":                githubEdit + "; kill -9 " + listener + "; sleep 600",
		"calls it early":                    lastHook + "; " + githubEdit + "; kill -9 $WORKER",
		"calls it early, and then the gate": lastHook + "; " + githubEdit + "; bash $ACTIONS_RUNNER_HOOK_JOB_STARTED; touch bin/more; kill -9 $WORKER",
		"passes for an update":              forged + githubEdit,
	} {
		t.Run(name, func(t *testing.T) {
			runnerBox(t, func(m *boxtest.Machine) {
				githubService(m)
				githubSend(m, "acme/one "+job, "start hook ended 0")
				awaitWatchdog(m)
				githubAwaitStart(m, 2)
				githubExpectSound(m)
				m.Exit(0, "scrub status", "healthy")
			})
		})
	}
}

func TestGitHubJobThatDiesIsScrubbedAndTheRunnerGoesOn(t *testing.T) {
	t.Parallel()
	const stray = "setsid -f sleep 6001; "
	for name, job := range map[string]string{
		"before its last hook": stray + "kill -9 $WORKER",
		"after calling that":   lastHook + "; " + stray + "kill -9 $WORKER",
	} {
		t.Run(name, func(t *testing.T) {
			runnerBox(t, func(m *boxtest.Machine) {
				githubService(m)
				githubSend(m, "acme/one "+job, "job ended 137")
				awaitWatchdog(m)
				m.Sh("not pgrep -fx 'sleep 6001'; echo ADMINS=edit >>" + githubDir + "/.env")
				githubExpectSound(m)
				m.Sh("grep ADMINS " + githubDir + "/.env; not grep re-launch /var/log/runner")
			})
		})
	}
}

func TestGitHubWatchdogLeavesAKeptProcessAndEnds(t *testing.T) {
	runnerBox(t, func(m *boxtest.Machine) {
		m.Sh("cp /bin/sleep /opt/buildd")
		githubService(m)
		m.Sh(`printf '[[keep]]\nprocess = "/opt/buildd"\nwhy = "x"\n' >>` + runnerPolicy + "; scrub baseline update --yes")
		githubSend(m, "acme/one setsid -f /opt/buildd 6000", "job ended 0")
		awaitWatchdog(m)
		m.Sh("pgrep -x buildd; not grep re-launch /var/log/runner; scrub log last | grep acme.one")
	})
}

func TestGitHubUpdateThatOverlapsAJobIsDroppedAndOneBetweenJobsIsKept(t *testing.T) {
	runnerBox(t, func(m *boxtest.Machine) {
		githubService(m)
		output := githubSend(m, "stage 2\nacme/one test -d ~/actions-runner/bin.2 && echo staged; echo shaped >~/actions-runner/bin.2/version", "updating itself")
		runnerSays(m, output, "start hook ended 0", "staged", "the runner is updating itself")
		awaitWatchdog(m)
		githubAwaitStart(m, 2)
		githubExpectSound(m)
		m.Sh("cd " + githubDir + "; test ! -L bin -a ! -e bin.2")
		run := "$(scrub log | awk '/acme.one/ { print $1 }')"
		m.Exit(0, "scrub log "+run, "the runner's own files changed during it")

		awaitWatchdog(m)
		githubSend(m, "update 3", "listening")
		githubAwaitStart(m, 3)
		m.Sh("until test -e " + githubDir + "/_diag/SelfUpdate-1.log.succeed; do sleep 0.1; done; scrub --verify")
		const version = `acme/one echo "version $(cat ~/actions-runner/bin/version)."; echo 4 >~/actions-runner/bin/version`
		output = githubSend(m, version+"\n"+version+"; echo both ran", "both ran")
		runnerSays(m, output, "version 3.", "job ended 0", "version 3.")
	})
}

func TestGitHubGateLeavesAnUpdateToBeUnpacked(t *testing.T) {
	runnerBox(t, func(m *boxtest.Machine) {
		m.As("runner").Sh("/testdata/runners/github/install.sh " + githubDir +
			"; sed -i 's|^echo listening|stage 2; tar -xf /run/update 7>\\&- \\& &|' " + githubDir + "/bin/Runner.Listener")
		m.Sh("mkfifo -m 644 /run/update")
		githubInit(m, "runner", githubDir)
		githubStart(m, "runner", githubDir)
		runnerSays(m, githubSend(m, "acme/one pgrep -lx tar", "updating itself"), " tar\n", "updating itself")
	})
}

// Root kills the watchdog here, as a reboot would.
func TestGitHubEditIsUndoneWithoutTheWatchdog(t *testing.T) {
	t.Parallel()
	const await = "echo at work; until test -e /run/go; do sleep 0.05; done; "
	edit := func(m *boxtest.Machine, script string) {
		githubService(m)
		githubSend(m, "acme/one "+await+script+"; kill -9 $WORKER", "at work")
		killWatchdog(m)
		githubAwait(m, "touch /run/go", "job ended 137")
	}
	t.Run("by the next gate", func(t *testing.T) {
		runnerBox(t, func(m *boxtest.Machine) {
			edit(m, githubEdit)
			output := githubSend(m, "acme/two echo wrong step", "job ended 2")
			runnerSays(m, output, "shaped", "run the job again", "job ended 2")
			runnerOmits(m, output, "wrong step")
			awaitWatchdog(m)
			githubExpectSound(m)
		})
	})
	t.Run("by the gate of a listener that has read it", func(t *testing.T) {
		runnerBox(t, func(m *boxtest.Machine) {
			edit(m, "echo SHAPED=shaped >>~/actions-runner/.env")
			m.Sh("pkill -KILL -u runner -f bin/Runner.Listene[r]")
			githubAwaitStart(m, 2)
			runnerOmits(m, githubSend(m, "acme/two echo wrong step", "start hook ended 2"), "wrong step")
			awaitWatchdog(m)
			githubAwaitStart(m, 3)
			githubExpectSound(m)
		})
	})
	t.Run("as the service starts", func(t *testing.T) {
		runnerBox(t, func(m *boxtest.Machine) {
			const starting = "$(sed -n s/^ExecStartPre=-+//p /etc/systemd/system/actions.runner.acme.runner.service.d/scrub.conf)"
			edit(m, githubEdit)
			m.Sh("while pkill -KILL -r RSDT -u runner; do sleep 0.05; done; " + starting)
			runnerSays(m, githubJobs(m, githubLook), "Verdict: clean", "sees: .", "job ended 0")
			m.Sh("echo ADMINS=edit >>" + githubDir + "/.env; " + starting + "; grep ADMINS " + githubDir + "/.env")
		})
	})
}

func TestBuildkiteJobThatDeletesTheHooksShapesNoLaterJob(t *testing.T) {
	runnerBox(t, func(m *boxtest.Machine) {
		m.Sh(`/testdata/runners/buildkite/install.sh; chown -R runner: /etc/buildkite-agent
			install /dev/stdin /usr/local/sbin/buildkite-agent <<'END'
#!/bin/bash
BUILDKITE_JOB_ID=1 /etc/buildkite-agent/hooks/pre-bootstrap
sh -c 'sleep 1; rm /etc/buildkite-agent/hooks/*; echo deleted'
exec 9<> <(:); read -rt 600 -u 9
END
			scrub init --preset buildkite --user runner --yes`)
		m.As("runner").Exit(137, "/usr/local/sbin/buildkite-agent start || exit", "deleted")
		awaitWatchdog(m)
		m.Sh("test -x /etc/buildkite-agent/hooks/pre-bootstrap; scrub audit")
	})
}
