// Package verdict builds the parts of a report on which its verdict rests.
package verdict

import (
	"slices"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/rules"
)

// Check derives a check's result from its rows: failed over unproven over
// passed. A check in which no row passed has shown nothing, and is unproven.
func Check(name string, rows []audit.Row) audit.Check {
	has := func(result audit.Result) bool {
		return slices.ContainsFunc(rows, func(row audit.Row) bool { return row.Result == result })
	}
	check := audit.Check{Name: name, Result: audit.CheckUnproven, Rows: rows}
	switch {
	case has(audit.CheckFailed):
		check.Result = audit.CheckFailed
	case has(audit.CheckPassed) && !has(audit.CheckUnproven):
		check.Result = audit.CheckPassed
	}
	return check
}

// Explain returns a new finding with a rule's account of it.
func Explain(f audit.Finding, rule *rules.Rule) audit.Finding {
	f.Kind, f.Severity, f.Rule, f.Risk = rule.Kind, rule.Severity, rule.ID, rule.Risk
	f.Outcome = audit.Found
	return f
}

// Warn adds warnings for the operator. They may quote a task.
func Warn(r *audit.Report, texts ...string) { r.Warnings = append(r.Warnings, texts...) }

// WarnAnyone adds warnings that hold nothing of a task's choosing, so they may land in
// another team's log.
func WarnAnyone(r *audit.Report, texts ...string) {
	Warn(r, texts...)
	r.ForAnyone = append(r.ForAnyone, texts...)
}
