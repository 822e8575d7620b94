package proof

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/needle"
	"github.com/scrub/scrub/internal/reset"
	"github.com/scrub/scrub/internal/scan"
	"github.com/scrub/scrub/internal/scope"
	"github.com/scrub/scrub/internal/source"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/verdict"
)

// VerifyOptions adjust a wipe and its proof.
type VerifyOptions struct {
	Full bool
	// Workspace is where the back-to-back test should work, if it can.
	Workspace string
	// Given are the secrets of the task that has ended, to look for in the kept paths.
	Given *needle.Set
	// Stopped and Reconsider, if set, are those of reset.WipeOptions.
	Stopped    func() []audit.Finding
	Reconsider func(found []audit.Finding) (changed bool)
	// BeforeWipe saves what has to outlive the wipe. See reset.WipeOptions.BeforeFiles.
	BeforeWipe func() (undone []audit.Finding, err error)
}

// verification is one run of WipeAndProve.
type verification struct {
	reset.Surveyor
	VerifyOptions
	engine  *reset.Engine
	report  *audit.Report
	learned bool
}

// WipeAndProve wipes the machine back to its baseline, and fills a report with the
// proof that it is there: a back-to-back test, a scan of what survives, and a
// final audit.
func WipeAndProve(ctx context.Context, engine *reset.Engine, report *audit.Report, o VerifyOptions) error {
	p := &verification{Surveyor: engine.Surveyor(), VerifyOptions: o, engine: engine, report: report}
	// Bad extra rules must show before anything is removed.
	if p.Policy.Scan.Rules != "" {
		if _, err := scan.Run(ctx, scan.Options{Policy: p.ScanPolicy()}); err != nil {
			return err
		}
	}
	if err := p.firstWipe(ctx); err != nil {
		return err
	}
	p.Sources.Holder.OnlyAnothers() // what else turns up from now on is the proof's own doing
	environ, tested := p.backToBack(ctx)
	survey, err := p.finalAudit(ctx, tested)
	if err != nil {
		return err
	}
	report.Findings = reconcile(report.Findings, survey.Findings)
	if err := p.scanSurvivors(ctx, survey.Kept, environ, true); err != nil {
		return err
	}
	if p.learned || survey.Learned {
		_ = p.Store.SaveStamps(state.Baseline, p.Baseline) // only a saving
	}
	conclude(p.Surveyor, report, survey)
	return ctx.Err()
}

func (p *verification) firstWipe(ctx context.Context) error {
	var exposure Exposure
	wiped, err := p.engine.Wipe(ctx, reset.WipeOptions{Full: p.Full, Stopped: p.Stopped, Reconsider: p.Reconsider, BeforeFiles: func(found []audit.Finding) ([]audit.Finding, error) {
		exposure = Exposed(ctx, p.Setup, p.Baseline.Login, p.report, found)
		return p.BeforeWipe()
	}})
	if err != nil {
		return err
	}
	p.learned = wiped.Learned
	p.report.Findings = exposure.Explain(wiped.Findings)
	verdict.Warn(p.report, p.Sources.Flush(ctx)...)
	return nil
}

func (p *verification) wipeAgain(ctx context.Context, only map[string]bool) ([]audit.Finding, error) {
	wiped, err := p.engine.Wipe(ctx, reset.WipeOptions{Only: only})
	p.learned = p.learned || wiped.Learned
	return wiped.Findings, err
}

func (p *verification) finalAudit(ctx context.Context, tested bool) (*reset.Survey, error) {
	survey, err := p.Look(ctx, source.How{Quiet: tested})
	if err != nil {
		return nil, err
	}
	if tested && slices.ContainsFunc(survey.Findings, source.Stuck) {
		// Task B's login files may write or start something each time they run.
		findings, err := p.wipeAgain(ctx, nil)
		if err != nil {
			return nil, err
		}
		p.report.Findings = append(p.report.Findings, slices.DeleteFunc(findings, audit.Finding.Remains)...)
		survey, err = p.Look(ctx, source.How{})
		if err != nil {
			return nil, err
		}
	}
	survey, err = p.outrunWriters(ctx, survey)
	if err != nil {
		return nil, err
	}
	return survey, lookFurther(ctx, p.Surveyor, survey, p.Full)
}

// scanSurvivors scans what is neither wiped nor known content: the paths that the
// policy keeps, but for a runner's own, and the environment in which the next task starts.
func (p *verification) scanSurvivors(ctx context.Context, kept []string, environ []byte, all bool) error {
	now, err := p.Scope()
	if err != nil {
		return err
	}
	var globs []string
	for _, entry := range now.Entries() {
		if entry.Treatment == scope.Kept {
			globs = append(globs, entry.Glob)
		}
	}
	byPolicy := now.Matcher(globs...)
	skipped := now.Walk().Skip
	memo, _ := p.Store.Read("scan.memo") // without it, everything is read
	o := scan.Options{
		Paths: slices.DeleteFunc(kept, func(path string) bool { return !byPolicy(path) }), Policy: p.ScanPolicy(), Memo: memo, Remember: true,
		Key: p.Store.FingerprintKey(), Skip: func(path string) bool { return slices.Contains(skipped, path) },
	}
	if environ != nil {
		o.Texts = map[string][]byte{"the next task's environment": environ}
	}
	result, err := scan.Run(ctx, o)
	if err != nil {
		return err
	}
	if all && !slices.Equal(memo, result.Memo) { // a memo of only some would forget the rest
		_ = p.Store.Write("scan.memo", result.Memo) // only a saving
	}
	if err := p.findGiven(ctx, o, all, &result); err != nil {
		return err
	}
	p.report.Findings = append(p.report.Findings, result.Findings...)
	result.Check.Rows = append(result.Check.Rows, hintRows(result.Hints)...)
	p.report.Checks = append(p.report.Checks, result.Check)
	return nil
}

// hintRows lists the first of a scan's hints as evidence. They are not findings,
// since no count of residue should include them.
func hintRows(hints []audit.Finding) (rows []audit.Row) {
	const most = 200
	for _, f := range hints[:min(len(hints), most)] {
		detail := fmt.Sprintf("a low-confidence match (%s, fingerprint %s)", f.Rule, f.Fingerprint)
		rows = append(rows, audit.Row{Name: fmt.Sprintf("%s:%d", f.Name, f.Line), Result: audit.NotApplicable, Detail: detail})
	}
	if more := len(hints) - most; more > 0 {
		rows = append(rows, audit.Row{Name: fmt.Sprintf("%d more", more), Result: audit.NotApplicable, Detail: "`scrub scan --all` lists them"})
	}
	return rows
}

var errStillThere = errors.New("the final audit found it after the wipe")

// reconcile corrects the wipe's log by the final audit, which alone is believed.
func reconcile(log, remaining []audit.Finding) []audit.Finding {
	type key struct {
		surface audit.Surface
		name    string
	}
	left := make(map[key]int, len(remaining))
	for i, f := range remaining {
		left[key{f.Surface, f.Name}] = i
	}
	logged := make([]bool, len(remaining))
	for i, f := range log {
		j, ok := left[key{f.Surface, f.Name}]
		if ok && !f.Remains() {
			log[i] = source.Settle(f, errStillThere)
		}
		if ok {
			logged[j] = true
		}
	}
	for j, f := range remaining {
		if !logged[j] {
			log = append(log, source.Settle(f, errStillThere))
		}
	}
	return log
}
