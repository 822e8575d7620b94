package scrub

import (
	"context"
	"slices"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/tree"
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
	for i := range result.Findings {
		secret := &result.Findings[i]
		secret.Detail = "exposed: rotate it"
		for _, holder := range slices.Backward(holders) {
			if tree.Contains(holder.Name, secret.Name) {
				secret.Within, secret.Change = holder.Name, holder.Change
				break
			}
		}
	}
	return result.Findings
}

func (m *Machine) scanPolicy() rules.Scan {
	scan := m.policy.Scan
	scan.Rules = m.user.Expand(scan.Rules)
	return scan
}
