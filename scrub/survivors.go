package scrub

import (
	"context"
	"slices"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/sys/tree"
)

// Survivors lists everything that outlives a scrub, and every gap. It searches
// the machine afresh, and changes nothing. It lists no residue, but its verdict
// is an audit's.
func (m *Machine) Survivors(ctx context.Context) (*audit.Report, error) {
	if err := m.checkRoots(); err != nil {
		return nil, err
	}
	report := m.newReport("survivors")
	s, err := m.subject()
	if err != nil {
		return nil, err
	}
	seen, err := m.look(ctx, s, tree.Comparison{}, nil)
	if err != nil {
		return nil, err
	}
	if err := m.rediscover(ctx, s, seen); err != nil {
		return nil, err
	}
	for i, pattern := range s.Files.Keep {
		if !slices.ContainsFunc(seen.Kept, (&tree.Scope{Keep: []string{pattern}}).Ignores()) {
			seen.Survivors = append(seen.Survivors, audit.Survivor{Name: pattern, Why: s.KeepWhy[i] + " (nothing is there now)"})
		}
	}
	for _, root := range s.Files.Roots {
		if root.Zone == tree.Guard {
			seen.Survivors = append(seen.Survivors, audit.Survivor{Name: root.Path, Why: "under guard: a change is reported, and never undone"})
		}
	}
	for _, f := range slices.DeleteFunc(m.sensitive(m.baseline), inEveryCheckout) {
		seen.Survivors = append(seen.Survivors, audit.Survivor{Name: f.Name, Why: "in the baseline, so every task gets it: " + f.Risk})
	}
	for _, path := range m.baseline.Secrets {
		if root := tree.Innermost(m.baseline.Roots, path); root != nil && root.Find(path) != nil {
			seen.Survivors = append(seen.Survivors, audit.Survivor{Name: path, Why: "in the baseline, and held a secret when that was recorded"})
		}
	}
	m.finishReport(report, s, seen)
	if len(seen.Residue) > 0 {
		report.Next = "there is residue too, which this list leaves out; `scrub audit` shows it"
	}
	return report, nil
}
