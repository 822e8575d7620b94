package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/errand"
	"github.com/scrub/scrub/internal/layer"
	"github.com/scrub/scrub/internal/proof"
	"github.com/scrub/scrub/internal/source"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/internal/trash"
	"github.com/scrub/scrub/internal/verdict"
	"github.com/scrub/scrub/rules"
)

// handoverCheck is in a report only if something that should have outlived a view was not saved.
const handoverCheck = "handover"

// dropView is the scrub of a fresh task: it saves what is to outlive the layers, drops
// them, and proves.
func (l Ledger) dropView(ctx context.Context, occasion Occasion) (*audit.Report, error) {
	t, err := l.read()
	if err != nil || t.Open == nil {
		return nil, cmp.Or(err, errors.New("that task has ended already"))
	}
	if layer.InUse(l.ViewFolder()) {
		return nil, layer.ErrInUse
	}
	r, after := l.e.NewReport(audit.VerifyCommand), proof.AfterView{Confined: t.Open.Confined, Isolation: t.Open.Isolation, Company: len(t.Views) > 0}
	// While a task that begin opened was open, its caller may have written to the machine.
	if !t.Open.Spending && l.openReceipt(t.Open).Command != audit.BeginCommand {
		after.Reread = l.lastRead(t)
	}
	if !l.e.Store.Roomy() {
		_ = trash.Empty(ctx, l.e.Store) // `survivors` names what stays
	}
	if l.e.Store.Low() {
		l.e.Store.ReleaseReserve()
	}
	if err := errors.Join(l.windUp(ctx, r), l.spending()); err != nil {
		return nil, err
	}
	spent, err := l.spend(ctx, t, r)
	if err != nil {
		return nil, err
	}
	after.Cached = spent.Cached
	for _, kept := range spent.Kept {
		after.Kept = append(after.Kept, kept.Name)
	}
	if occasion == beforeWipe && after.Reread.IsZero() { // the wipe's own proof follows
		after.Reread = time.Now()
	}
	engine, err := l.engine()
	if err == nil {
		err = proof.ProveAfterView(ctx, engine, r, after)
	}
	if err != nil {
		return nil, err
	}
	return r, l.noteReading(t.Open, after.Reread, r.Verdict() == audit.Clean && occasion != beforeWipe)
}

// noteReading puts into the receipt when the baseline was last read: at that time, or now.
func (l Ledger) noteReading(open *openTask, earlier time.Time, clean bool) error {
	receipt := l.openReceipt(open)
	receipt.Fresh, receipt.Reread = true, cmp.Or(earlier, time.Now()).UTC()
	if earlier.IsZero() && clean {
		return errors.Join(l.reread(true), l.Note(receipt))
	}
	return l.Note(receipt)
}

// spend fills the report with what the layers hold, and takes them away. If something
// that should outlive them could not be saved, they go into the run's folder.
func (l Ledger) spend(ctx context.Context, t *record, r *audit.Report) (errand.Result, error) {
	folder := l.ViewFolder()
	if _, err := os.Lstat(folder); errors.Is(err, fs.ErrNotExist) { // a scrub got this far before
		return errand.Result{}, nil
	}
	spent, failure := errand.Result{}, error(nil)
	if !t.Open.Unused {
		spent, failure = errand.Do(ctx, l.e, errand.Order{View: folder, Receipt: audit.Receipt{Run: t.Open.Run}, Spend: true, Shipped: t.Shipped})
		if err := cmp.Or(ctx.Err(), l.deliverLogs(ctx, spent.Shipped, r)); err != nil {
			return spent, err
		}
	}
	verdict.Warn(r, spent.Warnings...)
	r.Survivors = append(r.Survivors, spent.Kept...)
	err := l.takeAway(ctx, folder, spent.Findings, failure, t.Open.Run, r)
	for _, name := range t.Open.Objects {
		spent.Findings = append(spent.Findings, audit.Finding{
			Surface: audit.IPC, Name: name, Change: audit.Added, Kind: rules.Runtime, Severity: rules.Medium, Rule: "leftover-ipc", Detail: "it went with the task's namespaces",
		})
	}
	for _, f := range spent.Findings {
		r.Findings = append(r.Findings, source.Settle(f, err))
	}
	if err != nil {
		r.Gaps = append(r.Gaps, audit.Gap{Name: folder, Why: "the task's layers could not be removed: " + err.Error()})
	}
	return spent, nil
}

func (l Ledger) takeAway(ctx context.Context, folder string, findings []audit.Finding, unsaved error, run string, r *audit.Report) error {
	if unsaved != nil {
		check := audit.Check{Name: handoverCheck, Result: audit.CheckUnproven, Detail: "not all that should outlive the task was saved: " + unsaved.Error()}
		aside := state.RunPath(l.e.StateDir(), run, state.UnsavedLayers)
		setAside := !l.e.Store.Low() && os.Rename(folder, aside) == nil
		if setAside {
			check.Detail += "; what it wrote is in " + aside
		}
		if r.Checks = append(r.Checks, check); setAside {
			return nil
		}
	}
	files := int64(len(findings))
	for _, f := range findings {
		files += f.Files
	}
	if l.e.Trusted() && (files >= tree.WorthTrashing || slices.ContainsFunc(findings, func(f audit.Finding) bool { return f.Bytes > 64<<20 })) {
		return trash.Move(ctx, l.e.Store, folder)
	}
	return tree.Remove(ctx, folder)
}

func (l Ledger) deliverLogs(ctx context.Context, stamps []string, r *audit.Report) error {
	if len(l.e.Policy.Ship) == 0 {
		return nil
	}
	shipper, err := l.shipper(nil)
	if err != nil {
		return err
	}
	shipper.DeliverStaged(ctx, r)
	return l.shipped(stamps)
}
