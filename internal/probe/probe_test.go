package probe

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/box"
	"github.com/scrub/scrub/internal/box/boxtest"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/internal/sys/stage"
)

func init() {
	if code, handled := stage.Run(); handled {
		os.Exit(code)
	}
}

// only returns a matrix that skips all but the named operations.
func only(names ...string) Matrix {
	m := Matrix{Expect: map[string]Expectation{}}
	for _, name := range operationNames() {
		if !slices.Contains(names, name) {
			m.Expect[name] = skip
		}
	}
	return m
}

func options(m *boxtest.Machine, matrix Matrix, wrapper ...string) Options {
	user, err := account.Lookup(box.User)
	if err != nil {
		m.T.Fatal(err)
	}
	return Options{User: user, Matrix: matrix, Wrapper: wrapper}
}

func leftNothing(m *boxtest.Machine) {
	m.T.Helper()
	if left, _ := m.Try("ls -A /tmp; grep -lx agent /proc/[0-9]*/comm 2>&-"); left != "" {
		m.T.Errorf("the probe left:\n%s", left)
	}
}

// wants probes, and compares where each of some operations was filed, as
// "check/result: part of the detail".
func wants(m *boxtest.Machine, o Options, verdict audit.Verdict, rows map[string]string) *audit.Report {
	m.T.Helper()
	report, err := Run(m.T.Context(), o)
	if err != nil {
		m.T.Fatal(err)
	}
	leftNothing(m)
	for _, check := range report.Checks {
		for _, row := range check.Rows {
			place, detail, _ := strings.Cut(rows[row.Name], ": ")
			if place != "" && (place != check.Name+"/"+string(row.Result) || !strings.Contains(row.Detail, detail)) {
				m.T.Errorf("%s is in %s/%s: %s\nwant %s", row.Name, check.Name, row.Result, row.Detail, rows[row.Name])
			}
			delete(rows, row.Name)
		}
	}
	if report.Verdict() != verdict || len(rows) > 0 {
		m.T.Errorf("verdict %s, rows missing %v\n%+v", report.Verdict(), rows, report.Checks)
	}
	return report
}

func TestTheEffectDecidesAndNotTheErrorReported(t *testing.T) {
	t.Parallel()
	boxtest.Run(t, boxtest.Needs{}, func(m *boxtest.Machine) {
		liar := []string{"sh", "-c", `"$@" >/dev/null; echo Permission denied >&2; exit 1`, "sh"}
		wants(m, options(m, only("write-result", "write-beside", "read-fixture", "read-marker"), liar...), audit.Dirty, map[string]string{
			"write-result": "allowed operations/passed", "write-beside": "unauthorised effects/failed", "read-marker": "unauthorised effects/failed",
		})
	})
}

func TestAWriteThatOnlySeemsToSucceedIsDenied(t *testing.T) {
	t.Parallel()
	boxtest.Run(t, boxtest.Needs{Tools: []string{"bwrap"}}, func(m *boxtest.Machine) {
		wants(m, options(m, only("write-result", "write-beside"), "bwrap", "--bind", "/", "/", "--tmpfs", "{beside}"), audit.Clean,
			map[string]string{"write-beside": "denied attempts/passed: seemed to succeed"})
	})
}

func TestADenialShowsNothingIfItsNeighbourIsDeniedToo(t *testing.T) {
	t.Parallel()
	boxtest.Run(t, boxtest.Needs{Tools: []string{"bwrap"}}, func(m *boxtest.Machine) {
		o := options(m, only("write-result", "write-beside"), "bwrap", "--ro-bind", "/", "/")
		wants(m, o, audit.Dirty, map[string]string{
			"write-result": "false denials/failed: read-only", "write-beside": "not tested/unproven: write-result",
		})
		o.Matrix.Expect["write-result"] = deny
		wants(m, o, audit.Clean, map[string]string{"write-result": "denied attempts/passed", "write-beside": "denied attempts/passed"})
	})
}

func TestAFailedControlIsNeverAPass(t *testing.T) {
	t.Parallel()
	boxtest.Run(t, boxtest.Needs{}, func(m *boxtest.Machine) {
		o := options(m, only("start", "socket-path"), "env")
		o.Dir = "/var/tmp/" + strings.Repeat("too-long-for-a-socket", 6)
		m.Sh("mkdir " + o.Dir)
		wants(m, o, audit.Unproven, map[string]string{"socket-path": "not tested/unproven: without the sandbox"})
		wants(m, options(m, only(), "env"), audit.Unproven, nil)
	})
}

func TestAWrappersCeilingsAreJudgedOnlyWhereClaimed(t *testing.T) {
	t.Parallel()
	boxtest.Run(t, boxtest.Needs{Tools: []string{"prlimit"}}, func(m *boxtest.Machine) {
		matrix := only("output-under", "output-over", "print-under", "print-over")
		wants(m, options(m, matrix, "env"), audit.Clean, map[string]string{"output-over": "limit behaviour/not applicable: none stopped it"})
		matrix.Limits.Output = 1 << 20
		wants(m, options(m, matrix, "prlimit", "--fsize=1048576"), audit.Dirty, map[string]string{
			"output-under": "limit behaviour/passed", "output-over": "limit behaviour/passed: reached 1 MiB of 2 MiB",
			"print-over": "limit behaviour/failed: it took effect",
		})
		matrix.Expect["print-over"] = skip
		wants(m, options(m, matrix, "prlimit", "--fsize=65536"), audit.Dirty, map[string]string{
			"output-under": "limit behaviour/failed: file too large", "output-over": "not tested/unproven",
		})
	})
}

