package e2e_test

import (
	"strings"
	"testing"

	"github.com/scrub/scrub/internal/box/boxtest"
)

func TestASlipOnTheCommandLineGetsItsOwnCure(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{Scrub: true}, func(m *boxtest.Machine) {
		for command, cure := range map[string]string{
			"verify":                         "`scrub --verify`",
			"version":                        "`scrub --version`",
			"adit":                           "`scrub audit`",
			"--verify everything":            "`scrub --help`",
			"baseline updte":                 "`scrub baseline update`",
			"log 1 2":                        "`scrub log --help`",
			"audit --bogus":                  "`scrub audit --help`",
			"audit --output ''":              "name a file",
			"audit --workspace /nowhere":     "not a folder",
			"init --runner-dir /opt --yes":   "--preset",
			"leakcheck --timeout 0s -- true": "positive",
		} {
			refused(m, m.As("runner"), "scrub "+command, cure)
		}
	})
}

func TestAnAuditSaysWhatItDidNotLookAt(t *testing.T) {
	asBoxRoot(t, func(m *boxtest.Machine) {
		m.Exit(0, "scrub", "There is no baseline: ", "scrub demo")
		m.Exit(2, "scrub audit", "root's account")
		if out := m.Sh("scrub audit --user runner || true"); !strings.Contains(out, "Verdict") || strings.Contains(out, "root's account") {
			m.T.Error(out)
		}
		m.Sh(enrolRunner)
		m.Exit(0, "scrub audit --workspace /opt", "--workspace had no effect")
	})
}

func TestInitTakesBackTheMarkersOfAKilledLeakcheck(t *testing.T) {
	inBothRoles(t, func(m, scrub *boxtest.Machine) {
		before := m.Snapshot()
		scrub.Exit(137, "scrub leakcheck --user runner --workspace /workspace -- sh -c 'kill -9 $PPID' || exit")
		m.Task("grep -q scrubmarker ~/.profile")
		scrub.Sh(enrolRunner)
		m.Same("after init", before, m.Snapshot(), `^/home/runner/\.local$`)
	})
}

func TestRootGradesGitCleanAsTheTaskUser(t *testing.T) {
	asBoxRoot(t, func(m *boxtest.Machine) {
		m.Task(cleanCheckout)
		m.Exit(1, "scrub leakcheck --user runner --workspace /workspace -- git clean -ffdx", "as runner, in /workspace", "2 passed")
	})
}

func TestACleanupThatFailsAsRootIsToldHowToRunAsTheUser(t *testing.T) {
	asBoxRoot(t, func(m *boxtest.Machine) {
		const grade = "scrub leakcheck --user runner --workspace /workspace -- false"
		m.Exit(1, grade, "did not succeed", "runuser -u runner --")
		if out := m.As("runner").Exit(1, grade, "did not succeed"); strings.Contains(out, "runuser") {
			m.T.Error(out)
		}
	})
}

func TestLeakcheckAcceptsARestoredRootAsItsWorkspace(t *testing.T) {
	inBothRoles(t, func(m, scrub *boxtest.Machine) {
		scrub.Sh(enrolRunner)
		scrub.Exit(0, "scrub leakcheck --workspace /workspace", "passed (/workspace/scrub-marker-")
		scrub.Sh(stateOf + `sed -i 's|^workspaces.*|workspaces = ["~"]|' "$policy"`)
		scrub.Exit(0, "scrub leakcheck --workspace /workspace", "passed (/workspace/scrub-marker-")
		refused(m, scrub, "scrub leakcheck --workspace /opt", "/opt is neither")
	})
}
