// Package boxtest moves a test into a throwaway machine before it acts.
//
//	func TestWipe(t *testing.T) {
//		boxtest.Run(t, boxtest.Needs{Scrub: true}, func(m *boxtest.Machine) {
//			m.Sh("scrub init --user runner --workspace /workspace --yes")
//			m.Task("touch left")
//			m.Exit(1, "scrub audit")
//		})
//	}
package boxtest

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/scrub/scrub/internal/box"
	"github.com/scrub/scrub/internal/sys/stage"
)

const insideVariable = "SCRUB_BOXTEST"

func init() {
	stage.Register(1, "await-helpers", awaitHelpersForScript)
	if code, handled := stage.Run(); handled {
		os.Exit(code)
	}
}

// Needs says what a test's machine must have.
type Needs struct {
	Scrub    bool // the real binary, on PATH
	Root     bool // the test runs as the box's root, with "runner" and "other" to act as
	RealRoot bool // implies Root; see box.Box
	NoReap   bool // see box.Box
	Limits   box.Limits
	Tools    []string          // programs that must be on the box's PATH
	Programs map[string]string // see box.Box
	Lend     map[string]string // see box.Box; the project's testdata is always at /testdata
	Env      []string
}

// Run runs this very test again in a new box, and calls body only there. A
// test or subtest calls it once, and does nothing destructive outside body.
// Unless needs.Root is set, body must work both as root and as "runner".
// Boxes share nothing, so Run makes the test Parallel.
func Run(t *testing.T, needs Needs, body func(*Machine)) {
	t.Helper()
	if entered(t) {
		requireTools(t, needs.Tools)
		body(&Machine{T: t})
		return
	}
	Parallel(t)
	output := enter(t, needs, "-test.run="+exactly(t.Name()))
	switch {
	case strings.Contains(output, "--- SKIP: "+t.Name()+" "):
		Skip(t, output)
	case !strings.Contains(output, "--- PASS: "+t.Name()+" "):
		t.Fatalf("the test did not run in the box:\n%s", output)
	}
}

// Parallel is t.Parallel for a helper, which cannot know what its test has done.
// It leaves alone a test that is parallel already, or that may not be because it
// has called t.Setenv or t.Chdir. A test whose subtests call Run needs it too, or
// no other test runs beside them.
func Parallel(t *testing.T) {
	// Package testing tells of either case only by a panic, before it changes anything.
	defer func() { _ = recover() }()
	t.Parallel()
}

// Bench is Run for a benchmark. It runs body once, and reports the metrics
// that body reported.
func Bench(b *testing.B, needs Needs, body func(*Machine)) {
	b.Helper()
	if entered(b) {
		requireTools(b, needs.Tools)
		body(&Machine{T: b})
		return
	}
	output := enter(b, needs, "-test.run=^$", "-test.benchtime=1x", "-test.bench="+exactly(b.Name()))
	result := regexp.MustCompile(`(?m)^Benchmark\S+\s+1\s(.*)$`).FindStringSubmatch(output)
	if result == nil {
		Skip(b, output)
		return
	}
	b.ReportMetric(0, "ns/op")
	for _, metric := range strings.Split(result[1], "\t") {
		var value float64
		var unit string
		if _, err := fmt.Sscan(metric, &value, &unit); err == nil && unit != "ns/op" {
			b.ReportMetric(value, unit)
		}
	}
}

// Skip skips a test that this machine cannot run. In CI that is a failure.
func Skip(t testing.TB, why string) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatal("CI may not skip: " + why)
	}
	t.Skip(why)
}

func entered(t testing.TB) bool {
	t.Helper()
	if os.Getenv(insideVariable) == "" {
		return false
	}
	if !box.Inside() {
		t.Fatal(insideVariable + " is set, but this is no box; refusing to act")
	}
	return true
}

