package scrub

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/box"
	"github.com/scrub/scrub/internal/box/boxtest"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/stage"
	"github.com/scrub/scrub/internal/sys/step"
	"github.com/scrub/scrub/rules"
)

// The test binary starts itself again as the scrub that is to fail, with this set
// to the operation, the fault and the step.
const faultVariable = "SCRUB_TEST_FAULT"

// How that scrub ends, unless it is killed.
const (
	saidClean    = 0
	saidNotClean = 1
	ranOutOfWork = 4 // it ended well before it came to the step
	foundResidue = 5 // likewise, but its verdict was not clean
)

var errNotClean = errors.New("the verdict is not clean")

func TestMain(m *testing.M) {
	if code, handled := stage.Run(); handled {
		os.Exit(code)
	}
	var operation, fault string
	var n int64
	if _, err := fmt.Sscan(os.Getenv(faultVariable), &operation, &fault, &n); err != nil || !box.Inside() {
		os.Exit(m.Run())
	}
	var steps atomic.Int64
	step.Intercept(func() error {
		switch now := steps.Add(1); {
		case now >= n && fault == "killed":
			_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
			select {}
		case now == n, now > n && fault == "failing":
			return syscall.EIO
		}
		return nil
	})
	switch err := operations[operation](context.Background()); {
	case errors.Is(err, errNotClean) && steps.Load() < n:
		os.Exit(foundResidue)
	case err != nil && steps.Load() < n:
		panic(err)
	case err != nil:
		os.Exit(saidNotClean)
	case steps.Load() < n:
		os.Exit(ranOutOfWork)
	}
	os.Exit(saidClean)
}

var operations = map[string]func(context.Context) error{
	"init": func(ctx context.Context) error {
		proposal, err := Propose(ctx, Options{User: box.User}, EnrolOptions{Workspaces: []string{box.Workspace}, Adjust: func(p *rules.Policy) error {
			p.Ship = []rules.Ship{{Paths: []string{"~/job.log"}, To: "/var/log/shipped"}}
			return nil
		}})
		if errors.Is(err, ErrEnrolled) {
			return nil
		} else if err != nil {
			return err
		}
		m, err := proposal.Enrol(ctx)
		if err == nil {
			m.Close()
		}
		return err
	},
	"begin": onMachine(func(ctx context.Context, m *Machine) (*audit.Report, error) { return m.Begin(ctx, BeginOptions{}) }),
	"audit": onMachine(func(ctx context.Context, m *Machine) (*audit.Report, error) { return m.Audit(ctx, AuditOptions{}) }),
	"end":   onMachine(func(ctx context.Context, m *Machine) (*audit.Report, error) { return m.End(ctx) }),
	"check": onMachine(func(_ context.Context, m *Machine) (*audit.Report, error) { return m.Check(), nil }),
	"update": onMachine(func(ctx context.Context, m *Machine) (*audit.Report, error) {
		return nil, m.Update(ctx, func(*audit.Report) error { return nil })
	}),
	"revert": onMachine(func(ctx context.Context, m *Machine) (*audit.Report, error) {
		return m.Revert(ctx, func(*audit.Report) error { return nil })
	}),
	// restore is a scrub of the files alone, without the time that a proof takes.
	"restore": onMachine(func(ctx context.Context, m *Machine) (*audit.Report, error) {
		seen, err := m.Audit(ctx, AuditOptions{})
		if err == nil {
			_, err = m.Apply(ctx, seen.Findings)
		}
		return nil, err
	}),
	"verify":      onMachine(func(ctx context.Context, m *Machine) (*audit.Report, error) { return m.Verify(ctx, VerifyOptions{}) }),
	"undo":        onMachine(func(ctx context.Context, m *Machine) (*audit.Report, error) { return nil, undoFirst(ctx, m) }),
	"run":         wholeTask(byRun, false),
	"run-fresh":   wholeTask(byRun, true),
	"exec-fresh":  wholeTask(byExec, true),
	"save":        wholeTask(savingWarm(byRun), false),
	"save-fresh":  wholeTask(savingWarm(byRun), true),
	"snapshot":    wholeTask(byCheckpoint, true),
	"serve":       wholeTask(byServe, false),
	"serve-fresh": wholeTask(byServe, true),
}

func onMachine(work func(context.Context, *Machine) (*audit.Report, error)) func(context.Context) error {
	return func(ctx context.Context) error {
		m, err := Open(Options{User: box.User})
		if err != nil {
			return err
		}
		defer m.Close()
		r, err := work(ctx, m)
		if err == nil && r != nil && r.Verdict() != audit.Clean {
			err = fmt.Errorf("%s: %+v", r.Verdict(), r)
		}
		return err
	}
}

func must(m *boxtest.Machine, names ...string) {
	m.T.Helper()
	for _, name := range names {
		if err := operations[name](m.T.Context()); err != nil {
			m.T.Fatalf("%s: %v", name, err)
		}
	}
}

