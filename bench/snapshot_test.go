package bench_test

import (
	"testing"

	"github.com/scrub/scrub/internal/box/boxtest"
)

// BenchmarkSnapshots has a baseline of next to nothing, so that the gate hides no cost.
func BenchmarkSnapshots(b *testing.B) {
	const (
		fill = `bash -c 'mkdir d{1..1000}; for d in d*; do for f in $d/{1..100}; do echo $f > $f; done; done'`
		edit = `sh -c 'date +%N > d1/1'`
	)
	for name, realRoot := range map[string]bool{"roots": false, "system": true} {
		b.Run(name, func(b *testing.B) {
			boxtest.Bench(b, boxtest.Needs{Scrub: true, Root: true, RealRoot: realRoot}, func(m *boxtest.Machine) {
				m.Sh(enrol + "; cd /workspace; scrub run --save small -- sh -c 'mkdir d1; touch d1/1'")
				first := race(m, 1, m.AwaitHelpers, "scrub run --no-watch --fresh -- "+fill, "scrub run --no-watch --save large -- "+fill)
				b.ReportMetric(first[1].seconds/first[0].seconds, "save-100k/drop")
				start := race(m, 21, m.AwaitHelpers, "scrub run --fresh -- true", "scrub run --from large -- true")
				b.ReportMetric(start[1].seconds, "from-s")
				b.ReportMetric(start[1].seconds/start[0].seconds, "from/none")
				save := race(m, 5, m.AwaitHelpers, "scrub run --from small --save a -- "+edit, "scrub run --from large --save b -- "+edit)
				b.ReportMetric(save[1].seconds/save[0].seconds, "edit-on-100k/on-1")
			})
		})
	}
}
