package bench_test

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/scrub/scrub/internal/box"
	"github.com/scrub/scrub/internal/box/boxtest"
)

const savingRun = "scrub run --repository bench --save-warm "

// modules are some of scrub's own, so the host has them at hand.
var modules = strings.Fields("github.com/spf13/cobra github.com/spf13/pflag github.com/pelletier/go-toml/v2 github.com/bmatcuk/doublestar/v4 golang.org/x/net")

func hostSays(b *testing.B, program string, args ...string) string {
	out, err := exec.Command(program, args...).Output()
	if err != nil {
		boxtest.Skip(b, "it needs "+program)
	}
	return strings.TrimSpace(string(out))
}

// withWarmRunner runs as the real root, as a runner's scrub does. The user "other" is the dirty runner.
func withWarmRunner(b *testing.B, tools []string, body func(*boxtest.Machine)) {
	needs := boxtest.Needs{Scrub: true, RealRoot: true, Tools: tools}
	if !box.Inside() {
		hostSays(b, "go", "mod", "download") // with those that only another system's build needs
		needs.Lend = map[string]string{
			"/go-root": hostSays(b, "go", "env", "GOROOT"), "/go-proxy": hostSays(b, "go", "env", "GOMODCACHE") + "/cache/download",
			"/opt/rust": hostSays(b, "rustc", "--print", "sysroot"),
		}
		needs.Env = []string{"MODULES=" + hostSays(b, "go", append([]string{"list", "-m"}, modules...)...)}
	}
	boxtest.Bench(b, needs, func(m *boxtest.Machine) {
		m.Sh(`install -d -o other -m 700 /opt/dirty{,/home}; git config --system safe.directory '*'; git config --system user.name b; git config --system user.email b@example.invalid
			` + enrol + ` --warm; printf '[[warm]]\npath = "/workspace/target"\n' >> /etc/scrub/runner.toml; scrub baseline update --yes`)
		m.Sh("echo '" + os.Getenv("MODULES") + "' > /opt/modules")
		body(m)
	})
}

// cycles returns the commands that take a job from gate to gate, with the work in the background:
// on the dirty runner, in place and in a view. Each way has caches of its own.
func cycles(job string) []string {
	return []string{
		"cd /opt/dirty; setpriv --reuid other --regid other --clear-groups --reset-env env HOME=/opt/dirty/home /testdata/bench/" + job,
		savingRun + "--team place -- /testdata/bench/" + job + "; await-helpers",
		savingRun + "--team view --fresh -- /testdata/bench/" + job + "; await-helpers",
	}
}

// afterCommits times a job's cycles, each after the same small commit.
func afterCommits(m *boxtest.Machine, job string, rounds int) (seconds [3]float64) {
	var all [3][]float64
	for range rounds {
		m.Sh("/testdata/bench/" + job + " commit")
		for i, c := range race(m, 1, func() { m.Sh("sync") }, cycles(job)...) {
			all[i] = append(all[i], c.seconds)
		}
	}
	return [3]float64{median(all[0]), median(all[1]), median(all[2])}
}

func reportCycles(b *testing.B, name string, seconds [3]float64) {
	b.ReportMetric(seconds[0], name+"-dirty-s")
	b.ReportMetric(seconds[1]/seconds[0], name+"-in-place/dirty")
	b.ReportMetric(seconds[2]/seconds[0], name+"-view/dirty")
}

// BenchmarkWarmJobs has each job clone a repository, fetch its dependencies, build it and test it.
func BenchmarkWarmJobs(b *testing.B) {
	withWarmRunner(b, []string{"git", "ccache", "cc", "make", "npm", "python3"}, func(m *boxtest.Machine) {
		var sum [3]float64
		for _, job := range []string{"go", "c", "npm", "cargo"} {
			m.Sh("/testdata/bench/" + job + " make")
			race(m, 1, func() {}, cycles(job)...)
			seconds := afterCommits(m, job, 3)
			reportCycles(b, job, seconds)
			for i := range sum {
				sum[i] += seconds[i]
			}
		}
		reportCycles(b, "all", sum)
		m.Sh("/testdata/bench/go depend")
		race(m, 1, func() {}, cycles("go")...)
		reportCycles(b, "after-dependency", afterCommits(m, "go", 1))
	})
}

// BenchmarkASavingJob is the unfavourable case: a short job, each time with something to save.
func BenchmarkASavingJob(b *testing.B) {
	withWarmRunner(b, nil, func(m *boxtest.Machine) {
		m.Sh("/testdata/bench/cmdgo commit; " + cycles("cmdgo")[0] + "; cp -r /opt/dirty/home/.cache/go-build /opt/seed; chmod -R a+rX /opt/seed")
		for _, team := range []string{"place", "view"} {
			m.Sh(savingRun + "--team " + team + " -- sh -c 'cp -r /opt/seed/. ~/.cache/go-build'; await-helpers")
		}
		reportCycles(b, "cmdgo", afterCommits(m, "cmdgo", 7))
	})
}

// BenchmarkManySaves is an empty job with 200,000 saved files after 200 saves, against one with 2,000 after one.
func BenchmarkManySaves(b *testing.B) {
	withWarmRunner(b, nil, func(m *boxtest.Machine) {
		fill := func(team string, files int) string {
			return fmt.Sprintf(savingRun+`--team %s -- bash -c 'cd ~/.cache/go-build; d=$(printf %%02x $((RANDOM %% 256))); mkdir -p $d; cd $d
				for i in {1..%d}; do echo $i > $SCRUB_RUN$i-0123456789abcdef; done' 2> /dev/null; `, team, files)
		}
		m.Sh(fill("small", 2000) + "for save in {1..200}; do " + fill("large", 1000) + "done; await-helpers; sync")
		m.Sh(`test $(scrub run --repository bench --team large -- find /home/runner/.cache/go-build -type f 2> /dev/null | wc -l) = 200000`)
		for name, way := range map[string]string{"in-place": "", "view": "--fresh"} {
			empty := func(team string) string { return savingRun + way + " --team " + team + " -- true; await-helpers" }
			costs := race(m, 15, func() {}, empty("large"), empty("small"))
			b.ReportMetric(costs[1].seconds, name+"-small-s")
			b.ReportMetric(costs[0].seconds/costs[1].seconds, name+"-large/small")
		}
	})
}
