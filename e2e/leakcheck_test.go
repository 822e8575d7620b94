package e2e_test

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/box"
	"github.com/scrub/scrub/internal/box/boxtest"
)

// leakState lists files with their content and times, processes (zombies too) and IPC.
const leakState = `shopt -s globstar dotglob nullglob
	for f in /{home,workspace,tmp,var/tmp,run,dev/shm,dev/mqueue}/**; do
		[[ $f == */.local/state/scrub/* ]] && continue
		if [[ -f $f ]]; then stat -c '%n %A %y' "$f"; cksum < "$f"; else echo "$f"; fi
	done
	ls -A /var/lib; cat /proc/sysvipc/shm; set -- /proc/[0-9]*; echo $# processes`

// leakGrade returns the surfaces that passed and those that failed.
func leakGrade(m *boxtest.Machine, code int, command string) (passed, failed []string) {
	m.T.Helper()
	before := m.Sh(leakState)
	var r audit.Report
	if err := json.Unmarshal([]byte(m.Exit(code, "cd /workspace; scrub leakcheck --format json "+command+" 2> /dev/null")), &r); err != nil {
		m.T.Fatal(err)
	}
	if after := m.Sh(leakState); after != before {
		m.T.Errorf("%s: the machine was\n%s\nand is\n%s", command, before, after)
	}
	for _, check := range r.Checks {
		for _, row := range check.Rows {
			switch {
			case check.Name != audit.BackToBackCheck:
			case row.Result == audit.CheckPassed:
				passed = append(passed, row.Name)
			case row.Result == audit.CheckFailed:
				failed = append(failed, row.Name)
			case row.Result == audit.CheckUnproven:
				m.T.Errorf("%s: %+v", command, row)
			}
		}
	}
	return passed, failed
}

func TestLeakcheckGradesNothingGitCleanAndScrub(t *testing.T) {
	t.Parallel()
	for name, caller := range map[string]string{"as the caller": "", "as the task user": box.User} {
		t.Run(name, func(t *testing.T) {
			boxtest.Run(t, boxtest.Needs{Scrub: true, NoReap: true, Tools: []string{"git", "ssh-agent"}}, func(m *boxtest.Machine) {
				m.Task("git init -q")
				m = m.As(caller)
				passed, surfaces := leakGrade(m, 1, "--user runner -- true")
				if len(passed) > 0 || len(surfaces) < 20 {
					t.Errorf("doing nothing passed %q and failed %q", passed, surfaces)
				}
				passed, _ = leakGrade(m, 1, "--user runner -- env SUDO_UID=61000 git clean -ffdx")
				if !slices.Equal(passed, []string{"workspace", "hidden file"}) {
					t.Errorf("git clean passed %q", passed)
				}
				m.Sh("scrub init --user runner --workspace /workspace --yes")
				for _, command := range []string{"", "-- scrub --verify"} {
					passed, _ = leakGrade(m, 0, command)
					if !slices.Equal(slices.Sorted(slices.Values(passed)), slices.Sorted(slices.Values(surfaces))) {
						t.Errorf("scrub (%s) passed %q, not %q", command, passed, surfaces)
					}
				}
				m.Sh("scrub audit")
			})
		})
	}
}

func TestLeakcheckSaysWhatItRunsAndShowsNoMarker(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{Scrub: true}, func(m *boxtest.Machine) {
		for _, format := range []string{"text", "json", "sarif", "junit", "markdown"} {
			output := m.As(box.User).Exit(1, "scrub leakcheck --workspace /workspace --format "+format+" -- false", "shell history")
			if !strings.HasPrefix(output, "leakcheck runs runner's own login files, and then `false`") || strings.Contains(output, "scrubmarker") {
				t.Errorf("%s:\n%s", format, output)
			}
		}
	})
}

func TestLeakcheckThatIsKilledIsUndoneByTheNext(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{Scrub: true}, func(m *boxtest.Machine) {
		before := m.Sh(leakState)
		m.Exit(137, `cd /workspace; scrub leakcheck --user runner -- sh -c 'kill -9 $PPID'; exit`)
		m.Exit(0, "cat /home/runner/.profile", "scrubmarker")
		m.Exit(1, "cd /workspace; scrub leakcheck --user runner -- true")
		if after := m.Sh(leakState); after != before {
			t.Errorf("the machine was\n%s\nand is\n%s", before, after)
		}
	})
}

func TestLeakcheckRefusesBadInputAndLeavesNothing(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{Scrub: true}, func(m *boxtest.Machine) {
		before := m.Sh(leakState)
		for arguments, want := range map[string]string{
			"":                             "scrub leakcheck -- COMMAND",
			"true":                         "after --",
			"--":                           "after --",
			"-- no-such-program":           "cannot run the cleanup",
			"--workspace /nowhere -- true": "/nowhere",
			"--user nobody-here -- true":   "no user",
			"--user other -- true":         "only root",
			"--timeout 50ms -- sleep 60":   "--timeout",
		} {
			m.As(box.User).Exit(2, "cd /workspace; scrub leakcheck "+arguments, want)
		}
		if after := m.Sh(leakState); after != before {
			t.Errorf("the machine was\n%s\nand is\n%s", before, after)
		}
	})
}
