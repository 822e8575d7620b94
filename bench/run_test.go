package bench_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/scrub/scrub/internal/box/boxtest"
)

const (
	freshRun = "scrub run --fresh -- true"
	// awaitWatcher returns once the gate has left a watcher, and that has read the roots.
	awaitWatcher = freshRun + `; for _ in {1..900}; do python3 -c 'import socket, sys; s = socket.socket(socket.AF_UNIX); s.connect("/var/lib/scrub/runner/watcher.sock")
sys.exit(b"/workspace" not in s.makefile("rb").read())' 2> /dev/null && exit; sleep .2; done; false`
)

// withAWatcher is the real root, as a runner's scrub is.
var withAWatcher = boxtest.Needs{RealRoot: true, Tools: []string{"pgrep", "unshare", "python3"}}

// BenchmarkRun has no watcher, so each gate walks the roots.
func BenchmarkRun(b *testing.B) {
	withChanges(b, asRoot("unshare"), func(m *boxtest.Machine, settle func()) {
		settle()
		idle := race(m, 9, func() {}, gitReset, "scrub run -- true", freshRun)
		b.ReportMetric(idle[0].seconds, "idle-git-s")
		b.ReportMetric(idle[1].seconds/idle[0].seconds, "run/git")
		b.ReportMetric(idle[2].seconds/idle[0].seconds, "fresh/git")
		reportWhatAViewAdds(b, m, settle)
	})
}

func BenchmarkRunWithAWatcher(b *testing.B) {
	withChanges(b, withAWatcher, func(m *boxtest.Machine, settle func()) {
		watched := func() {
			settle()
			m.Sh(awaitWatcher)
		}
		watched()
		// git's reset writes nothing here, so it ends no watch.
		idle := race(m, 9, func() {}, gitReset, freshRun)
		b.ReportMetric(idle[1].seconds, "fresh-s")
		b.ReportMetric(idle[1].seconds/idle[0].seconds, "fresh/git")
		reportWhatAViewAdds(b, m, watched)
	})
}

func BenchmarkAMillionFilesWithAWatcher(b *testing.B) {
	withGoSource(b, withAWatcher, func(m *boxtest.Machine) {
		// The box's disk has too few inodes.
		m.Sh("mount -t tmpfs -o size=1m,nr_inodes=1300000 none /workspace; chown runner: /workspace")
		var seconds []float64
		for _, copies := range []int{9, 90} {
			copyGoSourceEmpty(m, copies)
			m.Sh(enrol + "; scrub --verify; " + awaitWatcher)
			seconds = append(seconds, race(m, 15, func() {}, freshRun)[0].seconds)
			var kilobytes float64
			if _, err := fmt.Sscan(m.Sh("awk '/^VmHWM/ { print $2 }' /proc/$(pgrep -nf '^scrub-watcher')/status"), &kilobytes); err != nil {
				b.Fatal(err)
			}
			b.ReportMetric(kilobytes*1024/1e6, "watcher-1M-MB")
			m.Sh("scrub uninstall --yes --drop-held")
		}
		b.ReportMetric(seconds[1]/seconds[0], "fresh-1M/100k")
	})
}

// reportWhatAViewAdds leaves out the time that the task itself reports.
func reportWhatAViewAdds(b *testing.B, m *boxtest.Machine, settle func()) {
	const bare = `mkdir -p /opt/o/{u,w}; unshare -m sh -c 'mount -t overlay -o userxattr,volatile,lowerdir=/workspace,upperdir=/opt/o/u,workdir=/opt/o/w none /workspace; bash /opt/dirty'; mv /opt/o /opt/o$RANDOM$RANDOM`
	m.Sh("cat > /opt/dirty <<'END'\ncd /workspace; began=$EPOCHREALTIME; " + dirty + "; echo $began $EPOCHREALTIME\nEND")
	var fresh, overlay []float64
	git := race(m, 3, func() {
		m.Sh("rm -rf /opt/o[0-9]*")
		settle()
		fresh = append(fresh, around(m, "scrub run --fresh -- bash /opt/dirty 2> /dev/null"))
		m.AwaitHelpers()
		overlay = append(overlay, around(m, bare))
		m.Task(dirty)
	}, gitReset)
	b.ReportMetric(median(fresh)/git[0].seconds, "fresh-adds/git")
	b.ReportMetric(median(overlay)/git[0].seconds, "overlay-adds/git")
}

// around runs a command whose task prints when it began and ended, and returns the rest of its time.
func around(m *boxtest.Machine, command string) float64 {
	began := time.Now()
	task := taskTime(m, command)
	return time.Since(began).Seconds() - task
}

// BenchmarkExec times twenty commands in a row, so that the shell's own start does not count.
func BenchmarkExec(b *testing.B) {
	withGoSource(b, boxtest.Needs{RealRoot: true, Tools: []string{"bwrap"}}, func(m *boxtest.Machine) {
		twenty := func(command string) string { return "for _ in {1..20}; do " + command + "; done" }
		copyGoSource(m, "/workspace")
		m.Sh(enrol + "; scrub --verify; sync")
		for name, flags := range map[string]string{"confined": "--fresh --confine", "fresh": "--fresh", "in-place": ""} {
			m.Sh("scrub begin --holder 0 " + flags + "; scrub exec -- true")
			costs := race(m, 5, func() {}, twenty("scrub exec -- true"), twenty("bwrap --unshare-all --ro-bind / / --dev /dev true"))
			m.Sh("scrub end")
			b.ReportMetric(costs[0].seconds/20, name+"-s")
			b.ReportMetric(costs[0].seconds/costs[1].seconds, name+"/bwrap")
		}
	})
}