// atEveryStep runs a story in a box for each fault. Each call of its attempt runs
// the operation with the fault at the next step, and reports whether it claimed
// success. With -short it takes only every so many steps, from a start that -seed picks.
func atEveryStep(t *testing.T, needs boxtest.Needs, operation string, shortStride int, story func(m *boxtest.Machine) (round func(attempt func() bool))) {
	t.Parallel()
	for i, fault := range []string{"killed", "fails-once", "failing"} {
		t.Run(fault, func(t *testing.T) {
			t.Parallel()
			boxtest.Run(t, needs, func(m *boxtest.Machine) {
				stride := 1
				if testing.Short() {
					stride = shortStride
				}
				first := 1 + rand.New(rand.NewPCG(m.Seed(), uint64(i))).IntN(stride)
				round, n, faults := story(m), first, 0
				for done := false; !done; n += stride {
					t.Logf("step %d", n)
					round(func() bool {
						cmd := exec.Command("/proc/self/exe")
						cmd.Env = append(os.Environ(), fmt.Sprint(faultVariable, "=", operation, " ", fault, " ", n))
						out, _ := cmd.CombinedOutput()
						code := cmd.ProcessState.ExitCode()
						if len(out) > 0 {
							t.Fatalf("exit %d: %s", code, out)
						}
						done = code == ranOutOfWork || code == foundResidue
						if !done {
							faults++
						}
						return code == saidClean || code == ranOutOfWork
					})
				}
				if faults == 0 {
					t.Error("no step was reached")
				}
			})
		})
	}
}

const someFiles = "mkdir -p src/{a,b}; echo 1 > src/a/f; echo 2 > src/b/f; echo 3 > top; ln top twin; ln -s top link"

func TestAScrubThatIsCutShortClaimsNothingAndTheNextGateFinishesIt(t *testing.T) {
	atEveryStep(t, boxtest.Needs{Root: true}, "end", 23, func(m *boxtest.Machine) func(func() bool) {
		m.Task(someFiles)
		must(m, "init", "begin")
		clean, job := m.Snapshot(), 0
		return func(attempt func() bool) {
			job++
			m.Task(fmt.Sprintf(`mkdir -p new/sub; touch new/sub/f /tmp/f; rm -r src/a link; echo x > top; chmod 777 src
				echo job%d. > ~/job.log; ipcmk -M 64; setsid sleep 60 > /dev/null 2>&1 &`, job))
			if attempt() {
				m.Same("it said clean", clean, m.Snapshot(), "^/var/log")
			} else if operations["audit"](t.Context()) == nil {
				m.Same("an audit said clean", clean, m.Snapshot(), "^/var/log", "^process ") // task B may be on its way out
			}
			must(m, "begin")
			m.Same("the next gate", clean, m.Snapshot(), "^/var/log")
			saved := m.Sh("find /var/log /var/lib/scrub -name '2*-logs-*.tar.gz' -exec tar xzOf {} ';' | sort -u")
			m.Sh(fmt.Sprintf("grep -x job%d. <<< '%s'", job, saved))
		}
	})
}

func TestAnInitThatIsCutShortLeavesAWholeBaselineOrNone(t *testing.T) {
	atEveryStep(t, boxtest.Needs{Root: true}, "init", 3, func(m *boxtest.Machine) func(func() bool) {
		m.Task(someFiles)
		clean := m.Files(box.Workspace)
		return func(attempt func() bool) {
			if !attempt() {
				must(m, "init")
			}
			m.Task("rm -r src")
			must(m, "check", "restore")
			m.Same("the scrub", clean, m.Files(box.Workspace))
			m.Sh("rm -r /etc/scrub /var/lib/scrub")
		}
	})
}

func TestAnUpdateThatIsCutShortLeavesTheOldBaselineOrTheNew(t *testing.T) {
	atEveryStep(t, boxtest.Needs{Root: true}, "update", 3, func(m *boxtest.Machine) func(func() bool) {
		m.Task(someFiles)
		must(m, "init")
		return func(attempt func() bool) {
			old := m.Files(box.Workspace)
			m.Task("echo $RANDOM$RANDOM | tee src/a/f src/b/f")
			updated := m.Files(box.Workspace)
			recorded := attempt()
			m.Task("rm -r src")
			must(m, "check", "restore")
			if now := m.Files(box.Workspace); recorded || len(old.Differences(now)) > 0 {
				m.Same("neither the old baseline nor the new", updated, now)
			}
		}
	})
}

func TestARevertThatIsCutShortLeavesEitherBaselineAndCanBeRepeated(t *testing.T) {
	atEveryStep(t, boxtest.Needs{Root: true}, "revert", 17, func(m *boxtest.Machine) func(func() bool) {
		m.Task(someFiles)
		must(m, "init")
		first := m.Files(box.Workspace)
		return func(attempt func() bool) {
			m.Task("echo $RANDOM$RANDOM | tee src/a/f src/b/f")
			must(m, "update")
			if !attempt() {
				if err := operations["revert"](t.Context()); err != nil && !errors.Is(err, state.ErrNoPrevious) {
					m.T.Fatal(err)
				}
			}
			m.Task("rm -r src")
			must(m, "check", "begin", "end")
			m.Same("the earlier baseline", first, m.Files(box.Workspace))
		}
	})
}
