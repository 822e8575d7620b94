package e2e_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/box/boxtest"
)

const (
	enrolRunner = "scrub init --user runner --workspace /workspace --yes"
	// cleanCheckout gives the baseline something of each sort to lose.
	cleanCheckout = `
git config --global user.name ci; git config --global user.email ci@example.invalid
mkdir -m700 ~/.ssh; echo "Host base" > ~/.ssh/config
mkdir -p ~/.local/bin; printf '#!/bin/sh\necho tool\n' > ~/.local/bin/tool; chmod +x ~/.local/bin/tool
git init -qb main; mkdir a b; echo one > a/f; echo two > b/f; git add .; git commit -qm one`
)

// inBothRoles runs body with scrub as root, and with scrub as the task user.
// Its second argument runs commands in that role.
func inBothRoles(t *testing.T, body func(m, scrub *boxtest.Machine)) {
	boxtest.Parallel(t)
	t.Run("root", func(t *testing.T) { asBoxRoot(t, func(m *boxtest.Machine) { body(m, m) }) })
	t.Run("runner", func(t *testing.T) {
		boxtest.Run(t, boxtest.Needs{Scrub: true}, func(m *boxtest.Machine) { body(m, m.As("runner")) })
	})
}

func asBoxRoot(t *testing.T, body func(*boxtest.Machine)) {
	boxtest.Run(t, boxtest.Needs{Scrub: true, Root: true}, body)
}

// reportOf runs a command that must end with the code, and reads its JSON.
func reportOf(m *boxtest.Machine, code int, command string) *audit.Report {
	m.T.Helper()
	out := m.Exit(code, command+" --format json 2> /dev/null")
	report := &audit.Report{}
	if err := json.Unmarshal([]byte(out), report); err != nil {
		m.T.Fatalf("%v in\n%s", err, out)
	}
	return report
}

func findingNamed(m *boxtest.Machine, r *audit.Report, name string) audit.Finding {
	m.T.Helper()
	for _, f := range r.Findings {
		if f.Name == name && f.Fingerprint == "" {
			return f
		}
	}
	m.T.Fatalf("no finding %q among %+v", name, r.Findings)
	return audit.Finding{}
}

// refused checks the shape of a refusal: exit 2, a line of cause, a line of
// cure, and nothing changed.
func refused(m, scrub *boxtest.Machine, command string, wanted ...string) {
	m.T.Helper()
	before := m.Snapshot()
	out := scrub.Exit(2, command, wanted...)
	if lines := strings.Split(strings.TrimSpace(out), "\n"); len(lines) != 2 || !strings.HasPrefix(lines[0], "scrub: ") || !strings.HasPrefix(lines[1], "hint: ") {
		m.T.Fatalf("not a cause and a cure:\n%s", out)
	}
	m.Same(command, before, m.Snapshot())
}

// stateOf sets $state and $policy for a script.
const stateOf = `state=$(scrub baseline show | sed -n 's/^State *//p'); policy=$(scrub baseline show | sed -n 's/^Policy *//p')` + "\n"
