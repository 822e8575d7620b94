package scrub

import (
	"io"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/ledger"
	"github.com/scrub/scrub/internal/state"
)

// Receipts returns those of the retained runs, in the order in which they began. The error names those
// that could not be read; the others come with it.
func (m *Machine) Receipts() ([]*audit.Receipt, error) {
	receipts, err := state.Receipts(m.StateDir())
	log := m.controller().Log
	for i, stored := range receipts {
		receipts[i] = log.UpToDate(stored)
	}
	return receipts, err
}

// Receipt returns that of a run, which is a number or "last": the run that ended last,
// unless one has begun since.
func (m *Machine) Receipt(run string) (*audit.Receipt, error) {
	run, err := state.FindRun(m.StateDir(), run)
	if err != nil {
		return nil, err
	}
	stored, err := state.ReadReceipt(m.StateDir(), run)
	if err != nil {
		return nil, err
	}
	return m.controller().Log.UpToDate(stored), nil
}

// Report returns the report of a Receipt's Run. It is nil while the run is open, and
// where the next task could have read the names in it.
func (m *Machine) Report(run string) (*audit.Report, error) { return m.controller().Log.Report(run) }

// Journal calls read with the journal of a Receipt's Run, if it has one. Package
// watch decodes it.
func (m *Machine) Journal(run string, read func(io.Reader) error) error {
	return m.controller().Log.Journal(run, read)
}

// OpenRun returns the run of the task that has not been scrubbed yet, or "".
func (m *Machine) OpenRun() (string, error) {
	record, err := ledger.ReadAt(m.StateDir())
	if err != nil {
		return "", err
	}
	return record.InPlace().Name(), nil
}

// CheckReceipts holds every retained receipt against the hash chain. Whoever can rewrite them
// all can rewrite the chain too, so keep its head off the machine.
func (m *Machine) CheckReceipts() (audit.Chain, error) { return m.e.Store.CheckChain() }
