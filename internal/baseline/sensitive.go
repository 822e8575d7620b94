package baseline

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/scan"
	"github.com/scrub/scrub/internal/sys/tree"
)

// Enrolling must end in reasonable time on a machine with a large tool cache.
const baselineScanTime = 10 * time.Second

// findSensitive runs the catalogue and the scan over the proposed baseline:
// first over what the catalogue names, then over all of it, as time allows.
func (p *Proposal) findSensitive(ctx context.Context) error {
	p.Sensitive = p.Setup.Sensitive(p.record)
	var named []string
	for _, f := range p.Sensitive {
		named = append(named, f.Name)
	}
	secrets, warnings, err := p.scan(ctx, named, tree.Paths(p.TaskRoots(p.record)))
	p.Sensitive, p.Warnings = append(slices.DeleteFunc(p.Sensitive, enrolment.InEveryCheckout), secrets...), append(p.Warnings, warnings...)
	return err
}

// scanRecorded adds to an update's report the secrets in what it would record.
// The record keeps its note of those that were there before.
func (r *recording) scanRecorded(ctx context.Context, old *enrolment.Enrolment, report *audit.Report) error {
	var paths []string
	for _, f := range report.Findings {
		if f.Surface == audit.File && f.Change != audit.Deleted && f.Within == "" && f.Fingerprint == "" {
			paths = append(paths, f.Name)
		}
	}
	for _, root := range r.TaskRoots(r.record) {
		if !slices.Contains(old.Roots(), root.Path) {
			paths = append(paths, root.Path)
		}
	}
	r.record.Secrets = slices.Clone(old.Baseline.Secrets)
	secrets, warnings, err := r.scan(ctx, paths)
	report.Findings = append(slices.DeleteFunc(report.Findings, func(f audit.Finding) bool { return f.Fingerprint != "" }), secrets...)
	report.Warnings = append(report.Warnings, warnings...)
	return err
}

// scan scans what the record holds below each list of paths in turn, as time
// allows, and notes in it the files that hold secrets.
func (r *recording) scan(ctx context.Context, turns ...[]string) (secrets []audit.Finding, warnings []string, err error) {
	record := r.record
	self, _ := os.Executable() // the scan's own rules are in it, and look like secrets
	limited, cancel := context.WithTimeout(ctx, baselineScanTime)
	defer cancel()
	known := map[audit.Finding]bool{}
	for _, paths := range turns {
		result, err := scan.Run(limited, scan.Options{Paths: paths, Policy: r.ScanPolicy(), Skip: func(abs string) bool {
			root := tree.Innermost(record.Roots, abs)
			return abs == self || root == nil || root.Zone == tree.Guard || root.Find(abs) == nil
		}})
		for _, secret := range result.Findings {
			if !known[secret] { // a later turn may meet an earlier one's files
				known[secret] = true
				secrets = append(secrets, secret)
				record.Secrets = append(record.Secrets, secret.Name)
			}
		}
		if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
			warnings = []string{"only part of the baseline was scanned for secrets in the time allowed; for the rest, run `scrub scan " +
				strings.Join(tree.Paths(r.TaskRoots(record)), " ") + "`"}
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
