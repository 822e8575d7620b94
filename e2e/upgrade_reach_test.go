//go:build upgrade

package e2e_test

import (
	"testing"

	"github.com/scrub/scrub/internal/box/boxtest"
)

func TestUpgradeLetsAcceptAmendAnOldBaseline(t *testing.T) {
	withEachRelease(t, func(m *boxtest.Machine, upgrade func()) {
		m.Sh(enrolRunner)
		upgrade()
		acceptAndDropAKeep(m, ":", "mkdir ~/results; echo 1 > ~/results/a")
	})
}
