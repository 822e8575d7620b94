package lifecycle

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/handover"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/atomicfile"
	"github.com/scrub/scrub/internal/verdict"
	"github.com/scrub/scrub/rules"
	"github.com/scrub/scrub/watch"
)

const maxStoredNames = 10_000 // findings in one stored report; the receipt counts them all

// NewReceipt starts the receipt of a command.
func (l Ledger) NewReceipt(command string) *audit.Receipt {
	return state.NewReceipt(command, l.e.Digest(), l.e.Policy.Digest())
}

func (l Ledger) newRun(receipt *audit.Receipt) error {
	return l.withReserve(func() error { return state.NewRun(l.e.StateDir(), receipt) })
}

func (l Ledger) writeReceipt(receipt *audit.Receipt) error {
	return l.withReserve(func() error { return state.WriteReceipt(l.e.StateDir(), receipt) })
}

// Note stores the open task's receipt: now, or on a full disk after the wipe.
func (l Ledger) Note(receipt *audit.Receipt) error {
	err := state.WriteReceipt(l.e.StateDir(), receipt)
	if l.unsaved.receipt = nil; state.IsFull(err) {
		l.unsaved.receipt, err = receipt, nil
	}
	return err
}

// openReceipt returns an open task's receipt, or starts it again if it is
// lost: no record may stand in the way of a scrub.
func (l Ledger) openReceipt(open *openTask) *audit.Receipt {
	if unsaved := l.unsaved.receipt; unsaved != nil && unsaved.Run == open.Run {
		return unsaved
	}
	receipt, err := state.ReadReceipt(l.e.StateDir(), open.Run)
	if err != nil {
		receipt = l.NewReceipt(audit.BeginCommand)
		receipt.Run, receipt.Job, receipt.Notes = open.Run, open.Job, []string{"the task's receipt was lost: " + err.Error()}
	}
	if receipt.Exit == nil && (receipt.Command == audit.RunCommand || open.Output != "" && receipt.Command != audit.BeginCommand) {
		receipt.CutOff = cmp.Or(receipt.CutOff, "scrub was stopped before the task ended")
	}
	return receipt
}

// idleReceipt starts the receipt of a scrub without a task. Of a series that found
// nothing, or that serve made with one verdict, only the latest stays. So idle scrubs
// push out no records.
func (l Ledger) idleReceipt(r *audit.Report, occasion Occasion) (*audit.Receipt, error) {
	receipt := l.NewReceipt(r.Command)
	if !r.Started.IsZero() {
		receipt.Started = r.Started.UTC()
	}
	receipt.Idle = occasion == WhileServing
	if run, err := state.FindRun(l.e.StateDir(), "last"); err == nil {
		last, err := state.ReadReceipt(l.e.StateDir(), run)
		alike := err == nil && l.e.Store.IsHead(run) && last.Command == audit.VerifyCommand && last.Verdict == string(r.Verdict())
		if alike && (len(r.Findings)+len(last.Residue) == 0 || receipt.Idle && last.Idle) {
			receipt.Run = run
			return receipt, nil
		}
	}
	return receipt, l.newRun(receipt)
}

// fileReceipt completes the report with what the run knows, stores both, and
// lets the oldest records go.
func (l Ledger) fileReceipt(ctx context.Context, open *openTask, r *audit.Report, occasion Occasion) (err error) {
	var receipt *audit.Receipt
	if open != nil {
		receipt = l.openReceipt(open)
		l.explain(receipt, r)
	} else if receipt, err = l.idleReceipt(r, occasion); err != nil {
		return err
	}
	tally(receipt, r)
	exposed := l.e.RecordsLeak()
	if receipt.Previous = nil; exposed { // its record is shipped with the names
		if err := l.writeReceipt(receipt); err != nil {
			return err
		}
	}
	worthShipping := len(l.e.Policy.Ship) > 0 && (open != nil || len(r.Findings) > 0 && !receipt.Idle)
	if !exposed || worthShipping {
		if err := storeReport(state.RunPath(l.e.StateDir(), receipt.Run, state.ReportFile), *r); state.IsFull(err) {
			verdict.WarnAnyone(r, "the disk is full, so this report was not retained; its receipt has the counts")
		} else if err != nil {
			return err
		}
	}
	if exposed {
		if err := l.dropNames(ctx, receipt, r, worthShipping); err != nil {
			return err
		}
	}
	if err := l.withReserve(func() error { return l.e.Store.Seal(receipt) }); err != nil {
		return err
	}
	verdict.WarnAnyone(r, l.unshippedNotice()...)
	if err := l.pruneRuns(ctx); err != nil {
		r.Warnings = append(r.Warnings, "old runs could not be removed: "+err.Error())
	}
	return nil
}

