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
			drivers := [2]*driver{drive(b, few...), drive(b, many...)}
			for _, d := range drivers {
				d.keys(test.first)
			}
			var small, large float64
			for b.Loop() {
				small, large = timeKeys(drivers, presses(test.keys))
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(small, "µs/key@100")
			b.ReportMetric(large, "µs/key@100k")
			b.ReportMetric(large/small, "ratio")
			if large > 2*small {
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

// timeKeys returns what a key costs each driver: the mean, over the keys, of each one's median.
func timeKeys(drivers [2]*driver, keys []tea.KeyPressMsg) (first, second float64) {
	const rounds = 101
	took := [2][][]time.Duration{make([][]time.Duration, len(keys)), make([][]time.Duration, len(keys))}
	for range rounds {
		for i, d := range drivers {
			for j, k := range keys {
				start := time.Now()
				d.send(k)
				took[i][j] = append(took[i][j], time.Since(start))
			}
			// Drop the background work, or the next keys would be held for it.
			d.pending, d.residue.building, d.residue.wanted = nil, false, d.residue.query
			if d.prompt != nil {
				d.prompt.input.Reset()
			}
		}
	}
	return microseconds(took[0]), microseconds(took[1])
}

func microseconds(byKey [][]time.Duration) (mean float64) {
	for _, times := range byKey {
		slices.Sort(times)
		mean += times[len(times)/2].Seconds() * 1e6 / float64(len(byKey))
	}
	return mean
}
