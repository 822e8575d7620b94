package overlay

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/ledger"
	"github.com/scrub/scrub/internal/proof"
	"github.com/scrub/scrub/internal/reset"
	"github.com/scrub/scrub/internal/runlog"
	"github.com/scrub/scrub/internal/strategy"
	"github.com/scrub/scrub/internal/trash"
	"github.com/scrub/scrub/internal/warm"
	"github.com/scrub/scrub/rules"
)

// Close saves what is to outlive the layers, drops them, and proves. Only the proof needs a
// baseline that describes the machine, so a task can always be closed.
func (v *view) Close(ctx context.Context, c strategy.Closing) (*audit.Report, error) {
	r := v.NewReport(audit.VerifyCommand)
	if !v.Store.Roomy() {
		_ = trash.Empty(ctx, v.Store) // `survivors` names what stays
	}
	if v.Store.Low() {
		v.Store.ReleaseReserve()
	}
	if err := v.Duties.StopSupervisor(ctx, c.Run, r); err != nil {
		return nil, err
	}
	v.takeImages(ctx, c.Run, r)
	if err := v.leaveDaemon(ctx, r); err != nil { // its containers may still be writing its outputs
		return nil, err
	}
	if err := v.Duties.Finish(ctx, c.Run, r); err != nil {
		return nil, err
	}
	record, err := v.Ledger.Read()
	if err != nil {
		return nil, err
	}
	t := record.Task(c.Run)
	if t == nil {
		return nil, errors.New("that task has ended already")
	}
	d, err := v.newDrop(t.Run, r)
	if err != nil {
		return nil, err
	}
	v.disownWarm(ctx, r)
	own := warm.Resume(v.Enrolment, t.Run)
	if err := v.checkWarmCaches(ctx, own, t.Run, r); err != nil {
		return nil, err
	}
	v.withdrawWarm(ctx, own, v.WhyNotSave(t) == "")
	d.snapshot = c.Save
	holder := v.Holder(c)
	defer holder.Warn(r)
	if err := d.drop(ctx, record.Shipped, holder); err != nil {
		return nil, err
	}
	for _, name := range t.Objects {
		r.Findings = append(r.Findings, audit.Finding{
			Surface: audit.IPC, Name: name, Change: audit.Added, Outcome: audit.Removed,
			Kind: rules.Runtime, Severity: rules.Medium, Rule: "leftover-ipc", Detail: "it went with the task's namespaces",
		})
	}
	return r, d.prove(ctx, t, len(record.Tasks) > 1, c.Read)
}

func (d *drop) prove(ctx context.Context, t *ledger.Task, company bool, read time.Time) error {
	surveyor, err := d.SurveyorFor(t.Confined, company)
	if err != nil {
		return err
	}
	engine, err := reset.Arm(surveyor)
	if err != nil {
		d.report.Checks = append(d.report.Checks, audit.Check{Name: audit.BaselineCheck, Result: audit.CheckUnproven, Detail: enrolment.Cause(err)})
		d.report.Next = fault.Cure(err)
		return nil
	}
	rows := t.Isolation
	if t.Unread > 0 {
		rows = append(rows, unread)
	}
	d.Log.Add(t.Run, runlog.Event{Reread: cmp.Or(read, time.Now()).UTC()})
	test := tester{Enrolment: d.Enrolment, workspaces: surveyor.Sources.Workspaces(), confined: t.Confined}
	return proof.ProveIsolated(ctx, engine, d.report, proof.Isolated{
		Confined: t.Confined, Isolation: rows, Read: read, BackToBack: test.run,
		Kept: keptPaths(ctx, d.Enrolment, d.kept), Cached: d.cached, Given: d.Duties.Store(t.Run).Needles,
	})
}

// Abandon saves what the runner of a job that never came has kept.
func (v *view) Abandon(ctx context.Context) error {
	if err := v.leaveDaemon(ctx, &audit.Report{}); err != nil {
		return err
	}
	var failure error
	if len(v.plan.Keep) > 0 {
		failure = v.commitKept(ctx)
	}
	return errors.Join(failure, v.plan.Unpin(), v.Store.Remove(ctx, v.plan.Folder))
}

func (v *view) commitKept(ctx context.Context) error {
	d, err := v.newDrop("", &audit.Report{})
	if err != nil {
		return err
	}
	_, unsaved, err := d.save(ctx, nil)
	return cmp.Or(err, unsaved)
}
