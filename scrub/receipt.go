package scrub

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
	"github.com/scrub/scrub/internal/handover"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/rules"
	"github.com/scrub/scrub/watch"
)

const (
	defaultKeepRuns = 100
	maxStoredNames  = 10_000 // findings in one stored report; the receipt counts them all
)

// openReceipt returns an open task's receipt, or starts it again if it is
// lost: no record may stand in the way of a scrub.
func (m *Machine) openReceipt(open *state.OpenTask) *state.Receipt {
	receipt, err := state.ReadReceipt(m.StateDir(), open.Run)
	if err != nil {
		receipt = state.NewReceipt("begin", m.Digest(), m.policy.Digest())
		receipt.Run, receipt.Job, receipt.Notes = open.Run, open.Job, []string{"the task's receipt was lost: " + err.Error()}
	}
	if receipt.Exit == nil && (receipt.Command == "run" || open.Output != "") {
		receipt.CutOff = cmp.Or(receipt.CutOff, "scrub was stopped before the task ended")
	}
	return receipt
}

// idleReceipt starts the receipt of a scrub without a task. Of a series that
// found nothing only the latest stays, so idle scrubs push out no records.
func (m *Machine) idleReceipt(r *audit.Report) (*state.Receipt, error) {
	receipt := state.NewReceipt(r.Command, m.Digest(), m.policy.Digest())
	if !r.Started.IsZero() {
		receipt.Started = r.Started.UTC()
	}
	if run, err := state.FindRun(m.StateDir(), "last"); err == nil && len(r.Findings) == 0 {
		last, err := state.ReadReceipt(m.StateDir(), run)
		if err == nil && last.Command == "verify" && len(last.Residue) == 0 && last.Verdict == string(r.Verdict()) {
			receipt.Run = run
			return receipt, nil
		}
	}
	return receipt, state.NewRun(m.StateDir(), receipt)
}

// fileReceipt completes the report with what the run knows, stores both, and
// lets the oldest records go.
func (m *Machine) fileReceipt(ctx context.Context, open *state.OpenTask, r *audit.Report) (err error) {
	var receipt *state.Receipt
	if open != nil {
		receipt = m.openReceipt(open)
		m.explain(receipt, r)
	} else if receipt, err = m.idleReceipt(r); err != nil {
		return err
	}
	tally(receipt, r)
	if err := state.WriteReceipt(m.StateDir(), receipt); err != nil {
		return err
	}
	exposed := m.recordsLeak()
	if shipping := exposed && len(m.policy.Ship) > 0 && (open != nil || len(r.Findings) > 0); shipping || !exposed {
		if err := storeReport(state.RunPath(m.StateDir(), receipt.Run, state.ReportFile), *r); err != nil {
			return err
		}
	}
	if exposed {
		if err := m.dropNames(ctx, receipt, r); err != nil {
			return err
		}
	}
	r.Warnings = append(r.Warnings, m.unshippedNotice()...)
	if err := m.pruneRuns(ctx); err != nil {
		r.Warnings = append(r.Warnings, "old runs could not be removed: "+err.Error())
	}
	return nil
}

// recordsLeak reports whether the records would hand the next task what a scrub
// has just taken from it.
func (m *Machine) recordsLeak() bool { return !m.Trusted() && !m.observing() }

// explain moves a run's notes into the report, and has the journal say when
// and by what each finding was made.
func (m *Machine) explain(receipt *state.Receipt, r *audit.Report) {
	for _, name := range receipt.Orphans {
		r.Findings = append(r.Findings, audit.Finding{
			Surface: audit.Process, Name: name, Change: audit.Added, Outcome: audit.Removed,
			Kind: rules.Runtime, Severity: rules.High, Rule: "leftover-process", Detail: "still running when the task ended",
		})
	}
	r.Warnings, receipt.Notes, receipt.Orphans = append(r.Warnings, receipt.Notes...), nil, nil
	journal, err := state.OpenRecord(state.RunPath(m.StateDir(), receipt.Run, state.JournalFile), os.O_RDONLY)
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

func tally(receipt *state.Receipt, r *audit.Report) {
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
		r.Findings = slices.SortedStableFunc(slices.Values(r.Findings), func(a, b audit.Finding) int { return weight(b) - weight(a) })[:maxStoredNames]
		r.Warnings = append(slices.Clip(r.Warnings), fmt.Sprintf("only the worst %d of %d findings were retained", maxStoredNames, all))
	}
	data, err := json.Marshal(r.Masked())
	if err != nil {
		return err
	}
	return state.Jot(path, data)
}

