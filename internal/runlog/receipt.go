package runlog

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/ledger"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/atomicfile"
	"github.com/scrub/scrub/internal/verdict"
	"github.com/scrub/scrub/rules"
	"github.com/scrub/scrub/watch"
)

const maxStoredNames = 10_000 // findings in one stored report; the receipt counts them all

// explain moves a run's notes into the report, and has the journal say when
// and by what each finding was made.
func (l *Log) explain(receipt *audit.Receipt, r *audit.Report) {
	for _, name := range receipt.Orphans {
		r.Findings = append(r.Findings, audit.Finding{
			Surface: audit.Process, Name: name, Change: audit.Added, Outcome: audit.Removed,
			Kind: rules.Runtime, Severity: rules.High, Rule: "leftover-process", Detail: "still running when the task ended",
		})
	}
	r.Warnings, receipt.Notes, receipt.Orphans = append(r.Warnings, receipt.Notes...), nil, nil
	journal, err := state.OpenRecord(l.path(receipt.Run, state.JournalFile), os.O_RDONLY)
	if errors.Is(err, os.ErrNotExist) {
		return
	}
	var transient, gaps []watch.Event
	if err == nil {
		defer journal.Close()
		transient, gaps, err = watch.Explain(bufio.NewReader(journal), r.Findings)
	}
	receipt.Transient = len(transient)
	if err != nil {
		r.Warnings = append(r.Warnings, "the journal could not be read: "+err.Error())
	}
	if len(gaps) > 0 {
		r.Warnings = append(r.Warnings, fmt.Sprintf("gaps in the journal: %d; the proof does not rest on it", len(gaps)))
	}
}

func tally(receipt *audit.Receipt, r *audit.Report) {
	receipt.Ended, receipt.Verdict, receipt.Observe = time.Now().UTC(), string(r.Verdict()), r.Observe
	receipt.Residue, receipt.Checks = map[string]int{}, map[string]string{}
	for _, f := range r.Findings {
		receipt.Residue[string(f.Kind)]++
	}
	for _, check := range r.Checks {
		receipt.Checks[check.Name] = string(check.Result)
	}
}

func storeReport(path string, r audit.Report) error {
	if all := len(r.Findings); all > maxStoredNames {
		// What remains comes first, so the stored verdict is the real one.
		weight := func(f audit.Finding) int {
			if f.Remains() {
				return f.Severity.Rank() + rules.Critical.Rank()
			}
			return f.Severity.Rank()
		}
		worst := make([]audit.Finding, 0, maxStoredNames)
		for level := 2 * rules.Critical.Rank(); level >= 0; level-- {
			for _, f := range r.Findings {
				if weight(f) == level && len(worst) < maxStoredNames {
					worst = append(worst, f)
				}
			}
		}
		r.Findings = worst
		r.Warnings = append(slices.Clip(r.Warnings), fmt.Sprintf("only the worst %d of %d findings were retained", maxStoredNames, all))
	}
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return atomicfile.WriteNoSync(path, state.FileMode, append(data, '\n'))
}

// Filing says what a scrub's receipt is of.
type Filing struct {
	Task   *ledger.Task // nil for a scrub alone
	Idle   bool         // serve made it, with no job to scrub after
	AtGate bool         // its verdict is for the next task
	// Unrevoked says that a revocation or an on_end has failed which this scrub answers for.
	Unrevoked bool
}

// File completes the report with what the run knows, stores both, and lets the oldest
// records go.
func (l *Log) File(ctx context.Context, r *audit.Report, f Filing) error {
	receipt, err := l.receiptFor(r, f)
	if err != nil {
		return err
	}
	if err := l.dropNeedles(f.Task.Name()); err != nil {
		verdict.Warn(r, "the hashes of the task's secrets were not removed: "+err.Error())
	}
	l.checkOutputs(ctx, receipt, r, f)
	checkSecrets(receipt, r, f)
	l.adoptHeld(ctx, receipt, r)
	tally(receipt, r)
	noteAllowances(receipt, l.e.Policy)
	receipt.Previous = nil
	exposed := l.e.RecordsLeak()
	eventful := f.Task != nil || len(r.Findings) > 0 && !receipt.Idle
	if exposed && eventful { // its record is shipped with the names, and its events go before it is sealed
		if err := l.e.Store.WithReserve(func() error { return l.e.Store.Draft(receipt) }); err != nil {
			return err
		}
	}
	worthShipping := eventful && len(l.e.Policy.Ship) > 0
	if err := storeReport(l.path(receipt.Run, state.ReportFile), *r); state.IsFull(err) {
		verdict.WarnAnyone(r, "the disk is full, so this report was not retained; its receipt has the counts")
	} else if err != nil {
		return err
	}
	if exposed {
		if err := l.hideNames(ctx, receipt, r, worthShipping); err != nil {
			return err
		}
	}
	if err := l.e.Store.WithReserve(func() error { return l.e.Store.Seal(receipt) }); err != nil {
		return err
	}
	verdict.WarnAnyone(r, l.Unshipped()...)
	if err := l.prune(ctx); err != nil {
		verdict.Warn(r, "old runs could not be removed: "+err.Error())
	}
	return nil
}

// receiptFor never returns a task's receipt that is sealed already. A scrub that is
// repeated after a crash has seen none of what that one tells of, so it gets its own.
func (l *Log) receiptFor(r *audit.Report, f Filing) (*audit.Receipt, error) {
	if f.Task == nil {
		return l.idleReceipt(r, f.Idle)
	}
	receipt := l.Receipt(f.Task)
	if receipt.Previous != nil {
		return l.idleReceipt(r, false)
	}
	l.eventFile(receipt.Run).trim()
	l.explain(receipt, r)
	return receipt, os.MkdirAll(l.path(receipt.Run, ""), 0o700) // a task of scrub's own user may have removed it
}

// idleReceipt starts the receipt of a scrub without a task. Of a series that found
// nothing, or that serve made with one verdict, only the latest stays. So idle scrubs
// push out no records.
func (l *Log) idleReceipt(r *audit.Report, serving bool) (*audit.Receipt, error) {
	receipt := l.NewReceipt(r.Command)
	if !r.Started.IsZero() {
		receipt.Started = r.Started.UTC()
	}
	receipt.Idle = serving
	if last := l.lastIdleReceipt(); last != nil && last.Verdict == string(r.Verdict()) {
		if len(r.Findings)+len(last.Residue) == 0 || serving && last.Idle {
			receipt.Run = last.Run
			return receipt, nil
		}
	}
	return receipt, l.NewRun(receipt)
}

// lastIdleReceipt returns nil unless the last run to end is a scrub alone, and none has begun since.
func (l *Log) lastIdleReceipt() *audit.Receipt {
	run, err := state.FindRun(l.e.StateDir(), "last")
	if err != nil || run != l.e.Store.Head() {
		return nil
	}
	last, err := state.ReadReceipt(l.e.StateDir(), run)
	if err != nil || last.Command != audit.VerifyCommand {
		return nil
	}
	return last
}
