package e2e_test

import (
	"strings"
	"testing"

	"github.com/scrub/scrub/internal/box/boxtest"
)

// The scripts in testdata/runners replay each runner's layout, processes and
// order of hooks. They print BROKEN where the real one would have failed.
const (
	runnerLitter = "/testdata/runners/litter"
	runnerLook   = "/testdata/runners/look"
	runnerPolicy = "/etc/scrub/runner.toml"
)

// runnerBox runs body as root of a box in which the real sudo works.
func runnerBox(t *testing.T, body func(*boxtest.Machine)) {
	t.Helper()
	t.Parallel()
	boxtest.Run(t, boxtest.Needs{Scrub: true, Root: true, Tools: []string{"sudo", "runuser"}}, func(m *boxtest.Machine) {
		m.Sh("/testdata/runners/sudo.sh")
		body(m)
	})
}

// runnerSays requires the texts in this order, and nothing broken.
func runnerSays(m *boxtest.Machine, output string, wanted ...string) {
	m.T.Helper()
	runnerOmits(m, output, "BROKEN")
	rest := output
	for _, text := range wanted {
		var ok bool
		if _, rest, ok = strings.Cut(rest, text); !ok {
			m.T.Fatalf("no %q, in order %q, in:\n%s", text, wanted, output)
		}
	}
}

func runnerOmits(m *boxtest.Machine, output string, unwanted ...string) {
	m.T.Helper()
	for _, text := range unwanted {
		if strings.Contains(output, text) {
			m.T.Fatalf("%q is in:\n%s", text, output)
		}
	}
}

// runnerInput returns a here-document that gives a command the lines.
func runnerInput(lines ...string) string {
	return " <<'INPUT'\n" + strings.Join(lines, "\n") + "\nINPUT\n"
}

func runnerEditPolicy(m *boxtest.Machine, sed string) {
	m.T.Helper()
	m.Sh("sed -i '" + sed + "' " + runnerPolicy + "; scrub baseline update --user runner --yes")
}
