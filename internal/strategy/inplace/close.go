package inplace

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/held"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/proof"
	"github.com/scrub/scrub/internal/reset"
	"github.com/scrub/scrub/internal/runlog"
	"github.com/scrub/scrub/internal/scope"
	"github.com/scrub/scrub/internal/source"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/strategy"
	"github.com/scrub/scrub/internal/trash"
	"github.com/scrub/scrub/internal/withdrawal"
	"github.com/scrub/scrub/rules"
)

// Close wipes and proves. In observe mode an audit stands in for both.
func (m *machine) Close(ctx context.Context, c strategy.Closing) (*audit.Report, error) {
	if err := cmp.Or(m.Fill(), m.CheckReach()); err != nil {
		return nil, err
	}
	r := m.NewReport(audit.VerifyCommand)
	if err := m.Duties.StopSupervisor(ctx, c.Run, r); err != nil {
		return nil, err
	}
	v, err := m.Surveyor()
	if err != nil {
		return nil, err
	}
	if m.Observing() {
		if err := proof.Audit(ctx, v, r, proof.AuditOptions{Full: c.Full}); err != nil {
			return r, err
		}
		return r, v.Sources.Remember(ctx, r)
	}
	engine, err := reset.Arm(v)
	if err != nil {
		return nil, err
	}
	m.takeImages(ctx, c.Run, v.Sources, r)
	v.Sources.Holder = m.Holder(c)
	defer v.Sources.Holder.Warn(r)
	w := wipe{m.Host, c.Run, r, v.Sources.Holder}
	w.Enrolment = v.Enrolment
	err = proof.WipeAndProve(ctx, engine, r, proof.VerifyOptions{
		Full: c.Full, Workspace: c.Workspace, Given: m.Duties.Store(c.Run).Needles,
		Reconsider: func(found []audit.Finding) bool {
			withdrawn := w.withdraw(ctx, c, found)
			followed := w.follow(ctx, v.Sources)
			return withdrawn || followed
		},
		Stopped:    func() []audit.Finding { return m.closeWarm(ctx, v, c.Run, r) },
		BeforeWipe: func() ([]audit.Finding, error) { return w.saveFirst(ctx) },
	})
	if err != nil {
		return r, err
	}
	r.Findings = slices.DeleteFunc(r.Findings, m.wasOutput)
	return r, v.Sources.Remember(ctx, r)
}

// wasOutput reports whether a finding is of $SCRUB_OUTPUT, which scrub made, and has collected and removed.
func (m *machine) wasOutput(f audit.Finding) bool {
	return m.output != "" && f.Surface == audit.File && pattern.Within(m.output, f.Name) && !f.Remains()
}

// follow sees to it that the wipe rolls back no work of the admin's, an upgrade's or a timer's.
func (w wipe) follow(ctx context.Context, sources *source.Set) (changed bool) {
	paths, err := w.Follow(ctx, sources, "changes to the system that were no task's")
	if err != nil {
		w.report.Checks = append(w.report.Checks, audit.Check{Name: "the system's own changes", Result: audit.CheckUnproven,
			Detail: fmt.Sprintf("%d are left alone, but the baseline lacks them: %v", len(paths), err)})
		w.spare(paths, "it is no task's, and the baseline could not be told")
	}
	w.report.Digest = w.Digest()
	return err != nil || len(paths) > 0
}

func (w wipe) spare(paths []string, why string) {
	var spared scope.Job
	for _, path := range paths {
		spared.Live = append(spared.Live, rules.Keep{Path: pattern.Quote(path), Why: why})
	}
	*w.Enrolment = *w.Sparing(spared) // this wipe's own, which its sources read
}

