package scrub

import (
	"io"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/state"
)

// Receipts returns those of the retained runs, oldest first. The error names those
// that could not be read; the others come with it.
func (m *Machine) Receipts() ([]*audit.Receipt, error) { return state.Receipts(m.StateDir()) }

// Receipt returns that of a run, which is a number or "last".
func (m *Machine) Receipt(run string) (*audit.Receipt, error) {
	run, err := state.FindRun(m.StateDir(), run)
	if err != nil {
		return nil, err
	}
	return state.ReadReceipt(m.StateDir(), run)
}

// Report returns the report of a Receipt's Run. It is nil while the run is open, and
// where the next task could have read the names in it.
func (m *Machine) Report(run string) (*audit.Report, error) { return m.ledger().Report(run) }

// Journal calls read with the journal of a Receipt's Run, if it has one. Package
// watch decodes it.
func (m *Machine) Journal(run string, read func(io.Reader) error) error {
	return m.ledger().Journal(run, read)
}

// OpenRun returns the run of the task that has not been scrubbed yet, or "".
func (m *Machine) OpenRun() (string, error) {
	open, err := m.ledger().Task()
	return open.Run, err
}

// CheckReceipts follows the hash chain of the retained receipts. Whoever can rewrite them
// all can rewrite the chain too, so keep its head off the machine.
func (m *Machine) CheckReceipts() (audit.Chain, error) { return m.e.Store.CheckChain() }