func requireTools(t testing.TB, tools []string) {
	t.Helper()
	for _, tool := range tools {
		if _, err := exec.LookPath(tool); err != nil {
			t.Skipf("%s is not installed", tool)
		}
	}
}

func enter(t testing.TB, needs Needs, flags ...string) string {
	t.Helper()
	if (needs.Root || needs.RealRoot) && os.Geteuid() != 0 {
		Skip(t, "this test needs several users, so it needs root")
	}
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	flag.Visit(func(f *flag.Flag) {
		if f.Name == "test.short" || f.Name == "seed" || strings.HasPrefix(f.Name, "rapid.") {
			flags = append(flags, "-"+f.Name+"="+f.Value.String())
		}
	})
	_, isBenchmark := t.(*testing.B)
	var output boundedOutput
	b := box.Box{
		Command:  append([]string{"box.test", "-test.v"}, flags...),
		Env:      slices.Concat([]string{insideVariable + "=1"}, raceOptions(), needs.Env),
		Programs: map[string]string{"box.test": self},
		Scripts:  scripts,
		Lend:     map[string]string{},
		RealRoot: needs.RealRoot, NoReap: needs.NoReap, Limits: needs.Limits,
		OwnDisk: !isBenchmark, // which measures the host's
		Stdout:  &output, Stderr: &output,
	}
	maps.Copy(b.Programs, needs.Programs)
	maps.Copy(b.Lend, needs.Lend)
	if root := moduleRoot(); root != "" {
		b.Lend["/testdata"] = filepath.Join(root, "testdata")
	}
	if needs.Scrub {
		b.Programs["scrub"], b.Held = Binary(t), coverageFolder(t)
	}
	if needs.RealRoot {
		defer takeTurn(t)()
	}
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Minute)
	defer cancel()
	code, err := b.Run(ctx)
	if errors.Is(err, box.ErrDenied) {
		Skip(t, err.Error())
	}
	if err != nil || code != 0 {
		t.Fatalf("in the box (exit %d, %v):\n%s", code, err, &output)
	}
	if testing.Verbose() {
		t.Logf("in the box:\n%s", strings.ReplaceAll(output.String(), "--- ", ""))
	}
	return output.String()
}

// takeTurn runs boxes without a user namespace one at a time, since their users
// share keyrings. The lock is on a file that every test process can name.
func takeTurn(t testing.TB) (done func()) {
	t.Helper()
	lock, err := os.Open("/proc/version")
	if err == nil {
		err = syscall.Flock(int(lock.Fd()), syscall.LOCK_EX)
	}
	if err != nil {
		t.Fatal(err)
	}
	return func() { lock.Close() }
}

func exactly(name string) string {
	return "^" + strings.ReplaceAll(regexp.QuoteMeta(name), "/", "$/^") + "$"
}

// Binary returns the path of the real scrub, which it builds once. Inside a
// box, scrub is simply on PATH.
func Binary(t testing.TB) string {
	t.Helper()
	path, err := build()
	if err != nil {
		t.Fatal(err)
	}
	return path
}

var build = sync.OnceValues(func() (string, error) {
	if path := os.Getenv("SCRUB_TEST_BINARY"); path != "" {
		return filepath.Abs(path)
	}
	cmd := exec.Command("go", "build", "-o", "bin/test/scrub", "./cmd/scrub")
	cmd.Dir, cmd.Env = moduleRoot(), append(os.Environ(), "CGO_ENABLED=0")
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build scrub: %w\n%s", err, out)
	}
	return filepath.Join(cmd.Dir, "bin/test/scrub"), nil
})

// moduleRoot returns the project's folder, or "" for a test binary that runs elsewhere.
func moduleRoot() string {
	folder, _ := os.Getwd() // "" leads nowhere
	for ; len(folder) > 1; folder = filepath.Dir(folder) {
		if _, err := os.Stat(filepath.Join(folder, "go.mod")); err == nil {
			return folder
		}
	}
	return ""
}
