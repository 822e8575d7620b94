package proof

import (
	"context"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/needle"
	"github.com/scrub/scrub/internal/reset"
	"github.com/scrub/scrub/internal/source"
	"github.com/scrub/scrub/internal/verdict"
)

// Isolated describes a task that wrote to a space of its own, which has been dropped.
type Isolated struct {
	Confined  bool
	Isolation []audit.Row // of its commands
	Kept      []string    // the kept paths that it could write
	Given     *needle.Set // its secrets
	Cached    bool        // it may have added to a cache
	// Read is when its gate found the machine clean, if nothing of the task's has stood outside
	// that space since. Otherwise the machine is read now.
	Read time.Time
	// BackToBack plants markers as one such task, and looks for them as the next.
	BackToBack func(context.Context) BackToBack
}

// BackToBack is the result of such a test.
type BackToBack struct {
	Check     audit.Check
	Isolation []audit.Row
	Environ   []byte // the second task's
}

// ProveIsolated fills a report with the proof that such a task has left nothing.
func ProveIsolated(ctx context.Context, engine *reset.Engine, report *audit.Report, o Isolated) error {
	p := &verification{Surveyor: engine.Surveyor(), VerifyOptions: VerifyOptions{Given: o.Given}, engine: engine, report: report}
	var left []audit.Finding
	if o.Cached {
		stores, err := engine.WipeStores(ctx)
		if err != nil {
			return err
		}
		left, report.Gaps = stores.Findings, append(report.Gaps, stores.Gaps...)
	}
	test := o.BackToBack(ctx)
	if !o.Confined { // keys, and the machine's network, are not its own
		undone, still, err := engine.StopRunning(ctx)
		if err != nil {
			return err
		}
		report.Findings, left = append(report.Findings, undone...), append(left, still.Findings...)
		report.Gaps = append(report.Gaps, still.Gaps...)
		p.Sources.Running = nil
	}
	report.Findings = reconcile(report.Findings, left)
	isolation := o.Isolation
	if len(isolation) == 0 { // no command was run, or it could not change its mounts
		isolation = test.Isolation
	}
	report.Checks = append(report.Checks, verdict.Check(audit.IsolationCheck, isolation), test.Check)
	if err := p.scanSurvivors(ctx, o.Kept, test.Environ, false); err != nil {
		return err
	}
	if o.Read.IsZero() {
		return p.reread(ctx)
	}
	when := o.Read.Local().Format(time.DateTime)
	conclude(p.Surveyor, report, &reset.Survey{Notes: source.Notes{
		Rows:      []audit.Row{{Name: "file", Result: audit.CheckPassed, Detail: "as this task's gate read it, at " + when}},
		Survivors: []audit.Survivor{{Name: "the machine below the views", Why: "what something other than a task has changed there since " + when + " shows at the next gate"}},
	}})
	return ctx.Err()
}

func (p *verification) reread(ctx context.Context) error {
	survey, err := p.Look(ctx, source.How{})
	if err == nil {
		err = lookFurther(ctx, p.Surveyor, survey, false)
	}
	if err != nil {
		return err
	}
	if len(survey.Findings) > 0 {
		p.report.Next = "something has changed the machine from outside the view; run a task's commands with `scrub exec`, and wipe this with `scrub --verify`"
	}
	p.report.Findings = append(p.report.Findings, survey.Findings...)
	conclude(p.Surveyor, p.report, survey)
	return nil
}
