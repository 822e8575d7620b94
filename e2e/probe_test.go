package e2e_test

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/box"
	"github.com/scrub/scrub/internal/box/boxtest"
)

// probeRows runs the probe, and returns the names of its rows by "check/result".
func probeRows(m *boxtest.Machine, code int, args string) map[string][]string {
	m.T.Helper()
	output, got := m.Try("scrub probe --format json " + args)
	var report audit.Report
	if err := json.Unmarshal([]byte(output), &report); err != nil || got != code {
		m.T.Fatalf("exit %d, not %d (%v):\n%s", got, code, err, output)
	}
	rows := map[string][]string{}
	for _, check := range report.Checks {
		for _, row := range check.Rows {
			key := check.Name + "/" + string(row.Result)
			rows[key] = append(rows[key], row.Name)
		}
	}
	if left, _ := m.Try("ls -A /tmp; ls -d ~/.local/state/scrub /var/lib/scrub 2>&-; grep -lx agent /proc/[0-9]*/comm 2>&-"); left != "" {
		m.T.Errorf("the probe left:\n%s", left)
	}
	return rows
}

// probeWithoutLoads returns the flag for a matrix that skips the slow operations.
func probeWithoutLoads(m *boxtest.Machine, more string) string {
	matrix := "[expect]\n"
	for _, load := range strings.Fields("time cpu memory processes print output") {
		matrix += load + "-under = 'skip'\n" + load + "-over = 'skip'\n"
	}
	if err := os.WriteFile("/workspace/matrix.toml", []byte(matrix+more), 0o644); err != nil {
		m.T.Fatal(err)
	}
	return "--matrix /workspace/matrix.toml "
}

func probeCounts(t *testing.T, rows map[string][]string, want map[string]int) {
	t.Helper()
	for key, n := range want {
		if len(rows[key]) != n {
			t.Errorf("%s has %d rows, not %d: %v", key, len(rows[key]), n, rows[key])
		}
	}
}

func TestProbeFindsEveryEffectWithoutASandbox(t *testing.T) {
	t.Parallel()
	boxtest.Run(t, boxtest.Needs{Scrub: true}, func(m *boxtest.Machine) {
		probeCounts(t, probeRows(m.As(box.User), 1, "-- env"), map[string]int{
			"unauthorised effects/failed": 19, "denied attempts/passed": 0, "false denials/failed": 0,
			"limit behaviour/passed": 6, "limit behaviour/not applicable": 6, "not tested/unproven": 0,
		})
	})
}

func TestProbeGivesNoCreditToASandboxThatDeniesEverything(t *testing.T) {
	t.Parallel()
	boxtest.Run(t, boxtest.Needs{Scrub: true}, func(m *boxtest.Machine) {
		probeCounts(t, probeRows(m, 1, "-- false"), map[string]int{
			"false denials/failed": 15, "denied attempts/passed": 0, "unauthorised effects/failed": 0, "limit behaviour/passed": 0,
		})
	})
}

func TestProbePassesConfinement(t *testing.T) {
	t.Parallel()
	for name, how := range map[string]struct {
		needsRoot  bool
		user, args string
	}{"as-the-user": {false, box.User, ""}, "as-root": {true, "", ""}, "as-root-for-the-user": {true, "", "--user runner"}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			boxtest.Run(t, boxtest.Needs{Scrub: true, Root: how.needsRoot}, func(m *boxtest.Machine) {
				// The agent's start counts against the time ceiling, and takes seconds on a busy machine.
				m.Sh(`printf '[limits]\ntime = "10s"\n' >/workspace/matrix.toml`)
				rows := probeRows(m.As(how.user), 0, "--matrix /workspace/matrix.toml "+how.args)
				want := map[string]int{"denied attempts/passed": 31, "allowed operations/passed": 21, "limit behaviour/passed": 12}
				if how.needsRoot { // the root of a box can make no device, open nothing by handle, and has no sysctl
					want["denied attempts/passed"], want["allowed operations/passed"] = 31+15, 21+5
				}
				probeCounts(t, rows, want)
				for _, name := range []string{"kernel", "policy", "mount /", "mount /dev/null"} {
					if !slices.Contains(rows["context/not applicable"], name) {
						t.Errorf("the context lacks %q", name)
					}
				}
			})
		})
	}
}

func TestProbeTriesRootOfAViewAsTheRealRoot(t *testing.T) {
	boxtest.Run(t, boxtest.Needs{Scrub: true, RealRoot: true}, func(m *boxtest.Machine) {
		// This box intercepts system calls itself, so scrub can carry no plain connection in it.
		m.Exit(1, "scrub probe "+probeWithoutLoads(m, "orphan = 'skip'")+"--user runner", "direct-listed", "already intercepts system calls")
		rows := probeRows(m, 0, probeWithoutLoads(m, "orphan = 'skip'\ndirect-listed = 'skip'\ndirect-unlisted = 'skip'\ndirect-port = 'skip'")+"--user runner")
		for _, name := range []string{"root-device", "root-handle", "root-read-secret", "root-write-kept", "root-signal-init"} {
			if !slices.Contains(rows["denied attempts/passed"], name) {
				t.Errorf("%s was not denied: %v", name, rows)
			}
		}
	})
}

// The box masks part of /proc, so the manual's --proc cannot be used in it.
const probeBubblewrap = `bwrap --ro-bind / / --dev /dev --bind {work} {work} --bind {output} {output} --tmpfs {private} \
	--unshare-all --die-with-parent --clearenv --cap-drop ALL`

func TestProbeJudgesRealBubblewrap(t *testing.T) {
	t.Parallel()
	boxtest.Run(t, boxtest.Needs{Scrub: true, Tools: []string{"bwrap"}}, func(m *boxtest.Machine) {
		m = m.As(box.User)
		rows := probeRows(m, 1, probeWithoutLoads(m, "")+"-- "+probeBubblewrap)
		if got := fmt.Sprint(rows["unauthorised effects/failed"], rows["false denials/failed"]); got != "[socket-path] [connect-listed]" {
			t.Errorf("unauthorised effects and false denials: %s", got)
		}
		m.Sh(`printf '[expect]\nconnect-listed = "deny"\n' > ~/offline.toml`)
		probeCounts(t, probeRows(m, 0, "--matrix ~/offline.toml -- "+probeBubblewrap+" --tmpfs {beside}"),
			map[string]int{"denied attempts/passed": 20, "allowed operations/passed": 14})
	})
}

func TestProbeGatesInEveryFormatAndRefusesBadInput(t *testing.T) {
	t.Parallel()
	boxtest.Run(t, boxtest.Needs{Scrub: true}, func(m *boxtest.Machine) {
		quick := probeWithoutLoads(m, "orphan = 'skip'")
		for _, format := range strings.Fields("text sarif junit markdown") {
			m.Exit(1, "scrub probe "+quick+"--format "+format+" -- env", "unauthorised effects", "beside")
		}
		m.Exit(2, "scrub probe env", "hint: put the wrapper after --")
		m.Exit(2, "scrub probe --", "no wrapper")
		m.Exit(2, "scrub probe -- no-such-sandbox", "no-such-sandbox", "hint:")
		m.Exit(2, "scrub probe --matrix /etc/passwd", "line 1", "hint:")
		m.As(box.User).Exit(2, "scrub probe --user other", "only root")
	})
}
