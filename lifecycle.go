package scrub

import (
	"context"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/account"
)

func (m *Machine) admit() error                                    { return nil }
func (m *Machine) beforeWipe(context.Context, *audit.Report) error { return nil }
func (m *Machine) conclude(context.Context, *audit.Report) error   { return nil }
func (m *Machine) neighbours() []*account.User                     { return nil }
func (m *Machine) spared() []int                                   { return nil }
func (m *Machine) notices() []string                               { return nil }
func (m *Machine) retirement() string                              { return "" }
func (m *Machine) stateResidue() []string                          { return nil }

// Status describes the machine's tasks, a line a fact.
func (m *Machine) Status() []string { return nil }
