package proof

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/layer"
	"github.com/scrub/scrub/internal/reset"
	"github.com/scrub/scrub/internal/sandbox"
	"github.com/scrub/scrub/internal/source"
	"github.com/scrub/scrub/internal/sys/mounts"
	"github.com/scrub/scrub/internal/verdict"
)

// Isolation judges what a fresh task's supervisor saw: rows for its mount table, and
// for the trial write.
func Isolation(plan *layer.Plan, saw sandbox.Testimony, confined bool) []audit.Row {
	table := audit.Row{Name: "mount table", Result: audit.CheckUnproven, Detail: "it could not be read as the task ended"}
	machine, err := mounts.All()
	var leaks []string
	for _, own := range saw.Tables {
		leaks = append(leaks, plan.Leaks(own, machine)...)
	}
	// A confined task cannot change its mounts.
	read := len(saw.Tables) > 1 || confined && len(saw.Tables) > 0
	switch slices.Sort(leaks); {
	case len(leaks) > 0:
		table.Result, table.Detail = audit.CheckFailed, "the task could write to the machine at "+strings.Join(slices.Compact(leaks), ", ")
	case err == nil && read && !slices.ContainsFunc(saw.Tables, func(t []*mounts.Mount) bool { return len(t) == 0 }):
		table.Result, table.Detail = audit.CheckPassed, "all is read-only, but the run's own folders and kept mounts"
	}
	write := audit.Row{Name: "trial write", Result: audit.CheckUnproven, Detail: "none could be made"}
	if saw.Written > 0 {
		write.Result, write.Detail = audit.CheckPassed, fmt.Sprintf("in %d layers; none reached the machine", saw.Written)
	}
	return []audit.Row{table, write}
}

// Standing is the baseline check of a task that never wrote to the machine, which was
// last read at this time.
func Standing(v reset.Viewer, report *audit.Report, reread time.Time) {
	when := reread.Local().Format(time.DateTime)
	conclude(v, report, &reset.View{Notes: source.Notes{
		Rows:      []audit.Row{{Name: "file", Result: audit.CheckPassed, Detail: "as read at " + when + "; only fresh tasks have run since"}},
		Survivors: []audit.Survivor{{Name: "the machine below the views", Why: "what something other than a task has changed there since " + when + " shows at the next reading"}},
	}})
}

// AfterView describes a fresh task whose layers have been dropped.
type AfterView struct {
	Confined  bool
	Isolation []audit.Row // of its commands
	Kept      []string    // the kept paths that it wrote in
	Cached    bool        // it wrote in a cache
	Reread    time.Time   // when the baseline was last read; zero to read it now
	Company   bool        // other fresh tasks are running
}

// ProveAfterView fills a report with the proof that such a task has left nothing.
func ProveAfterView(ctx context.Context, engine *reset.Engine, report *audit.Report, o AfterView) error {
	p := &verification{Viewer: engine.Viewer(), engine: engine, report: report}
	var left []audit.Finding
	if o.Cached {
		stores, err := engine.WipeStores(ctx)
		if err != nil {
			return err
		}
		left, report.Gaps = stores.Findings, append(report.Gaps, stores.Gaps...)
	}
	test := p.inTwoViews(ctx, o.Confined)
	if !o.Confined { // keys, and the machine's network, have no view
		undone, still, err := engine.StopRunning(ctx)
		if err != nil {
			return err
		}
		report.Findings, left = append(report.Findings, undone...), append(left, still.Findings...)
		report.Gaps = append(report.Gaps, still.Gaps...)
	}
	report.Findings = reconcile(report.Findings, left)
	isolation := o.Isolation
	if len(isolation) == 0 { // no command was run, or it could not change its mounts
		isolation = test.isolation
	}
	report.Checks = append(report.Checks, verdict.Check(audit.IsolationCheck, isolation), test.check)
	if err := p.scanSurvivors(ctx, slices.DeleteFunc(o.Kept, isGone), test.environ, false); err != nil {
		return err
	}
	if !o.Reread.IsZero() {
		Standing(p.Viewer, report, o.Reread)
		return ctx.Err()
	}
	if o.Company || !o.Confined { // their processes are not this task's, or have been seen to
		p.Sources.Running = nil
	}
	return p.rereadBelowViews(ctx)
}

func isGone(path string) bool {
	_, err := os.Lstat(path)
	return os.IsNotExist(err)
}

func (p *verification) rereadBelowViews(ctx context.Context) error {
	view, err := p.Look(ctx, source.How{})
	if err == nil {
		err = lookFurther(ctx, p.Viewer, view, false)
	}
	if err != nil {
		return err
	}
	if len(view.Findings) > 0 {
		p.report.Next = "something has changed the machine from outside the view; run a task's commands with `scrub exec`, and wipe this with `scrub --verify`"
	}
	p.report.Findings = append(p.report.Findings, view.Findings...)
	conclude(p.Viewer, p.report, view)
	return nil
}
