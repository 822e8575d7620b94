package errand

import (
	"context"
	"errors"
	"slices"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/handover"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/proof"
	"github.com/scrub/scrub/internal/reset"
	"github.com/scrub/scrub/internal/source"
	"github.com/scrub/scrub/internal/sys/tree"
)

func (r *runner) spend(ctx context.Context, sources *source.Set) error {
	var said audit.Report
	var exposure proof.Exposure
	view, err := reset.Viewer{Enrolment: r.e, Sources: sources}.Spend(ctx, func(found []audit.Finding) error {
		exposure = proof.Exposed(ctx, r.e.Setup, r.e.Baseline.Login, &said, found)
		if r.e.Store.Low() {
			r.makeRoom(ctx, sources, found)
		}
		return r.stageLogs(ctx, &said)
	})
	r.warn(slices.Concat(view.Warnings, said.Warnings))
	r.result.Findings, r.result.Cached = exposure.Explain(view.Findings), len(sources.Stores) > 0
	r.result.Kept = slices.DeleteFunc(view.Survivors, func(s audit.Survivor) bool { return !slices.Contains(view.Kept, s.Name) })
	return err
}

// makeRoom deletes, from the layers, what the task has added and nothing is to save.
func (r *runner) makeRoom(ctx context.Context, sources *source.Set, found []audit.Finding) {
	var globs []string
	for _, rule := range r.e.Policy.Ship {
		globs = append(globs, r.scope.RealGlobs(rule.Paths...)...)
	}
	toShip := pattern.Compile(globs...)
	for _, f := range found {
		if at := toShip.At(f.Name); f.Change == audit.Added && !at.Covered() && !at.Open() && sources.InLayer(f.Name) {
			_ = tree.Remove(ctx, f.Name) // what needed the room says so
		}
	}
}

// stageLogs leaves the delivery to the caller, which is outside the view.
func (r *runner) stageLogs(ctx context.Context, said *audit.Report) error {
	if len(r.e.Policy.Ship) == 0 {
		return nil
	}
	shipper := handover.Shipper{Store: r.store(), Scope: r.scope, StageOnly: true}
	stamps, err := shipper.Logs(ctx, "run"+r.Receipt.Run+"-logs", r.Shipped, said)
	if err == nil {
		r.result.Shipped = stamps
	}
	return errors.Join(err, ctx.Err())
}
