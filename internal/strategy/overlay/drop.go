package overlay

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/held"
	"github.com/scrub/scrub/internal/layer"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/scope"
	"github.com/scrub/scrub/internal/snapshot"
	"github.com/scrub/scrub/internal/source"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/internal/trash"
	"github.com/scrub/scrub/internal/verdict"
)

// drop is the work of taking one view away, in steps that a crash may cut anywhere:
//
//  1. With the view mounted, read it: findings, logs, and the caches' check. This changes
//     nothing on the machine, and can be repeated.
//  2. Mark it as read. It is never mounted again. Only the scrub that does so may build a snapshot.
//  3. Commit: move what outlives it from the upper folders to the machine. This can be repeated.
//  4. Remove the layers or, if something could not be saved, set that much of them aside.
type drop struct {
	*view
	lasting
	run    string
	scope  *scope.Scope
	report *audit.Report
	cached bool // a cache may have been added to

	snapshot *snapshot.Draft
}

func (v *view) newDrop(run string, r *audit.Report) (*drop, error) {
	now, err := keeping(v.Enrolment, v.plan).Scope()
	if err != nil {
		return nil, err
	}
	d := &drop{view: v, lasting: lastingOf(v.Enrolment, now), run: run, scope: now, report: r}
	d.kept = slices.Compact(slices.Sorted(slices.Values(slices.Concat(d.kept, v.plan.Keep))))
	d.cached = v.takenApart()
	return d, nil
}

// drop fills the report with what the layers held.
func (d *drop) drop(ctx context.Context, shipped []string, holder *held.Holder) error {
	findings, unsaved, err := d.save(ctx, shipped)
	if err == nil {
		err = d.plan.Unpin()
	}
	if err != nil {
		return err
	}
	if unsaved != nil {
		d.snapshot.Refuse(errors.New("the view could not be dropped whole"))
		if err := d.setAside(ctx, unsaved); err != nil {
			return err
		}
	} else if holder.Wants(held.Task) && !d.snapshot.Built() {
		d.hold(ctx, holder, findings)
	}
	err = d.remove(ctx, findings)
	for _, f := range findings {
		d.report.Findings = append(d.report.Findings, source.Settle(f, err))
	}
	if err != nil {
		d.report.Gaps = append(d.report.Gaps, audit.Gap{Name: d.plan.Folder, Why: "the task's layers could not be removed: " + err.Error()})
	}
	return nil
}

// hold sets the task's files aside. All of them are the task's, so none stays in the layers.
func (d *drop) hold(ctx context.Context, holder *held.Holder, findings []audit.Finding) {
	if err := d.disownLayers(ctx); err != nil {
		verdict.Warn(d.report, "the task's files were not set aside: "+err.Error())
		return
	}
	holder.Hold(ctx, d.doomed(ctx, findings))
}

// save takes the first three steps. After an error they must be tried again; unsaved says
// what trying again would not mend.
func (d *drop) save(ctx context.Context, shipped []string) (findings []audit.Finding, unsaved, err error) {
	switch {
	case errors.Is(d.lost, fs.ErrNotExist): // a scrub was removing it, or has set it aside
		if _, err := os.Lstat(d.asidePath(asideView)); err == nil {
			d.reportAside("a scrub was stopped before it could say why")
		}
		return nil, nil, nil
	case d.lost != nil:
		return nil, d.lost, nil
	case !d.plan.WasMounted():
		return nil, nil, nil
	case d.plan.IsRead():
		verdict.Warn(d.report, "a scrub was stopped while it dropped this task's view, so its files are not among the findings")
		return nil, d.commit(ctx, false), ctx.Err()
	}
	read, unsaved, err := d.read(ctx, shipped)
	if err != nil || !read.CopiedUp {
		return read.Findings, unsaved, err
	}
	if err := d.plan.Unpin(); err != nil {
		return nil, nil, err
	}
	if err := d.plan.MarkRead(); err != nil {
		return nil, nil, err
	}
	d.cached = read.Verified
	if read.Gathered {
		d.snapshot.Build(ctx, d.plan, d.unsnapped(), ownPaths(d.Enrolment))
	}
	return read.Findings, errors.Join(unsaved, d.commit(ctx, read.Verified)), ctx.Err()
}

