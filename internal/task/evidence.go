package task

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/filework"
	"github.com/scrub/scrub/internal/handover"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/runlog"
)

// work has that done in the task's files, and notes what came of it.
func (r *command) work(ctx context.Context, o filework.Order) (filework.Result, error) {
	if o.Idle() {
		return filework.Result{}, nil
	}
	o.Needles, o.Workspace, o.Output = r.store.Needles, r.scope.Real(r.workspace()), r.output.Inside
	o.Receipt = audit.Receipt{Run: r.receipt.Run, Labels: r.receipt.Labels, CutOff: r.receipt.CutOff, Carried: r.receipt.Carried}
	if r.joined {
		o.Since = fmt.Sprint("snapshot.", r.number)
	}
	done, err := r.task.space.Do(ctx, o)
	if done.Carried != nil {
		r.receipt.Carried = done.Carried
		r.record(runlog.Event{Carried: done.Carried})
	}
	if o.Diff && r.startsOutside(o.Workspace) {
		done.Warnings = append(done.Warnings, "the diff covers only "+o.Workspace+", and --dir names a folder outside that")
		done.Unobserved = append(done.Unobserved, "changes in the folder of --dir: the diff covers only "+o.Workspace)
	}
	if done.Unobserved != nil {
		r.receipt.Unobserved = append(r.receipt.Unobserved, done.Unobserved...)
		r.record(runlog.Event{Evidence: audit.Evidence{Unobserved: done.Unobserved}})
	}
	r.note(done.Warnings...)
	return done, err
}

// startsOutside reports whether the caller has named a folder that is not in a workspace.
func (r *command) startsOutside(workspace string) bool {
	return !r.implicitDir && !pattern.Within(workspace, r.scope.Real(r.Dir))
}

// takeAtEnd is takeEvidence for a task that has no command running.
func (r *command) takeAtEnd(ctx context.Context, t *task) ([]byte, error) {
	if err := r.attach(t); err != nil {
		return nil, err
	}
	r.receipt.Run, r.receipt.Labels, r.receipt.CutOff = t.entry.Run, t.entry.Labels, t.Log.Receipt(&t.entry).CutOff
	r.run.Store(&t.entry.Run)
	return r.takeEvidence(ctx)
}

// takeEvidence saves and records what the task hands on beside its outputs, and returns the
// patch, if one was asked for.
func (r *command) takeEvidence(ctx context.Context) ([]byte, error) {
	own := r.receipt
	if err := r.learnSecrets(); err != nil {
		return nil, fault.New("end the task without asking for evidence", "cannot look for the task's secrets, so no evidence was taken: %w", err)
	}
	done, err := r.work(ctx, filework.Order{Save: r.carries, Diff: r.Diff, Collect: r.Collect})
	own.Diff, own.Collected = done.Diff, done.Collected
	r.checkInputs(ctx)
	if r.captured != "" {
		described, warnings, failed := r.store.Describe(ctx, r.captured, cmp.Or(r.captureCut, own.CutOff), r.masked...)
		own.Captured, err = described, errors.Join(err, failed)
		r.note(warnings...)
	}
	r.record(runlog.Event{Evidence: audit.Evidence{Diff: own.Diff, Collected: own.Collected, Captured: own.Captured}, Inputs: own.Inputs, Notes: own.Notes})
	if done.Diff == nil {
		return nil, err
	}
	patch, unread := os.ReadFile(done.Diff.Path)
	return patch, errors.Join(err, unread)
}

// checkInputs hashes them again, unless they were read-only.
func (r *command) checkInputs(ctx context.Context) {
	for i, before := range r.receipt.Inputs {
		if r.Confine || r.isolated {
			return
		}
		if after, err := handover.HashInput(ctx, before.Path); err != nil || after.Digest != before.Digest {
			r.receipt.Inputs[i].Changed = true
			r.note("the input " + before.Path + " changed while the task ran; --confine or --fresh makes it read-only")
		}
	}
}
