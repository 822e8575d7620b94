package bench_test

import (
	"testing"

	"github.com/scrub/scrub/internal/box/boxtest"
)

// BenchmarkHolding is the cost of setting aside what dirty changes, against a scrub that is
// allowed too little room to hold any of it. Tasks that are root have it all scanned, copied and sealed.
func BenchmarkHolding(b *testing.B) {
	for name, user := range map[string]string{"renamed": "runner", "sealed": "root"} {
		b.Run(name, func(b *testing.B) {
			withGoSource(b, asRoot(), func(m *boxtest.Machine) {
				m.Task("for i in 1 2 3; do cp -r --no-preserve=mode /go-source copy$i; done")
				// The gap leaves the system uncompared, whose time would hide that of holding.
				m.Sh("chown -R " + user + ": /workspace; scrub init --user " + user + ` --workspace /workspace --yes --in-place; cd /workspace
					printf '[[keep]]\ngap = "the rest of the system"\nwhy = "the lists lie there"\n' >> /etc/scrub/*.toml; scrub baseline update --yes
					find . -type f | sort > /opt/all; head -n 20000 /opt/all > /opt/added; awk 'NR % 100 == 0' /opt/all | sed -n 1,200p > /opt/edited
					cp /etc/scrub/*.toml /opt/with; { cat /opt/with; printf '[task]\nhold_size = "1B"\n'; } > /opt/without`)
				verify := func(policy, then string) float64 {
					prepare := func() {
						m.Sh("await-helpers; rm -rf /var/lib/scrub/*/held; cp /opt/" + policy + " /etc/scrub/*.toml; scrub --verify; sleep .1; scrub --verify")
						m.As(map[string]string{"runner": "runner"}[user]).Sh("cd /workspace; " + dirty + "; sync")
					}
					seconds := race(m, 1, prepare, "scrub --verify"+then)[0].seconds
					m.Exit(map[string]int{"with": 0, "without": 1}[policy], "scrub undo --list > /opt/list; grep -q '/workspace/new ' /opt/list")
					return seconds
				}
				var with, ratios []float64
				for range 3 {
					with = append(with, verify("with", ""))
					ratios = append(ratios, with[len(with)-1]/verify("without", ""))
				}
				finished := verify("with", "; await-helpers") / verify("without", "; await-helpers")
				b.ReportMetric(median(with), "holding-s")
				b.ReportMetric(median(ratios), "holding/without")
				b.ReportMetric(finished, "until-helpers-end/without")
			})
		})
	}
}
