package all

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/box/boxtest"
	"github.com/scrub/scrub/internal/redact"
	"github.com/scrub/scrub/internal/surface"
	"github.com/scrub/scrub/internal/surface/process"
	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/rules"
)

const listening = "(: </dev/tcp/127.0.0.1/8123) 2>/dev/null"

func TestTaskProcessesGoAndRecordedOnesStay(t *testing.T) {
	bothWays(t, boxtest.Needs{}, func(r rig) {
		service := r.start("sleep 300")
		r.record()
		r.clean(fmt.Sprintf("survivor sleep (pid %d): in the baseline", service.PID))
		twin, server := r.start("sleep 300"), r.start("listen --token=hunter2 -phunter3 hunter4")
		r.until(listening)
		r.lacks(r.dirty("listen --token… -p… …; listens on tcp 127.0.0.1:8123; started"), "hunter")
		r.expect(true, twin, server)
		r.undo("listens on tcp 127.0.0.1:8123")
		r.expect(false, twin, server)
		r.expect(true, service)
		r.Sh("! " + listening)

		single := r.start("sleep 300")
		r.caller.Sh("surfaces each")
		r.expect(false, single)

		r.set(setting{NewBoot: true})
		r.caller.Sh("surfaces undo")
		r.expect(false, service)
	})
}

func TestListenerOfASparedProcessIsASurvivor(t *testing.T) {
	bothWays(t, boxtest.Needs{}, func(r rig) {
		r.start("listen")
		r.until(listening)
		r.record()
		r.caller.Exit(0, "HOST_PROC=/nowhere surfaces audit", "survivor listener tcp 127.0.0.1:8123: held by listen")
	})
}

func TestNoProcessReactsToAnothersDeath(t *testing.T) {
	bothWays(t, boxtest.Needs{}, func(r rig) {
		r.record()
		r.Task(`for i in {1..20}; do (trap 'touch reacted' TERM HUP; sleep 300 || :; touch reacted) >/dev/null 2>&1 & done`)
		r.undo()
		r.Sh("test ! -e /workspace/reacted")
	})
}

func TestOnlyReadersOfTheOutputAreSpared(t *testing.T) {
	bothWays(t, boxtest.Needs{}, func(r rig) {
		r.record()
		// The sleeps hold the write end; the last is a child that exec hands to scrub.
		output := r.As("runner").Exit(0, `set -o pipefail
			{ sleep 300 & sleep .2; surfaces undo; sleep 300 & sleep .1; exec surfaces undo; } | cat | (cat; echo end)`,
			"reads scrub's output", "end")
		if strings.Count(output, "process sleep") != 2 {
			r.T.Fatal(output)
		}
		r.clean()
	})
}

func TestRootWithAContainersCapabilities(t *testing.T) {
	inBox(t, boxtest.Needs{Root: true, Tools: []string{"setpriv", "ipcmk"}}, func(r rig) {
		r.set(setting{Policy: rules.Policy{Keep: []rules.Keep{{Process: "/bin/sleep", Args: []string{"301"}}}}})
		r.record()
		kept, left := r.start("sleep 301"), r.start("listen")
		r.until(listening)
		r.Task("ipcmk -M 4096 -p 600; touch /dev/mqueue/q")
		r.Exit(0, `set -o pipefail; (sleep .2; exec setpriv --bounding-set -all,+chown,+dac_override,+fowner,+kill,+setuid,+setgid surfaces undo) |
			setpriv --reuid runner cat`, "reads scrub's output", "127.0.0.1:8123", "shared memory")
		r.expect(true, kept)
		r.expect(false, left)
		r.clean()
	})
}

func TestKeepGoesByIdentityAndArguments(t *testing.T) {
	bothWays(t, boxtest.Needs{}, func(r rig) {
		r.set(setting{Policy: rules.Policy{Keep: []rules.Keep{{Process: "/bin/sleep", Args: []string{"30?"}, Why: "needed"}}}})
		r.record()
		r.Task("cp /bin/sleep .")
		kept, copied, other, longer := r.start("sleep 301"), r.start("./sleep 301"), r.start("sleep 400"), r.start("sleep 301 1")
		r.undo("kept by the policy: needed")
		r.expect(true, kept)
		r.expect(false, copied, other, longer)
	})
}

func TestWhoseProcessesAreInReach(t *testing.T) {
	inBox(t, boxtest.Needs{Root: true, Tools: []string{"setpriv"}}, func(r rig) {
		r.Sh("echo runner:62000:10 > /etc/subuid")
		r.record()
		as := func(ids string) proc.Process {
			p := r.identify(r.Sh(asDaemon("setpriv " + ids + " sleep 300")))
			r.until(fmt.Sprintf(`[ "$(</proc/%d/comm)" = sleep ]`, p.PID))
			return p
		}
		neighbour, beyond := as("--reuid other"), as("--reuid 62010")
		subordinate, byReal, bySaved := as("--reuid 62009"), as("--ruid runner"), as("--euid runner")
		r.undo()
		r.expect(true, neighbour, beyond)
		r.expect(false, subordinate, byReal, bySaved)

		r.set(setting{User: "root"})
		r.record()
		late := as("--reuid other")
		r.undo("survivor box.test")
		r.expect(true, neighbour, beyond)
		r.expect(false, late)
	})
}

