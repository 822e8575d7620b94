package tui

import (
	"slices"
	"testing"
	"time"

	tea "charm.land/bubbletea/v2"
)

// BenchmarkKeypress times Update and View for a key with 100 findings and with
// 100,000, turn about, and fails if the medians differ by more than twice.
// Filtering and sorting finish in the background, which "rebuild" times.
func BenchmarkKeypress(b *testing.B) {
	few, many := manyFindings(100), manyFindings(100_000)
	for _, test := range []struct{ name, first, keys string }{
		{"move", "", "j j j k k k"},
		{"page", "", "pgdown pgup"},
		{"ends", "", "G g"},
		{"fold", "h", "space space"},
		{"fold-all", "", "- +"},
		{"mark-one", "", "s k u k"},
		{"mark-kind", "g j", "s u"},
		{"mark-all", "g", "S U"},
		{"inspect", "", "enter esc"},
		{"filter", "/", "u n i t"},
		{"sort", "", "o"},
	} {
		b.Run(test.name, func(b *testing.B) {
			drivers, keys := []*driver{drive(b, few...), drive(b, many...)}, presses(test.keys)
			var took [2][]time.Duration
			for _, d := range drivers {
				d.keys(test.first)
			}
			for b.Loop() {
				for i, d := range drivers {
					took[i] = append(took[i], timeKeys(d, keys))
				}
			}
			small, large := median(took[0]), median(took[1])
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(small, "µs/key@100")
			b.ReportMetric(large, "µs/key@100k")
			if b.ReportMetric(large/small, "ratio"); large > 2*small {
				b.Errorf("a key takes %.0f µs with 100,000 findings and %.0f µs with 100", large, small)
			}
		})
	}
	b.Run("rebuild", func(b *testing.B) {
		d := drive(b, many...)
		d.keys("S")
		for b.Loop() {
			d.keys("o")
		}
	})
}

// timeKeys returns the time for one key, and then drops the background work that they began.
func timeKeys(d *driver, keys []tea.KeyPressMsg) time.Duration {
	start := time.Now()
	for _, k := range keys {
		d.send(k)
	}
	took := time.Since(start) / time.Duration(len(keys))
	d.pending, d.residue.building, d.residue.wanted = nil, false, d.residue.query
	if d.prompt != nil {
		d.prompt.input.Reset()
	}
	return took
}

func median(times []time.Duration) (microseconds float64) {
	slices.Sort(times)
	return times[len(times)/2].Seconds() * 1e6
}