// explain moves a run's notes into the report, and has the journal say when
// and by what each finding was made.
func (l Ledger) explain(receipt *audit.Receipt, r *audit.Report) {
	for _, name := range receipt.Orphans {
		r.Findings = append(r.Findings, audit.Finding{
			Surface: audit.Process, Name: name, Change: audit.Added, Outcome: audit.Removed,
			Kind: rules.Runtime, Severity: rules.High, Rule: "leftover-process", Detail: "still running when the task ended",
		})
	}
	r.Warnings, receipt.Notes, receipt.Orphans = append(r.Warnings, receipt.Notes...), nil, nil
	journal, err := state.OpenRecord(state.RunPath(l.e.StateDir(), receipt.Run, state.JournalFile), os.O_RDONLY)
	if errors.Is(err, os.ErrNotExist) {
		return
	}
	var transient, gaps []watch.Event
	if err == nil {
		defer journal.Close()
		transient, gaps, err = watch.Explain(bufio.NewReader(journal), r.Findings)
	}
	if receipt.Transient = len(transient); err != nil {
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

// dropNames ships a run's journal, outputs and report if the policy says where,
// and leaves only the counts.
func (l Ledger) dropNames(ctx context.Context, receipt *audit.Receipt, r *audit.Report, ship bool) error {
	folder := enrolment.Resolved(state.RunPath(l.e.StateDir(), receipt.Run, ""))
	if ship {
		if err := l.saveWhatFits(ctx, r, func(room *state.Room) error { return l.shipRecord(ctx, folder, receipt.Run, r, room) }); err != nil {
			return err
		}
	} else if cmp.Or(receipt.Outputs, receipt.Collected, receipt.Captured) != nil {
		r.Warnings = append(r.Warnings, "the task's outputs were dropped, since the next task could read scrub's state; a [[ship]] entry would save them")
	}
	entries, err := os.ReadDir(folder)
	for _, entry := range entries {
		if entry.Name() != state.ReceiptFile {
			err = errors.Join(err, handover.Discard(ctx, filepath.Join(folder, entry.Name())))
		}
	}
	receipt.NamesDropped, receipt.Program = true, ""
	for _, saved := range []*audit.Outputs{receipt.Outputs, receipt.Diff, receipt.Collected, receipt.Captured} {
		if saved != nil {
			saved.Path = ""
		}
	}
	for i := range receipt.Commands {
		receipt.Commands[i].Program = ""
	}
	for i, c := range receipt.Connections {
		if c.Unlisted { // a task chose its name
			receipt.Connections[i].Destination = "unlisted"
		}
	}
	for i := range receipt.Inputs {
		receipt.Inputs[i].Path = ""
	}
	return err
}

func (l Ledger) shipRecord(ctx context.Context, folder, run string, r *audit.Report, room *state.Room) error {
	shipper, err := l.shipper(room)
	if err != nil {
		return err
	}
	files, err := handover.Glob(ctx, []string{rules.QuoteGlob(folder) + "/**"})
	if err != nil {
		return err
	}
	return shipper.Ship(ctx, l.e.Policy.Ship[0], "run"+run+"-record", files, r)
}