func TestZombiesAreListedAndHeadlessProcessesKilled(t *testing.T) {
	bothWays(t, boxtest.Needs{NoReap: true}, func(r rig) {
		r.record()
		p := r.start("behead")
		r.until(fmt.Sprintf("[[ $(</proc/%d/stat) = *') Z '* ]]", p.PID))
		r.expect(true, p)
		r.dirty("process behead")
		r.undo()
		r.expect(false, p)
		r.clean(fmt.Sprintf("survivor behead (pid %d): a zombie", p.PID))
	})
}

func TestFastForkersAreCaught(t *testing.T) {
	lives, microseconds := 100_000, 0
	if testing.Short() {
		lives, microseconds = 10_000, 2000
	}
	bothWays(t, boxtest.Needs{}, func(r rig) {
		r.record()
		r.Task(fmt.Sprintf("hop %d %d >ticks", lives, microseconds))
		r.until("test -s /workspace/ticks")
		r.dirty("process hop")
		r.Task(`(for i in {1..400}; do sleep 300 & done) >/dev/null 2>&1 &`)
		r.caller.Sh("ulimit -n 256; surfaces undo")
		r.clean()
		size := func() int { return proc.Number(strings.TrimSpace(r.Sh("wc -c </workspace/ticks"))) }
		before := size()
		time.Sleep(100 * time.Millisecond)
		if after := size(); after != before || after >= lives {
			r.T.Fatalf("%d lives, then %d, of %d", before, after, lives)
		}
	})
}

func TestProcessesGoWithoutPidfds(t *testing.T) {
	bothWays(t, boxtest.Needs{}, func(r rig) {
		r.record()
		for _, call := range []int{unix.SYS_PIDFD_OPEN, unix.SYS_PIDFD_SEND_SIGNAL} {
			for _, errno := range []unix.Errno{unix.ENOSYS, unix.EPERM} {
				p := r.start("sleep 300")
				r.caller.Sh(fmt.Sprintf("deny %d %d surfaces undo", call, errno))
				r.expect(false, p)
			}
		}
	})
}

func TestAProcessThatCannotBeKilledIsReported(t *testing.T) {
	inBox(t, boxtest.Needs{Root: true, Tools: []string{"setpriv"}}, func(r rig) {
		r.record()
		p := r.start("sleep 300")
		r.Exit(1, "setpriv --bounding-set -kill surfaces undo", "failed sleep", "CAP_KILL")
		r.expect(true, p)
	})
}

func TestSweepInProcess(t *testing.T) {
	inBox(t, boxtest.Needs{}, func(r rig) {
		s, err := scopeInBox()
		if err != nil {
			t.Fatal(err)
		}
		s.Baseline = map[string][]surface.Item{}
		helper := r.As("runner").Command(t.Context(), "exec sleep 300")
		if err := helper.Start(); err != nil {
			t.Fatal(err)
		}
		job, left := r.start("sleep 300"), r.start("sleep 300")
		s.Spare = []int{job.PID}

		stale := surface.Change{Now: &surface.Item{ID: process.ID(proc.Process{PID: left.PID, Start: left.Start + 1})}}
		if err := Of(s)[0].Undo(t.Context(), stale); err != nil {
			t.Fatal(err)
		}
		r.expect(true, left)

		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		if _, err := process.Sweep(ctx, s.Scope); err == nil {
			t.Error("a cancelled sweep claimed success")
		}
		r.until(fmt.Sprintf("test ! -e /proc/%d/exe", left.PID)) // not left stopped
		r.expect(true, job, r.identify(fmt.Sprint(helper.Process.Pid)))
		if line := proc.Ancestors(); len(line) != 1 || line[0].PID != os.Getppid() {
			t.Errorf("ancestors: %v", line)
		}
	})
}

func TestASparedInteractiveShellGetsAWarning(t *testing.T) {
	inBox(t, boxtest.Needs{Tools: []string{"script"}}, func(r rig) {
		r.record()
		r.As("runner").Exit(0, `echo 'surfaces undo; exit' | script -qec 'bash --norc -i' /dev/null`, "is an interactive shell")
		r.lacks(r.As("runner").Sh("surfaces undo; :"), "interactive")
	})
}

func TestMaskedShowsNoValue(t *testing.T) {
	got := redact.OptionNames([]string{"-v", "--dry-run", "--key=x", "-pX", "word", "--Tok3n", "-é", ""})
	if want := []string{"-v", "--dry-run", "--key…", "-p…", "…", "--…", "…", ""}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func BenchmarkListOfAnIdleMachine(b *testing.B) {
	boxtest.Bench(b, boxtest.Needs{}, func(m *boxtest.Machine) {
		rig{m, m}.set(setting{})
		s, err := scopeInBox()
		if err != nil {
			b.Fatal(err)
		}
		const rounds = 50
		s.Baseline = map[string][]surface.Item{}
		start := time.Now()
		for range rounds {
			for _, surface := range Of(s) {
				if _, err := surface.List(b.Context()); err != nil {
					b.Fatal(err)
				}
			}
		}
		b.ReportMetric(time.Since(start).Seconds()*1000/rounds, "ms/list")
	})
}
