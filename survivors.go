package scrub

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/tree"
	"github.com/scrub/scrub/rules"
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
	for _, root := range m.baseline.Roots {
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

// ownRoots are the roots in which a task's traces would lie, rather than the
// system's own files.
func (m *Machine) ownRoots(record *state.Manifest) []tree.Root {
	return slices.DeleteFunc(slices.Clone(record.Roots), func(root tree.Root) bool {
		return root.Node == nil || root.Zone == tree.Guard || root.Zone == tree.Restore && root.Path != m.user.Home && rules.SystemFolder(root.Path)
	})
}

// sensitive returns the recorded paths that hold credentials, history or an
// agent's memory, going by their names.
func (m *Machine) sensitive(record *state.Manifest) (found []audit.Finding) {
	catalogue := m.catalogue(record.Login)
	for _, root := range m.ownRoots(record) {
		root.Node.EachPath(root.Path, func(abs string, n *tree.Node) bool {
			rule := audit.Named(catalogue, m.user.Home, abs)
			if rule != nil && !n.Foreign && slices.Contains([]rules.Kind{rules.Credential, rules.History, rules.AgentMemory}, rule.Kind) {
				found = append(found, audit.Finding{
					Surface: audit.File, Name: abs, Change: audit.Added, Outcome: audit.Found,
					Kind: rule.Kind, Severity: rule.Severity, Rule: rule.ID, Risk: rule.Risk,
				})
			}
			return true
		})
	}
	return found
}

// inEveryCheckout is true of a file that a checkout needs, and that is only
// sensitive if the scan says so.
func inEveryCheckout(f audit.Finding) bool { return strings.HasSuffix(f.Name, "/.git/config") }

// Enrolling must end in reasonable time on a machine with a large tool cache.
const baselineScanTime = 10 * time.Second

// findSensitive runs the catalogue and the scan over the proposed baseline:
// first over what the catalogue names, then over all of it, as time allows.
func (p *Proposal) findSensitive(ctx context.Context) error {
	m := p.machine
	p.Sensitive = m.sensitive(p.record)
	var named []string
	for _, f := range p.Sensitive {
		named = append(named, f.Name)
	}
	p.Sensitive = slices.DeleteFunc(p.Sensitive, inEveryCheckout)
	self, _ := os.Executable() // the scan's own rules are in it, and look like secrets
	limited, cancel := context.WithTimeout(ctx, baselineScanTime)
	defer cancel()
	var secrets []audit.Finding
	known := map[audit.Finding]bool{}
	for _, paths := range [][]string{named, rootPaths(m.ownRoots(p.record))} {
		result, err := audit.Scan(limited, audit.ScanOptions{Paths: paths, Policy: m.scanPolicy(), Skip: func(abs string) bool {
			root := tree.Innermost(p.record.Roots, abs)
			return abs == self || root == nil || root.Zone == tree.Guard || root.Find(abs) == nil
		}})
		for _, secret := range result.Findings {
			if !known[secret] { // the second scan meets the first one's files again
				known[secret], secrets = true, append(secrets, secret)
			}
		}
		if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
			p.Warnings = append(p.Warnings, "only part of the baseline was scanned for secrets in the time allowed; for the rest, run `scrub scan "+strings.Join(paths, " ")+"`")
			break
		} else if err != nil {
			return err
		}
	}
	slices.SortStableFunc(secrets, func(a, b audit.Finding) int { return strings.Compare(a.Name, b.Name) })
	for _, secret := range secrets {
		p.record.Secrets = append(p.record.Secrets, secret.Name)
	}
	p.Sensitive, p.record.Secrets = append(p.Sensitive, secrets...), slices.Compact(p.record.Secrets)
	return nil
}
