package baseline

import (
	"context"
	"slices"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/lifecycle"
	"github.com/scrub/scrub/internal/reset"
	"github.com/scrub/scrub/internal/state/aspect"
	"github.com/scrub/scrub/internal/surface"
)

// This file settles what an update records beside files.

// leaveOnlyFiles undoes all that differs from the baseline but files, so that an update records
// no daemon, key or container, and says what that was. It fails if any of those stays. A setting
// of the system that no scrub can put back is left to be recorded, or no task could start.
func leaveOnlyFiles(ctx context.Context, e *enrolment.Enrolment) (warnings []string, err error) {
	if e.Observing() {
		return nil, nil
	}
	surveyor, err := lifecycle.Of(e).Surveyor()
	if err != nil {
		return nil, err
	}
	engine, err := reset.Arm(surveyor)
	if err != nil {
		return nil, err
	}
	undone, survey, err := engine.StopRunning(ctx)
	if err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(survey.Findings, holdsData); i >= 0 {
		return nil, fault.New("undo it by hand, or record it too with --all; `scrub --verify` removes the files",
			"%s is no file and could not be undone, so nothing was recorded", survey.Findings[i].Name)
	}
	for _, f := range slices.DeleteFunc(undone, audit.Finding.Remains) {
		warnings = append(warnings, f.Name+" ("+string(f.Surface)+") is no file, so it was "+string(f.Outcome)+"; --all records such things")
	}
	return warnings, nil
}

// forgetAdded takes out of the record, and of its report, what leaveOnlyFiles would have removed.
func (r *recording) forgetAdded(report *audit.Report) error {
	all, err := itemsOf(r.record)
	if err != nil {
		return err
	}
	added := func(f audit.Finding) bool { return f.Surface != audit.File && holdsData(f) }
	for _, f := range report.Findings {
		if added(f) {
			all[f.Surface] = slices.DeleteFunc(all[f.Surface], func(item surface.Item) bool { return item.ID == f.Identity })
		}
	}
	report.Findings = slices.DeleteFunc(report.Findings, added)
	return all.storeIn(r.record)
}

// keepVariables gives the record those of an old one, so that whoever starts tasks may go on having them.
func (r *recording) keepVariables(old *enrolment.Enrolment) error {
	all, err := itemsOf(r.record)
	if err != nil || r.FilesOnly {
		return err
	}
	for _, record := range old.Records() {
		was, err := itemsOf(record)
		if err != nil {
			return err
		}
		for _, item := range was[audit.Variable] {
			if !slices.ContainsFunc(all[audit.Variable], func(other surface.Item) bool { return other.Value == item.Value }) {
				all[audit.Variable] = append(all[audit.Variable], item)
			}
		}
	}
	return all.storeIn(r.record)
}

// addUnseenItems adds to a report what the container daemon holds of the sorts that the old
// baseline did not look at. No audit lists those, and no scrub has removed a task's.
func (r *recording) addUnseenItems(old *enrolment.Enrolment, report *audit.Report) error {
	isNew := func(name aspect.Name) bool { return name.OfContainers() && !old.Baseline.LookedAt(name) }
	if !slices.ContainsFunc(r.record.Looked, isNew) {
		return nil
	}
	all, err := itemsOf(r.record)
	if err != nil {
		return err
	}
	was, err := itemsOf(old.Baseline)
	if err != nil {
		return err
	}
	for _, f := range (items{audit.Container: all[audit.Container]}).without(was).findings() {
		if !slices.ContainsFunc(report.Findings, func(known audit.Finding) bool { return known.Identity == f.Identity }) {
			report.Findings = append(report.Findings, f)
		}
	}
	return nil
}
