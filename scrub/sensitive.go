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
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/rules"
)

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
	secrets, warnings, err := m.scanRecord(ctx, p.record, named, rootPaths(m.ownRoots(p.record)))
	p.Sensitive, p.Warnings = append(slices.DeleteFunc(p.Sensitive, inEveryCheckout), secrets...), append(p.Warnings, warnings...)
	return err
}

// scanBlessed adds to an update's report the secrets in what it would bless.
// The record keeps its note of those that were there before.
func (m *Machine) scanBlessed(ctx context.Context, next *state.Manifest, report *audit.Report) error {
	var paths []string
	for _, f := range report.Findings {
		if f.Surface == audit.File && f.Change != audit.Deleted && f.Within == "" && f.Fingerprint == "" {
			paths = append(paths, f.Name)
		}
	}
	for _, root := range m.ownRoots(next) {
		if !slices.Contains(m.Roots(), root.Path) {
			paths = append(paths, root.Path)
		}
	}
	next.Secrets = slices.Clone(m.baseline.Secrets)
	secrets, warnings, err := m.scanRecord(ctx, next, paths)
	report.Findings = append(slices.DeleteFunc(report.Findings, func(f audit.Finding) bool { return f.Fingerprint != "" }), secrets...)
	report.Warnings = append(report.Warnings, warnings...)
	return err
}

// scanRecord scans what a record holds below each list of paths in turn, as time
// allows, and notes in it the files that hold secrets.
func (m *Machine) scanRecord(ctx context.Context, record *state.Manifest, turns ...[]string) (secrets []audit.Finding, warnings []string, err error) {
	self, _ := os.Executable() // the scan's own rules are in it, and look like secrets
	limited, cancel := context.WithTimeout(ctx, baselineScanTime)
	defer cancel()
	known := map[audit.Finding]bool{}
	for _, paths := range turns {
		result, err := audit.Scan(limited, audit.ScanOptions{Paths: paths, Policy: m.scanPolicy(), Skip: func(abs string) bool {
			root := tree.Innermost(record.Roots, abs)
			return abs == self || root == nil || root.Zone == tree.Guard || root.Find(abs) == nil
		}})
		for _, secret := range result.Findings {
			if !known[secret] { // a later turn may meet an earlier one's files
				known[secret], secrets, record.Secrets = true, append(secrets, secret), append(record.Secrets, secret.Name)
			}
		}
		if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
			warnings = []string{"only part of the baseline was scanned for secrets in the time allowed; for the rest, run `scrub scan " +
				strings.Join(rootPaths(m.ownRoots(record)), " ") + "`"}
			break
		} else if err != nil {
			return nil, nil, err
		}
	}
	slices.SortStableFunc(secrets, func(a, b audit.Finding) int { return strings.Compare(a.Name, b.Name) })
	slices.Sort(record.Secrets)
	record.Secrets = slices.Compact(record.Secrets)
	return secrets, warnings, nil
}
