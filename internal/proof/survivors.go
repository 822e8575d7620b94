package proof

import (
	"context"
	"path/filepath"
	"slices"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/reset"
	"github.com/scrub/scrub/internal/source"
	"github.com/scrub/scrub/internal/sys/tree"
)

// Survivors fills a report with everything that outlives a scrub, and every gap.
// It lists no residue, but its verdict is an audit's.
func Survivors(ctx context.Context, v reset.Surveyor, report *audit.Report) error {
	survey, err := v.Look(ctx, source.How{})
	if err != nil {
		return err
	}
	if err := lookFurther(ctx, v, survey, false); err != nil {
		return err
	}
	now, err := v.Scope()
	if err != nil {
		return err
	}
	add := func(name, why string) {
		survey.Survivors = append(survey.Survivors, audit.Survivor{Name: name, Why: why})
	}
	for _, entry := range now.Entries() {
		if entry.Glob == entry.Source && !slices.ContainsFunc(survey.Kept, now.Matcher(entry.Source)) {
			add(entry.Source, entry.Why+" (nothing is there now)")
		}
	}
	for _, root := range v.PresentRoots() {
		if root.Zone == tree.Guard {
			add(root.Path, "under guard: a change is reported, and never undone")
		}
	}
	for _, f := range slices.DeleteFunc(v.Sensitive(v.Baseline), enrolment.InEveryCheckout) {
		add(f.Name, "in the baseline, so every task gets it: "+f.Risk)
	}
	for _, path := range v.Baseline.Secrets {
		if root := tree.Innermost(v.Baseline.Roots, path); root != nil && root.Find(path) != nil {
			add(path, "in the baseline, and held a secret when that was recorded")
		}
	}
	for _, folder := range v.OtherStateDirs() {
		add("the tasks of "+filepath.Base(folder), "unless they are fresh or confined, they share the temp folders with this user's, and can read what its modes allow in its workspaces")
	}
	channels, err := v.Sources.Channels()
	if err != nil {
		return err
	}
	survey.Survivors = slices.Concat(survey.Survivors, channels, v.Handover().SavedBundles(), neverClosed())
	conclude(v, report, survey)
	if len(survey.Findings) > 0 {
		report.Next = "there is residue too, which this list leaves out; `scrub audit` shows it"
	}
	return nil
}