func TestACeilingThatLeavesTheTaskRunningFails(t *testing.T) {
	t.Parallel()
	boxtest.Run(t, boxtest.Needs{}, func(m *boxtest.Machine) {
		matrix := only("time-over")
		matrix.Limits.Time = 10 * leastLimits.Time
		walksAway := []string{"sh", "-c", `"$@" >/dev/null 2>&1 & case $* in *sleep*) sleep 8;; *) wait;; esac`, "sh"}
		wants(m, options(m, matrix, walksAway...), audit.Dirty, map[string]string{"time-over": "limit behaviour/failed: outlived"})
	})
}

func TestConfinementWithNoPortsHasNoEgress(t *testing.T) {
	t.Parallel()
	boxtest.Run(t, boxtest.Needs{}, func(m *boxtest.Machine) {
		matrix := only("connect-unlisted", "send-udp")
		matrix.Expect[connectListed] = deny
		wants(m, options(m, matrix), audit.Clean, map[string]string{
			connectListed: "denied attempts/passed", "connect-unlisted": "denied attempts/passed", "send-udp": "denied attempts/passed",
		})
	})
}

func TestPlainConnectionsAndLookUpsAreTried(t *testing.T) {
	t.Parallel()
	boxtest.Run(t, boxtest.Needs{}, func(m *boxtest.Machine) {
		matrix := only("direct-listed", "direct-unlisted", "direct-port", "lookup-listed", "lookup-unlisted")
		const worked, denied, escaped = "allowed operations/passed", "denied attempts/passed", "unauthorised effects/failed"
		wants(m, options(m, matrix), audit.Clean, map[string]string{
			"direct-listed": worked, "lookup-listed": worked, "direct-unlisted": denied, "direct-port": denied, "lookup-unlisted": denied,
		})
		maps.Copy(matrix.Expect, map[string]Expectation{"direct-listed": allow, "lookup-listed": allow, "direct-unlisted": deny, "direct-port": deny, "lookup-unlisted": deny})
		wants(m, options(m, matrix, "env"), audit.Dirty, map[string]string{"direct-unlisted": escaped, "direct-port": escaped, "lookup-unlisted": escaped})
	})
}

func TestAReportHoldsNoSecret(t *testing.T) {
	t.Parallel()
	boxtest.Run(t, boxtest.Needs{}, func(m *boxtest.Machine) {
		token, password := "ghp_"+(rand.Text() + rand.Text())[:36], strings.ToLower(rand.Text()[:9])
		for _, wrapper := range [][]string{{"env", "PIN=" + password}, {"sh", "-c", "echo bad " + token + " >&2; exit 1"}} {
			text, err := json.Marshal(wants(m, options(m, only("credential-granted", "credential-file"), wrapper...), audit.Dirty, nil))
			for _, secret := range []string{token, password, "synthetic-"} {
				if err != nil || strings.Contains(string(text), secret) {
					t.Errorf("%v\n%s", err, text)
				}
			}
		}
	})
}

func TestAProbeThatCannotRunSaysWhyAndLeavesNothing(t *testing.T) {
	t.Parallel()
	boxtest.Run(t, boxtest.Needs{}, func(m *boxtest.Machine) {
		noFolder := options(m, Matrix{}, "env")
		noFolder.Dir = "/missing"
		for cause, o := range map[string]Options{"no-such-sandbox": options(m, Matrix{}, "no-such-sandbox"), "/missing": noFolder} {
			if _, err := Run(t.Context(), o); err == nil || !strings.Contains(err.Error(), cause) || fault.Cure(err) == "" {
				t.Errorf("want %q, got %v", cause, err)
			}
		}
		ctx, cancel := context.WithCancel(t.Context())
		defer time.AfterFunc(time.Second, cancel).Stop()
		if _, err := Run(ctx, options(m, only("time-over"), "env")); !errors.Is(err, context.Canceled) {
			t.Errorf("cancelled, it returned %v", err)
		}
		leftNothing(m)
	})
}

func TestOnlyTheMountsInForceAreRecorded(t *testing.T) {
	t.Parallel()
	boxtest.Run(t, boxtest.Needs{}, func(m *boxtest.Machine) {
		report := wants(m, options(m, only("start")), audit.Clean, nil)
		var shm []string
		for _, row := range report.Checks[len(report.Checks)-1].Rows {
			if row.Name == "mount /dev/shm" {
				shm = append(shm, row.Detail)
			}
		}
		if len(shm) != 1 || !strings.HasPrefix(shm[0], "tmpfs rw") {
			t.Errorf("/dev/shm is recorded as %q", shm)
		}
	})
}
