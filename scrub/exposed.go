package scrub

import (
	"context"
	"path/filepath"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/rules"
)

// The wipe must not wait long for advice, however much a task left to read.
const exposureTime = 10 * time.Second

// exposed returns the secrets in credential and history residue. Wiping one
// does not take it back from whoever has read it.
func (m *Machine) exposed(ctx context.Context, report *audit.Report, findings []audit.Finding) []audit.Finding {
	var holders []audit.Finding
	var paths []string
	for _, f := range findings {
		if f.Surface == audit.File && f.Change != audit.Deleted && (f.Kind == rules.Credential || f.Kind == rules.History) &&
			(f.Change == audit.Added || f.Bytes > 0) {
			holders = append(holders, f)
			if len(paths) == 0 || !tree.Contains(paths[len(paths)-1], f.Name) {
				paths = append(paths, f.Name)
			}
		}
	}
	if len(paths) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, exposureTime)
	defer cancel()
	result, err := audit.Scan(ctx, audit.ScanOptions{Paths: paths, Policy: m.scanPolicy()})
	if err != nil {
		report.Warnings = append(report.Warnings, "credential and history residue was not all searched for secrets ("+err.Error()+"); assume that it held some")
	}
	m.attribute(result.Findings, holders)
	return result.Findings
}

// attribute gives each secret its innermost holder. The scan has masked the
// tokens in a secret's path, so a holder goes by its masked name too.
func (m *Machine) attribute(secrets, holders []audit.Finding) {
	if len(secrets) == 0 {
		return
	}
	byName := make(map[string]*audit.Finding, len(holders))
	mask, err := newMasker(m.scanPolicy(), false)
	for i, holder := range holders {
		if byName[holder.Name] = &holders[i]; err == nil {
			byName[mask.path(holder.Name)] = &holders[i]
		}
	}
	for i := range secrets {
		secret := &secrets[i]
		secret.Detail = "exposed: rotate it"
		for path := secret.Name; len(path) > 1; path = filepath.Dir(path) {
			if holder := byName[path]; holder != nil {
				secret.Within, secret.Change = holder.Name, holder.Change
				break
			}
		}
	}
}

func (m *Machine) scanPolicy() rules.Scan {
	scan := m.policy.Scan
	scan.Rules = m.user.Expand(scan.Rules)
	return scan
}
