package bench_test

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/scrub/scrub/internal/box/boxtest"
	"github.com/scrub/scrub/watch"
)

// BenchmarkUntarUnderWatch unpacks Go's source tree with and without a watcher,
// in turn, and reports the median of the ratios. The target is 1.25.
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
		untar := func() float64 {
			start := time.Now()
			m.Task("tar xf /dev/shm/source.tar -C $(mktemp -d -p " + root + ")")
			return time.Since(start).Seconds()
		}
		var ratios, plain []float64
		for range rounds {
			alone := untar()
			journal, err := os.Create("/tmp/journal")
			if err != nil {
				b.Fatal(err)
			}
			w, err := watch.Start(b.Context(), watch.Options{Roots: []string{root}, Journal: journal, Backend: backend})
			if err != nil {
				b.Fatal(err)
			}
			ratios, plain = append(ratios, untar()/alone), append(plain, alone)
			if err := w.Stop(); err != nil {
				b.Fatal(err)
			}
			journal.Close()
			m.Sh("rm -rf " + root + "/*")
		}
		slices.Sort(ratios)
		slices.Sort(plain)
		b.ReportMetric(ratios[rounds/2], "x-unwatched")
		b.ReportMetric(plain[rounds/2], "s-unwatched")
	})
}
