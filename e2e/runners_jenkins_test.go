package e2e_test

import (
	"testing"

	"github.com/scrub/scrub/internal/box/boxtest"
)

const (
	jenkinsStart = " /etc/scrub/hooks/runner/start.sh"
	jenkinsEnd   = " /etc/scrub/hooks/runner/end.sh"
	jenkinsAgent = "/testdata/runners/jenkins/java -jar agent.jar"
)

func jenkinsEnrol(m *boxtest.Machine) *boxtest.Machine {
	m.T.Helper()
	m.Sh("mkdir -p /srv/agent/remoting/logs; touch /srv/agent/agent.jar; chown -R runner: /srv/agent")
	m.Exit(0, "scrub init --preset jenkins --yes", jenkinsStart[1:], jenkinsEnd[1:])
	return m.As("runner")
}

func TestJenkinsBuildsBackToBack(t *testing.T) {
	runnerBox(t, func(m *boxtest.Machine) {
		litter := "one mkdir $WORKSPACE@2 ${WORKSPACE}_ws-cleanup_1; " + runnerLitter +
			" $WORKSPACE@tmp/x $WORKSPACE@2/x ${WORKSPACE}_ws-cleanup_1/x /srv/agent/remoting/x"
		output := jenkinsEnrol(m).Sh("cd /srv/agent; " + jenkinsAgent + runnerInput(
			"one"+jenkinsStart, litter, "one"+jenkinsEnd+"; "+runnerLook,
			"one"+jenkinsStart, litter, // aborted before its cleanup
			"two"+jenkinsStart+"; "+runnerLook+"; touch in-the-same-folder", "two"+jenkinsEnd))
		const ok = "step ended 0"
		runnerSays(m, output, ok, "littered", ok, "saw nothing", ok, ok, "littered", ok, "saw nothing", ok, ok)
		m.Sh("test $(wc -l </srv/agent/remoting/logs/remoting.log.0) = 7")
	})
}

func TestJenkinsRefusesASecondExecutor(t *testing.T) {
	runnerBox(t, func(m *boxtest.Machine) {
		output := jenkinsEnrol(m).Sh("cd /srv/agent; touch ~/first-executors; EXECUTOR_NUMBER=1 " + jenkinsAgent + runnerInput("one"+jenkinsStart))
		runnerSays(m, output, "one executor", "step ended 2")
		m.Sh("test -e ~runner/first-executors")
	})
}

func TestJenkinsKeepsOnlyJarsThatAreWhatTheirNamesSay(t *testing.T) {
	runnerBox(t, func(m *boxtest.Machine) {
		// The SHA-256 of nothing is e3b0c44298fc1c149afbf4c8996fb924 27ae41e4649b934ca495991b7852b855.
		const cache, jar = "/srv/agent/remoting/jarCache/", "C4/1E85A6FC678F583E6E6DD3E13D0171.jar"
		output := jenkinsEnrol(m).Sh("cd /srv/agent; " + jenkinsAgent + runnerInput(
			"one"+jenkinsStart+"; mkdir -p "+cache+"C4; touch "+cache+jar+" "+cache+"C4/00.jar", "one"+jenkinsEnd+"; find "+cache+" -type f; echo code >"+cache+jar,
			"two"+jenkinsStart+"; echo jars: $(find "+cache+" -type f)."))
		runnerSays(m, output, "\n"+cache+jar+"\nstep ended 0", "jars: .")
	})
}
