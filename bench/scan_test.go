package bench_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/scrub/scrub/internal/box"
	"github.com/scrub/scrub/internal/box/boxtest"
)

// BenchmarkScan scans Go's source tree with scrub and with gitleaks built as
// its releases are, in turn, and reports the median of the ratios. The target
// on source code is 2. It is one copy of the tree, since scrub would read the others' content once.
func BenchmarkScan(b *testing.B) {
	b.Run("source", func(b *testing.B) {
		scanAgainstGitleaks(b, `find /workspace/src -type f -regextype egrep ! -regex '.*\.(go|s|c|h)' -delete`)
	})
	// Here the work differs: gitleaks skips binaries, vendored code and archives.
	b.Run("everything", func(b *testing.B) { scanAgainstGitleaks(b, ":") })
}

func scanAgainstGitleaks(b *testing.B, prune string) {
	needs := boxtest.Needs{Scrub: true}
	if !box.Inside() {
		goroot, err := exec.Command("go", "env", "GOROOT").Output()
		if err != nil {
			b.Fatal(err)
		}
		needs.Lend = map[string]string{"/source": strings.TrimSpace(string(goroot)) + "/src"}
		needs.Programs = map[string]string{"gitleaks": buildGitleaks(b)}
	}
	boxtest.Bench(b, needs, func(m *boxtest.Machine) {
		const rounds = 3
		m.Sh("cp -rL /source /workspace/src; chmod -R u+w /workspace/src; " + prune)
		// Both exit 1, for the keys in Go's tests.
		timed := func(script string) float64 {
			start := time.Now()
			m.Exit(1, script)
			return time.Since(start).Seconds()
		}
		var ratios, ours, theirs []float64
		for i := range rounds {
			ours = append(ours, timed("scrub scan /workspace/src"))
			theirs = append(theirs, timed("gitleaks dir --no-banner --max-decode-depth 5 /workspace/src"))
			ratios = append(ratios, theirs[i]/ours[i])
		}
		for unit, values := range map[string][]float64{"x-gitleaks-speed": ratios, "s-scrub": ours, "s-gitleaks": theirs} {
			slices.Sort(values)
			b.ReportMetric(values[rounds/2], unit)
		}
	})
}

// buildGitleaks builds the command of the version that scrub links.
func buildGitleaks(b *testing.B) string {
	const module = "github.com/zricethezav/gitleaks/v8"
	dir, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", module).Output()
	if err != nil {
		b.Fatal(err)
	}
	program := filepath.Join(b.TempDir(), "gitleaks")
	build := exec.Command("go", "build", "-tags", "gore2regex", "-buildvcs=false", "-o", program, ".")
	build.Dir, build.Env = strings.TrimSpace(string(dir)), append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		b.Fatalf("build gitleaks: %v\n%s", err, out)
	}
	return program
}
