package baseline

import (
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/source"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/internal/verdict"
	"github.com/scrub/scrub/rules"
)

// A folder that lies this deep in a new place, and has more of a task's files than this, is one finding.
const (
	depthShown = 2
	mostShown  = 20
)

// report says what the change would record that a task could have left.
func (p *policyChange) report(ctx context.Context) (*audit.Report, error) {
	report := p.old.NewReport(audit.PolicyCommand)
	lister := taskFiles{catalogue: p.Catalogue(p.record.Login), isTasks: p.User.Owns}
	if len(p.record.Privileges) > 0 { // such a task can give its files to anyone
		lister.isTasks = func(uint32) bool { return true }
	}
	for _, place := range p.files.gained {
		if place.Node != nil {
			report.Findings = append(report.Findings, lister.below(place.Path, place.Node, 0)...)
		}
	}
	report.Findings = append(report.Findings, p.takesOnly.findings()...)
	if err := p.explain(ctx, p.old, report); err != nil {
		return nil, err
	}
	p.record.Servers = union(p.old.Baseline.Servers, p.record.Servers)
	var withheld []audit.Finding
	for _, path := range p.files.withheld {
		withheld = append(withheld, lister.finding(path))
	}
	addAtRisk(report, withheld...)
	if n := len(p.files.withheld); n > 0 {
		verdict.Warn(report, fmt.Sprintf("%d paths in the new roots are not recorded, since a task that has not been scrubbed may have written them", n))
	}
	return report, nil
}

// addResidue adds to what is at risk the files that a scrub under the new record would undo.
func (p *policyChange) addResidue(ctx context.Context, report *audit.Report) error {
	next := p.With(p.record, nil)
	if p.boot != nil {
		next.Boot = new(*p.boot)
		next.Boot.Base = p.record.Digest
	}
	sources, err := source.All(next, source.Tasks{})
	if err != nil {
		return err
	}
	seen, err := sources.Files.Look(ctx, source.How{})
	if err != nil {
		return err
	}
	addAtRisk(report, slices.DeleteFunc(seen.Findings, isDetail)...)
	return nil
}

func addAtRisk(report *audit.Report, findings ...audit.Finding) {
	listed := map[string]bool{}
	for _, f := range report.AtRisk {
		listed[f.Name] = true
	}
	report.AtRisk = append(report.AtRisk, slices.DeleteFunc(findings, func(f audit.Finding) bool { return listed[f.Name] })...)
}

// taskFiles lists the recorded files that a task could have made.
type taskFiles struct {
	catalogue *rules.Catalogue
	isTasks   func(uid uint32) bool
}

func (l taskFiles) below(abs string, n *tree.Node, depth int) (found []audit.Finding) {
	children := n.Children()
	if len(children) == 0 && l.isTasks(n.UID) && (depth > 0 || !n.IsDir()) {
		f := l.finding(abs)
		f.Bytes = n.Size
		return []audit.Finding{f}
	}
	for i := range children {
		found = append(found, l.below(filepath.Join(abs, children[i].Name), &children[i], depth+1)...)
	}
	if depth < depthShown || len(found) <= mostShown {
		return found
	}
	whole := l.finding(abs)
	for _, f := range found {
		whole.Files, whole.Bytes = whole.Files+max(f.Files, 1), whole.Bytes+f.Bytes
	}
	// A credential is shown by its own name, however many files are around it.
	found = slices.DeleteFunc(found, func(f audit.Finding) bool { return f.Kind != rules.Credential })
	return append([]audit.Finding{whole}, found...)
}

var unseen = &rules.Rule{ID: "never-recorded", Kind: rules.Workspace, Severity: rules.Medium, Risk: "No scrub has looked at it, so a task may have left it."}

func (l taskFiles) finding(abs string) audit.Finding {
	rule := l.catalogue.File(abs)
	if rule == nil {
		rule = unseen
	}
	return verdict.Explain(audit.Finding{Surface: audit.File, Name: abs, Change: audit.Added}, rule)
}

// findings returns one for each item that can carry anything from task to task.
func (all items) findings() (found []audit.Finding) {
	for _, on := range slices.Sorted(maps.Keys(all)) {
		for _, item := range all[on] {
			if f := verdict.Explain(audit.Finding{Surface: on, Name: item.Name, Change: audit.Added, Identity: item.ID}, unseen); holdsData(f) {
				f.Kind = rules.Runtime
				found = append(found, f)
			}
		}
	}
	return found
}
