// Package filework does scrub's own work in a task's files, before and after its command:
// bundles, diffs and collected files. It runs in a process that sees those files, and runs
// none of the policy's commands, and nothing of the task's.
package filework

import (
	"context"
	"errors"
	"os"
	"slices"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/handover"
	"github.com/scrub/scrub/internal/needle"
	"github.com/scrub/scrub/internal/scope"
	"github.com/scrub/scrub/internal/sys/tree"
)

// Order is what to do. Its steps are taken in the order of its fields.
type Order struct {
	Receipt audit.Receipt
	Needles *needle.Set // see handover.Store

	Restore   []handover.Carry
	Workspace string // of Snapshot and Diff
	Output    string // $SCRUB_OUTPUT, which is no part of it
	Since     string // the name of the snapshot
	Snapshot  bool   // note what has changed so far, for a Diff from now on
	Save      []handover.Carry
	Diff      bool     // from the snapshot, or without Since from what the task began with
	Collect   []string // absolute globs
}

// Result is what was done, even with an error.
type Result struct {
	Carried         []audit.Carried
	Diff, Collected *audit.Outputs
	Warnings        []string
	Unobserved      []string // for the receipt, so with no name that the task chose
}

// Idle reports whether there is nothing to do.
func (o Order) Idle() bool {
	return len(o.Restore)+len(o.Save)+len(o.Collect) == 0 && !o.Snapshot && !o.Diff
}

// Do carries an order out. The scope is the machine's. In a view, a diff starts from the lower
// folders of its layers, and the enrolment may stay an outline.
func Do(ctx context.Context, e *enrolment.Enrolment, now *scope.Scope, o Order, layers ...tree.Layer) (Result, error) {
	r := &runner{Order: o, e: e, scope: now, layers: layers}
	err := r.moveFiles(ctx)
	return r.result, err
}

// runner is the work on one order.
type runner struct {
	Order
	e      *enrolment.Enrolment
	scope  *scope.Scope
	layers []tree.Layer
	result Result
}

func (r *runner) store() handover.Store {
	store := r.e.Handover()
	store.Needles, store.TasksOwn = r.Needles, r.isScreened
	return store
}

// isScreened reports whether a file that could be opened is the task's, whichever of its accounts has it.
func (r *runner) isScreened(f *os.File) bool {
	return slices.ContainsFunc(r.layers, func(l tree.Layer) bool { return l.Screens(f) })
}

func (r *runner) warn(texts []string) { r.result.Warnings = append(r.result.Warnings, texts...) }

func (r *runner) moveFiles(ctx context.Context) error {
	r.result.Carried = r.Receipt.Carried
	warnings, err := r.store().RestoreAll(ctx, r.Restore, &r.Receipt)
	r.warn(warnings)
	if err != nil {
		return err
	}
	if r.Snapshot {
		if err := r.snapshot(ctx); err != nil {
			return err
		}
	}
	r.warn(r.store().SaveAll(ctx, r.Save, &r.Receipt))
	if r.Diff {
		err = r.diff(ctx)
	}
	if len(r.Collect) > 0 {
		collected, warnings, failure := r.store().Gather(ctx, r.scope.RealGlobs(r.Collect...), &r.Receipt, r.scope.WarmFolders()...)
		r.warn(warnings)
		r.result.Collected, err = collected, errors.Join(err, failure)
	}
	return err
}