// dropNames ships a run's journal, outputs and report if the policy says where,
// and leaves only the counts.
func (m *Machine) dropNames(ctx context.Context, receipt *state.Receipt, r *audit.Report) error {
	folder := resolved(state.RunPath(m.StateDir(), receipt.Run, ""))
	if _, err := os.Lstat(filepath.Join(folder, state.ReportFile)); err == nil && len(m.policy.Ship) > 0 {
		files, err := handover.Glob(ctx, []string{rules.QuoteGlob(folder) + "/**"})
		if err == nil {
			err = m.ship(ctx, m.policy.Ship[0], "run"+receipt.Run+"-record", files, r)
		}
		if err != nil {
			return err
		}
	} else if receipt.Outputs != nil {
		r.Warnings = append(r.Warnings, "the task's outputs were dropped, since the next task could read scrub's state; a [[ship]] entry would save them")
	}
	entries, err := os.ReadDir(folder)
	for _, entry := range entries {
		if entry.Name() != state.ReceiptFile {
			err = errors.Join(err, handover.Discard(ctx, filepath.Join(folder, entry.Name())))
		}
	}
	receipt.NamesDropped, receipt.Program = true, ""
	if receipt.Outputs != nil {
		receipt.Outputs.Path = ""
	}
	for i := range receipt.Inputs {
		receipt.Inputs[i].Path = ""
	}
	return errors.Join(err, state.WriteReceipt(m.StateDir(), receipt))
}

func (m *Machine) pruneRuns(ctx context.Context) error {
	runs, err := state.Runs(m.StateDir())
	for _, run := range runs[:max(0, len(runs)-cmp.Or(m.policy.Task.KeepRuns, defaultKeepRuns))] {
		err = errors.Join(err, handover.Discard(ctx, state.RunPath(m.StateDir(), run, "")))
	}
	return err
}

// stateResidue returns the paths among the runs, bundles and unshipped archives
// that scrub did not write, or that it should have dropped.
func (m *Machine) stateResidue() (paths []string) {
	// strays adds a folder's entries that are not known, or the folder if it is none.
	strays := func(folder string, known func(os.DirEntry) bool) bool {
		info, err := os.Lstat(folder)
		if err != nil {
			return false
		}
		entries, err := os.ReadDir(folder + "/") // the slash keeps a pipe from being opened
		if err != nil || !info.IsDir() {
			paths = append(paths, folder)
			return false
		}
		for _, entry := range entries {
			if !known(entry) {
				paths = append(paths, filepath.Join(folder, entry.Name()))
			}
		}
		return true
	}
	dir := m.StateDir()
	runs, _ := state.Runs(dir) // if they cannot be listed, their folder is a stray
	if strays(filepath.Join(dir, state.RunsFolder), func(e os.DirEntry) bool { return slices.Contains(runs, e.Name()) }) {
		t, err := state.ReadTask(dir)
		for _, run := range runs {
			whole := !m.recordsLeak() || err != nil || t.Open != nil && t.Open.Run == run
			strays(state.RunPath(dir, run, ""), func(e os.DirEntry) bool { return belongsToRun(e, whole) })
		}
	}
	if strays(filepath.Join(dir, state.BundlesFolder), func(os.DirEntry) bool { return true }) {
		paths = append(paths, m.depot().StrayBundles()...)
	}
	strays(filepath.Join(dir, state.UnshippedFolder), func(e os.DirEntry) bool {
		return e.Type().IsRegular() && archiveName().MatchString(e.Name())
	})
	return paths
}

func belongsToRun(e os.DirEntry, whole bool) bool {
	switch e.Name() {
	case state.ReceiptFile:
		return e.Type().IsRegular()
	case state.JournalFile, state.ReportFile:
		return whole && e.Type().IsRegular()
	case state.OutputsFolder, state.IncompleteOutputs:
		return whole
	}
	return false
}