// unsnapped returns globs for what outlives the task in a way of its own, and so is in no snapshot.
func (d *drop) unsnapped() []string { return slices.Concat(d.kept, d.cacheGlobs()) }

func (d *drop) read(ctx context.Context, shipped []string) (_ reading, unsaved, err error) {
	order := &readOrder{Run: d.run, Shipped: shipped, Kept: d.kept, Snapshot: d.snapshot.Wanted(), Unsnapped: d.unsnapped()}
	order.Needles = d.Duties.Store(d.run).Needles
	if len(d.caches) > 0 && !d.Observing() && d.CheckReach() == nil {
		order.Caches = d.cacheGlobs()
	}
	answer, unsaved := d.send(ctx, request{Read: order})
	if errors.Is(unsaved, layer.ErrMounted) {
		return reading{}, nil, unsaved
	}
	if err := ctx.Err(); err != nil {
		return reading{}, nil, err
	}
	verdict.Warn(d.report, answer.Read.Warnings...)
	d.report.Survivors = append(d.report.Survivors, answer.Read.Survivors...)
	return answer.Read, unsaved, d.deliverLogs(ctx, answer.Read.Shipped)
}

func (d *drop) deliverLogs(ctx context.Context, stamps []string) error {
	if len(d.Policy.Ship) == 0 || d.run == "" {
		return nil
	}
	shipper, err := d.Shipper(nil)
	if err != nil {
		return err
	}
	shipper.DeliverStaged(ctx, d.report)
	if stamps == nil {
		return nil
	}
	return d.Ledger.Shipped(stamps)
}

func (d *drop) commit(ctx context.Context, withCaches bool) error {
	base := tree.Commit{Skip: ownPaths(d.Enrolment), May: d.scope.Permit(scope.Commit), Temp: ".scrub-" + d.plan.Name()}
	kept, caches := base, base // another task may be reading what this one has deleted from a cache
	kept.Globs, kept.Skip, kept.Spare = d.kept, slices.Concat(base.Skip, d.caches), d.plan.KeptWindows()
	kept.Since, kept.SetAside = d.plan.Made(), d.saveReplaced
	kept.Linked, kept.HasWriter = d.plan.Linked, layer.HasWriter
	if withCaches {
		caches.Globs = d.cacheGlobs()
	}
	var failures []tree.Failure
	for i, l := range d.plan.Layers {
		for _, c := range []tree.Commit{kept, caches} {
			if at := pattern.Compile(c.Globs...).At(l.Path); l.Empty || !at.Covered() && !at.Open() {
				continue
			}
			left, err := d.holdToUser(ctx, i, &c)
			if err != nil {
				return err
			}
			if len(left) > 0 {
				verdict.Warn(d.report, "what the task did as root to kept paths that are not the task user's, such as "+slices.Min(left)+", was dropped")
			}
			failures = append(failures, c.Apply(ctx, d.plan.Upper(i), l.Path)...)
		}
	}
	if len(failures) > 0 {
		return fmt.Errorf("%d of the paths to keep could not be saved, such as %w", len(failures), failures[0])
	}
	return nil
}

// remove takes the plan first, so that a view which is half removed is never read.
func (d *drop) remove(ctx context.Context, findings []audit.Finding) error {
	if err := d.Store.Remove(ctx, d.plan.File()); err != nil {
		return err
	}
	const worthTrashing = 64 << 20
	files, large := int64(len(findings)), false
	for _, f := range findings {
		files, large = files+f.Files, large || f.Bytes > worthTrashing
	}
	if d.Trusted() && !d.snapshot.Built() && (files >= tree.WorthTrashing || large) {
		return trash.Move(ctx, d.Store, d.plan.Folder)
	}
	return d.Store.Remove(ctx, d.plan.Folder)
}
