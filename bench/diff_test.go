package bench_test

import (
	"testing"

	"github.com/scrub/scrub/internal/box/boxtest"
)

// BenchmarkExecWithADiff edits one file of a checkout. The second edit also writes a file that an
// ignore rule matches, for which git's index must be read.
func BenchmarkExecWithADiff(b *testing.B) {
	withGoSource(b, asRoot("git"), func(m *boxtest.Machine) {
		const (
			edit    = ` -- sh -c 'echo edit >> copy1/fmt/print.go'`
			ignored = ` -- sh -c 'echo edit | tee -a copy1/fmt/print.go > print.o'`
			diff    = "scrub exec --diff /root/patch"
		)
		copyGoSource(m, "/workspace")
		m.Task("git init -q; echo '*.o' > .gitignore; find copy* -type f -print0 | git update-index --add --info-only -z --stdin")
		m.Sh(enrol + "; scrub --verify; sync")
		for name, flags := range map[string]string{"fresh": "--fresh", "in-place": ""} {
			m.Sh("scrub begin --holder 0 " + flags)
			costs := race(m, 11, func() {}, "scrub exec"+edit, diff+edit)
			costs = append(costs, race(m, 5, func() {}, diff+ignored)...)
			m.Sh(`test "$(grep -c '^[-+][^-+]' /root/patch)" = 1; scrub end`)
			b.ReportMetric(costs[0].seconds, name+"-exec-s")
			b.ReportMetric(costs[1].seconds/costs[0].seconds, name+"-diff/exec")
			b.ReportMetric(costs[2].seconds/costs[0].seconds, name+"-with-index/exec")
		}
	})
}
