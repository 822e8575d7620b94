// Package proof turns looks at a machine into verdicts: an audit, the list of
// survivors, and the three checks that follow a wipe.
package proof

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/discover"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/reset"
	"github.com/scrub/scrub/internal/source"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/internal/verdict"
)

// AuditOptions adjust an audit; scrub.AuditOptions explains them.
type AuditOptions struct {
	Full  bool
	Found func(audit.Finding)
}

// Audit fills a report with how the machine differs from its baseline.
func Audit(ctx context.Context, v reset.Surveyor, report *audit.Report, o AuditOptions) error {
	survey, err := v.Look(ctx, source.How{Full: o.Full, Found: o.Found})
	if err != nil {
		return err
	}
	if err := lookFurther(ctx, v, survey, o.Full); err != nil {
		return err
	}
	report.Findings = Exposed(ctx, v.Setup, v.Baseline.Login, report, survey.Findings).Explain(survey.Findings)
	conclude(v, report, survey)
	return ctx.Err()
}

// AuditKnown reports the residue that rules can name on a machine that has no
// baseline. Its verdict is never clean.
func AuditKnown(ctx context.Context, s enrolment.Setup, workspaces []string) (*audit.Report, error) {
	started := time.Now()
	var folders []string
	for _, workspace := range slices.Concat(s.Policy.Workspaces, workspaces) {
		folders = append(folders, enrolment.Resolved(s.User.Expand(workspace)))
	}
	user := *s.User
	user.Home = s.RealHome()
	report, err := discover.Known(ctx, tree.Access{User: &user}, s.Catalogue(nil), folders, s.Options.Environ)
	if err != nil {
		return nil, err
	}
	report.Findings = Exposed(ctx, s, nil, report, report.Findings).Explain(report.Findings)
	report.Command, report.User = audit.AuditCommand, s.User.Name
	report.Started, report.Seconds = started, time.Since(started).Seconds()
	return report, nil
}

// lookFurther adds what a verdict rests on beside the sources: the places beyond the
// roots, and with full the stored copies.
func lookFurther(ctx context.Context, v reset.Surveyor, survey *reset.Survey, full bool) error {
	if full {
		for _, pack := range v.Copies().Check().Packs {
			if row := source.DamagedPack(pack); !slices.Contains(survey.Rows, row) {
				survey.Rows = append(survey.Rows, row)
			}
		}
	}
	return lookBeyond(ctx, v, survey, full)
}

// conclude adds the last look at the machine to a report, as the baseline check.
func conclude(v reset.Surveyor, report *audit.Report, survey *reset.Survey) {
	report.Survivors = append(report.Survivors, survey.Survivors...)
	report.Gaps = append(report.Gaps, survey.Gaps...)
	verdict.Warn(report, survey.Warnings...)
	named := func(name string) bool {
		return slices.ContainsFunc(report.Gaps, func(g audit.Gap) bool {
			return g.Name == name || pattern.Quote(v.User.Abbreviate(g.Name)) == name || pattern.Quote(g.Name) == name
		})
	}
	for _, gap := range verdict.Acknowledged(v.Policy) {
		if !named(gap.Name) {
			report.Gaps = append(report.Gaps, audit.Gap{Name: gap.Name, Why: gap.Why, Acknowledged: true})
		}
	}
	verdict.Warn(report, cautions(v.Enrolment)...)
	report.Checks = slices.Insert(report.Checks, 0, verdict.Check(audit.BaselineCheck, survey.Rows))
	report.Seconds = time.Since(report.Started).Seconds()
}

// cautions says what weakens any verdict on an enrolment.
func cautions(e *enrolment.Enrolment) (warnings []string) {
	for _, ship := range e.Policy.Ship {
		if to := filepath.Clean(e.User.Expand(ship.To)); ship.To != "" && e.Access().Controls(enrolment.Resolved(to)) {
			warnings = append(warnings, "the next task can get at the archives in "+to+
				"; ship them to a command, or to a folder that is not the task user's to change")
		}
	}
	now, _ := e.Scope() // the look has just read the mounts
	for _, slip := range e.Slips(context.Background(), now) {
		warnings = append(warnings, fmt.Sprintf("%s in the policy may protect nothing, since %s; %s", slip.Glob, slip.Cause, slip.Cure))
	}
	if why := e.Distrust(); why != "" && !e.FilesOnly {
		warnings = append(warnings, why+", so this catches accidents and ordinary poisoning, but a hostile task could edit scrub itself")
	}
	if e.ThisBoot() == nil {
		warnings = append(warnings, "this boot is not recorded, so its services count as residue; run `scrub baseline boot` before each boot's first task")
	}
	if e.PolicyEdited() && !e.Trusted() && e.Options.Expect == "" {
		warnings = append(warnings, filepath.Base(e.PolicyFile)+" has changed since the baseline was recorded; if you changed it, run `scrub baseline update`")
	}
	return warnings
}
