package scrub

import (
	"context"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/account"
)

func (m *Machine) auditCaches(context.Context, bool) ([]audit.Finding, []audit.Survivor, []audit.Gap) {
	return nil, nil, nil
}
func (m *Machine) scrubCaches(context.Context, bool) []audit.Finding { return nil }
func proposeCaches(*account.User) []string                           { return nil }

// PinLockfiles reads the caches' lockfiles before a task begins.
func (m *Machine) PinLockfiles() error { return nil }