// withdraw sees to it that the wipe brings back no credential that was taken away between tasks.
func (w wipe) withdraw(ctx context.Context, c strategy.Closing, found []audit.Finding) (changed bool) {
	since := withdrawal.Unended
	switch outcome := w.holder.Outcome(); {
	case outcome == held.NoTask:
		since = withdrawal.NoTask
	case outcome == held.Unheard:
		since = withdrawal.Unheard
	case c.Own:
		since = withdrawal.Task
	}
	paths, recorded := withdrawal.Record(ctx, w.Enrolment, w.Log, found, since, w.report)
	w.holder.Want(paths)
	if !recorded {
		w.spare(paths, "it was withdrawn, and the baseline could not be told")
	}
	return len(paths) > 0
}

// wipe is what one wipe must save before it starts on the files.
//
// A task cannot block that by filling the disk. What gives way, in this order, is its
// residue, the oldest runs, the reserve, and the part of its logs and outputs that still
// does not fit.
type wipe struct {
	strategy.Host
	run    string
	report *audit.Report
	holder *held.Holder
}

// saveFirst also leaves room for the proof. It returns what it had to undo for that.
func (w wipe) saveFirst(ctx context.Context) (undone []audit.Finding, err error) {
	if !w.Store.Roomy() {
		_ = trash.Empty(ctx, w.Store) // `survivors` names what stays
	}
	atOnce := func(save runlog.Saver) error { return save(nil) }
	saved := !w.Store.Low() && w.save(ctx, atOnce) == nil
	if !saved || w.Store.Low() {
		undone, err = w.saveAfterResidue(ctx)
		if err != nil {
			return nil, err
		}
	}
	if w.Store.Low() || w.Ledger.Behind() { // a quota does not show as a low disk
		w.Store.ReleaseReserve()
	}
	return undone, w.Ledger.CatchUp()
}

func (w wipe) saveAfterResidue(ctx context.Context) (undone []audit.Finding, err error) {
	if err := w.Duties.End(ctx, w.run); err != nil {
		return nil, err
	}
	undone, err = w.allButUnsaved(ctx)
	if err != nil {
		return nil, err
	}
	if err := w.save(ctx, func(save runlog.Saver) error { return w.Log.SaveWhatFits(ctx, w.report, save) }); err != nil {
		return nil, err
	}
	w.Log.Evict(ctx, w.Store.Reserve(), w.report)
	return undone, nil
}

// save does all that the task and the logs are owed. It can be called twice.
func (w wipe) save(ctx context.Context, attempt func(runlog.Saver) error) error {
	if err := attempt(func(room *state.Room) error { return w.Duties.Collect(ctx, w.run, room) }); err != nil {
		return err
	}
	if w.Holder(strategy.Closing{Run: w.run}).Outcome() == held.Failed { // an output may just have been left out
		w.holder.Fail()
	}
	if err := w.Duties.End(ctx, w.run); err != nil {
		return err
	}
	return attempt(func(room *state.Room) error { return w.Duties.ShipLogs(ctx, w.run, w.report, room) })
}

// allButUnsaved undoes everything but the logs to ship and the task's outputs.
func (w wipe) allButUnsaved(ctx context.Context) ([]audit.Finding, error) {
	record, err := w.Ledger.Read()
	if err != nil {
		return nil, err
	}
	now, err := w.Scope()
	if err != nil {
		return nil, err
	}
	globs := now.ToShip()
	if t := record.Task(w.run); t != nil && t.Output != "" {
		globs = append(globs, pattern.Quote(t.Output))
	}
	var unsaved scope.Job
	for _, glob := range globs {
		unsaved.Live = append(unsaved.Live, rules.Keep{Path: glob, Why: "it is yet to be saved"})
	}
	w.Enrolment = w.Sparing(unsaved)
	w.Options.Job.Stale = nil // those would go although a glob matches
	v, err := w.Surveyor()
	if err != nil {
		return nil, err
	}
	v.Sources.Holder = w.holder
	engine, err := reset.Arm(v)
	if err != nil {
		return nil, err
	}
	matcher := pattern.Compile(globs...)
	wiped, err := engine.Wipe(ctx, reset.WipeOptions{SpareInStores: func(path string) bool {
		at := matcher.At(path)
		return at.Covered() || at.Open()
	}})
	return slices.DeleteFunc(wiped.Findings, audit.Finding.Remains), err
}
