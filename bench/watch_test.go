package bench_test

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/scrub/scrub/internal/box"
	"github.com/scrub/scrub/internal/box/boxtest"
	"github.com/scrub/scrub/watch"
)

// BenchmarkUntarUnderWatch unpacks Go's source tree with and without a watcher,
// in turn, and reports the median of the ratios. The target is 1.25. The ratio of
// tar's own CPU time is the floor, reached when the watcher has a core to itself.
func BenchmarkUntarUnderWatch(b *testing.B) {
	// fanotify is not tried on the disk: its mark would cover the host's files too.
	for _, c := range [][2]string{{watch.Fsnotify, "disk"}, {watch.Fsnotify, "tmpfs"}, {watch.Fanotify, "tmpfs"}} {
		b.Run(c[0]+"/"+c[1], func(b *testing.B) { untarUnderWatch(b, c[0], c[1]) })
	}
}

func untarUnderWatch(b *testing.B, backend, filesystem string) {
	const rounds, root = 9, "/opt/watched"
	goroot, _ := exec.Command("go", "env", "GOROOT").Output() // only needed outside the box
	needs := boxtest.Needs{RealRoot: true, Tools: []string{"tar"}, Lend: map[string]string{"/source": strings.TrimSpace(string(goroot)) + "/src"}}
	boxtest.Bench(b, needs, func(m *boxtest.Machine) {
		m.Sh("tar cf /dev/shm/source.tar -C /source .; mkdir -m 777 " + root)
		if filesystem == "tmpfs" {
			m.Sh("mount -t tmpfs none " + root)
		}
		untar := func() (wall, cpu float64) {
			cmd := m.As(box.User).Command(b.Context(), "tar xf /dev/shm/source.tar -C $(mktemp -d -p "+root+")")
			start := time.Now()
			if err := cmd.Run(); err != nil {
				b.Fatal(err)
			}
			return time.Since(start).Seconds(), (cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()).Seconds()
		}
		samples := map[string][]float64{}
		for range rounds {
			aloneWall, aloneCPU := untar()
			journal, err := os.Create("/tmp/journal")
			if err != nil {
				b.Fatal(err)
			}
			w, err := watch.Start(b.Context(), watch.Options{Roots: []string{root}, Journal: journal, Backend: backend})
			if err != nil {
				b.Fatal(err)
			}
			wall, cpu := untar()
			if err := w.Stop(); err != nil {
				b.Fatal(err)
			}
			journal.Close()
			m.Sh("rm -rf " + root + "/*")
			for unit, value := range map[string]float64{"x-unwatched": wall / aloneWall, "x-tar-cpu": cpu / aloneCPU, "s-unwatched": aloneWall} {
				samples[unit] = append(samples[unit], value)
			}
		}
		for unit, values := range samples {
			slices.Sort(values)
			b.ReportMetric(values[rounds/2], unit)
		}
	})
}
