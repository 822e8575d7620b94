package runlog

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/report"
	"github.com/scrub/scrub/internal/seal"
	"github.com/scrub/scrub/internal/state"
)

// Report returns the findings of a past run, or nil if they were not retained.
func (l *Log) Report(run string) (r *audit.Report, err error) {
	err = l.readRun(run, state.ReportFile, func(f io.Reader) (err error) {
		r, err = report.Read(f)
		return err
	})
	return r, err
}

// Journal calls read with a run's journal, if it has one.
func (l *Log) Journal(run string, read func(io.Reader) error) error {
	return l.readRun(run, state.JournalFile, read)
}

func (l *Log) readRun(run, name string, read func(io.Reader) error) error {
	if !state.ValidRun(run) {
		return fault.New("`scrub log` lists the runs that are retained", "there is no run %q", run)
	}
	if _, err := os.Lstat(l.path(run, name+seal.Suffix)); err == nil {
		if err := l.MayUnseal(); err != nil {
			return err
		}
	}
	err := l.key().Read(l.path(run, name), read)
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return fmt.Errorf("run %s: %w", run, err)
	}
	return nil
}

// withLastWarm returns a report that says what the latest task had of warm folders, for the
// metrics, which every gate rewrites.
func withLastWarm(stateDir string, r *audit.Report) *audit.Report {
	const mostRuns = 8 // of which the others are scrubs alone
	filled := *r
	runs, _ := state.Runs(stateDir) // without them there is nothing to say
	for i := len(runs) - 1; i >= max(0, len(runs)-mostRuns) && filled.Warm == nil; i-- {
		receipt, err := state.ReadReceipt(stateDir, runs[i])
		if err == nil {
			filled.Warm = receipt.Warm
		}
	}
	return &filled
}
