package overlay

import (
	"context"
	"errors"
	"slices"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/handover"
	"github.com/scrub/scrub/internal/layer"
	"github.com/scrub/scrub/internal/needle"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/proof"
	"github.com/scrub/scrub/internal/reset"
	"github.com/scrub/scrub/internal/scope"
	"github.com/scrub/scrub/internal/snapshot"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/internal/windup"
)

// readOrder is for the last look at a view, before its layers are taken apart.
type readOrder struct {
	Run     string   // whose findings and logs to take; "" for a view that was no task's
	Shipped []string // see handover.Shipper.Logs
	Kept    []string // globs
	Caches  []string // globs for those that may be added to, once they are verified

	Needles *needle.Set // of the task's secrets, which are masked in its logs

	Snapshot  bool     // one is to be built
	Unsnapped []string // globs for what it leaves out
}

// reading is what that look found.
type reading struct {
	Findings  []audit.Finding
	Survivors []audit.Survivor // the kept paths that the task wrote in
	Warnings  []string
	Shipped   []string // the stamps of the logs, if they are staged
	Verified  bool     // the task has added to the caches only what lockfiles vouch for
	CopiedUp  bool     // the upper folders hold all that is to outlive them
	Gathered  bool     // and all that a snapshot needs
}

// reader takes that look, in a process that has the view mounted.
type reader struct {
	reset.Surveyor
	readOrder
	scope  *scope.Scope // of the machine, not of the view
	plan   *layer.Plan
	layers []tree.Layer
	result *reading
}

// read readies what is kept whatever else fails.
func (r reader) read(ctx context.Context) error {
	var failure error
	if r.Run != "" {
		failure = errors.Join(r.findResidue(ctx), r.verifyCaches(ctx))
	}
	globs := r.Kept
	if r.result.Verified {
		globs = slices.Concat(globs, r.Caches)
	}
	for _, l := range r.layers {
		if err := l.CopyUp(ctx, globs); err != nil {
			return errors.Join(failure, err)
		}
	}
	r.result.CopiedUp = true
	r.result.Gathered = r.Snapshot && snapshot.GatherLinks(ctx, r.plan, r.Unsnapped) == nil // or else the snapshot says that it is not saved
	return failure
}

func (r reader) findResidue(ctx context.Context) error {
	survey, err := r.LookAtFiles(ctx)
	if err != nil {
		return err
	}
	var said audit.Report
	exposure := proof.Exposed(ctx, r.Setup, r.Baseline.Login, &said, survey.Findings)
	if r.Store.Low() {
		r.makeRoom(ctx, survey.Findings)
	}
	err = r.stageLogs(ctx, &said)
	r.result.Findings, r.result.Warnings = exposure.Explain(survey.Findings), slices.Concat(survey.Warnings, said.Warnings)
	r.result.Survivors = slices.DeleteFunc(survey.Survivors, func(s audit.Survivor) bool { return !slices.Contains(survey.Kept, s.Name) })
	return err
}

// makeRoom deletes, from the layers, what the task has added and nothing is to save.
func (r reader) makeRoom(ctx context.Context, found []audit.Finding) {
	if snapshot.Bar(r.plan) != nil {
		return
	}
	toSave := pattern.Compile(slices.Concat(r.scope.ToShip(), r.Kept, r.Caches)...)
	for _, f := range found {
		at := toSave.At(f.Name)
		spare := at.Covered() || at.Open() && f.Files > 0
		if f.Change == audit.Added && !spare && slices.ContainsFunc(r.layers, func(l tree.Layer) bool { return l.Holds(f.Name) }) {
			_ = tree.Remove(ctx, r.scope.Permit(scope.Wipe), f.Name) // what needed the room says so
		}
	}
}

// stageLogs leaves the delivery to the caller, which is outside the view.
func (r reader) stageLogs(ctx context.Context, said *audit.Report) error {
	if len(r.Policy.Ship) == 0 {
		return nil
	}
	shipper := handover.Shipper{Store: r.Handover(), Scope: r.scope, StageOnly: true}
	shipper.Needles = r.Needles
	stamps, err := shipper.Logs(ctx, windup.LogsTitle(r.Run), r.Shipped, said)
	if err == nil {
		r.result.Shipped = stamps
	}
	return errors.Join(err, ctx.Err())
}

func (r reader) verifyCaches(ctx context.Context) error {
	if !slices.ContainsFunc(r.layers, func(l tree.Layer) bool { return l.Touches(r.Caches) }) {
		return nil
	}
	pruned, left, err := r.PruneInView(ctx)
	if err != nil {
		return err
	}
	r.result.Findings = append(r.result.Findings, pruned...)
	r.result.Verified = len(left.Findings)+len(left.Gaps) == 0
	return nil
}
