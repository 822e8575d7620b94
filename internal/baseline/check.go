package baseline

import (
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/internal/verdict"
)

// Check reads the whole store, and reports each file that it could not restore,
// and whether the policy is the one that the baseline was recorded with. It does
// not look at the machine.
func Check(e *enrolment.Enrolment) *audit.Report {
	report := e.NewReport(audit.CheckCommand)
	damage := e.Copies().Check()
	rows := []audit.Row{
		{Name: "manifest", Result: audit.CheckPassed, Detail: "its checksum is right"},
		{Name: "policy", Result: audit.CheckPassed, Detail: "it is as it was recorded"},
	}
	if e.PolicyEdited() {
		rows[1].Result, rows[1].Detail = audit.CheckFailed, e.PolicyFile+" has changed since the baseline was recorded"
	}
	for _, pack := range damage.Packs {
		rows = append(rows, audit.Row{Name: pack, Result: audit.CheckFailed, Detail: "it is damaged or missing"})
	}
	for _, root := range e.PresentRoots() {
		if root.Node == nil || root.Zone == tree.Guard {
			continue
		}
		root.Node.EachPath(root.Path, func(abs string, n *tree.Node) bool {
			if n.HasContent() && !damage.Sound[n.Digest] {
				rows = append(rows, audit.Row{Name: abs, Result: audit.CheckFailed, Detail: tree.ErrDamaged.Error()})
			}
			return true
		})
	}
	report.Checks, report.Seconds = []audit.Check{verdict.Check("store", rows)}, time.Since(report.Started).Seconds()
	report.Next = "nothing; the baseline can be restored"
	if report.Verdict() != audit.Clean {
		report.Next = "run `scrub --verify`; if the machine is then as it should be, `scrub baseline update` records it anew"
	}
	if e.PolicyEdited() {
		report.Next = "if the policy is as it should be, `scrub baseline update` records it; then check again"
	}
	return report
}
