package baseline

import (
	"context"
	"errors"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/redact"
	"github.com/scrub/scrub/internal/scan"
	"github.com/scrub/scrub/internal/sift"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/rules"
)

// baselineScanTime bounds the scan of checkouts and packages, in which a secret stops
// nothing, so that enrolling ends in reasonable time on a machine with a large tool cache.
const baselineScanTime = 10 * time.Second

// scanned is what the scans of a record have found.
type scanned struct {
	seen     []tree.Root                // as they were at the last scan, or the last baseline
	found    map[string][]audit.Finding // by file, with any hints last
	cutShort bool
}

// findSensitive lists what the proposed baseline holds although the catalogue or the scan names it.
func (p *Proposal) findSensitive(ctx context.Context) error {
	if err := p.findUnnamed(ctx, nil, tree.Paths(p.TaskRoots(p.record))); err != nil {
		return err
	}
	p.Sensitive = append(slices.DeleteFunc(p.Setup.Sensitive(p.record), enrolment.InEveryCheckout), p.secrets()...)
	p.Sensitive = slices.DeleteFunc(p.Sensitive, func(f audit.Finding) bool {
		return slices.ContainsFunc(p.unnamed, func(u audit.Finding) bool { return below([]string{u.Name}, f.Name) || below([]string{f.Name}, u.Name) })
	})
	p.Warnings = append(p.Warnings, p.scanWarnings()...)
	return nil
}

// scanRecorded adds to an update's report what it leaves out, the secrets in what it would
// record, and what must be named first.
func (r *recording) scanRecorded(ctx context.Context, old *enrolment.Enrolment, report *audit.Report) (err error) {
	leftOut := func(f audit.Finding) bool { return f.Surface == audit.File && r.isLeftOut(f.Name) }
	report.Findings, report.AtRisk = slices.DeleteFunc(report.Findings, leftOut), slices.DeleteFunc(report.AtRisk, leftOut)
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
	r.seen = r.replaced
	if err := r.findUnnamed(ctx, old, paths); err != nil {
		return err
	}
	report.Findings = append(slices.DeleteFunc(report.Findings, func(f audit.Finding) bool { return f.Fingerprint != "" }), r.secrets()...)
	report.Warnings = append(report.Warnings, r.scanWarnings()...)
	report.LeftOut = r.leftOut
	report.Unnamed, err = r.stillUnnamed(r.Options.Share)
	return err
}

// scan reads all that has changed since the last scan and in which a secret would need
// naming, and then what the record holds below rest, as time allows.
func (r *recording) scan(ctx context.Context, s *sift.Sieve, rest []string) error {
	logins, others := s.Suspects(r.seen)
	done := map[string]bool{}
	for _, paths := range [][]string{logins, others} {
		if err := r.scanPaths(ctx, s, paths, done); err != nil {
			return err
		}
	}
	r.seen = slices.Clone(r.record.Roots)
	limited, cancel := context.WithTimeout(ctx, baselineScanTime)
	defer cancel()
	err := r.scanPaths(limited, s, rest, done)
	if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
		r.cutShort = true
		return nil
	}
	return err
}

// scanPaths passes over the paths that are done, and adds its own to them.
func (r *recording) scanPaths(ctx context.Context, s *sift.Sieve, paths []string, done map[string]bool) error {
	if len(paths) == 0 {
		return nil
	}
	self, _ := os.Executable() // the scan's own rules are in it, and look like secrets
	result, err := scan.Run(ctx, scan.Options{Paths: paths, Policy: r.ScanPolicy(), Key: r.Store.FingerprintKey(), KnownAs: s.Catalogue.Usual, Skip: func(abs string) bool {
		return abs == self || done[abs] || !r.holds(abs)
	}})
	for _, path := range paths {
		done[path] = true
	}
	found := map[string][]audit.Finding{}
	for _, match := range slices.Concat(result.Findings, result.Hints) {
		found[match.Name] = append(found[match.Name], match)
	}
	if r.found == nil {
		r.found = map[string][]audit.Finding{}
	}
	maps.Copy(r.found, found)
	return err
}

// holds reports whether the record would store a copy of a path.
func (r *recording) holds(path string) bool {
	root := tree.Innermost(r.record.Roots, path)
	return root != nil && root.Zone != tree.Guard && root.Find(path) != nil
}

// matchIn returns the function that gives a file's worst match. The scan has masked any
// token in a path, so a file goes by its masked name too.
func (r *recording) matchIn() (func(path string) (audit.Finding, bool), error) {
	masked := func(path string) string { return path }
	if slices.ContainsFunc(slices.Collect(maps.Keys(r.found)), func(name string) bool { return !r.holds(name) }) {
		masker, err := redact.New(r.ScanPolicy(), false)
		if err != nil {
			return nil, err
		}
		masked = masker.Path
	}
	return func(path string) (audit.Finding, bool) {
		matches := r.found[masked(path)]
		if len(matches) == 0 {
			return audit.Finding{}, false
		}
		return matches[0], true
	}, nil
}

// secrets returns the matches that are more than hints, in order of file.
func (s *scanned) secrets() (all []audit.Finding) {
	for _, name := range slices.Sorted(maps.Keys(s.found)) {
		all = append(all, s.found[name]...)
	}
	return slices.DeleteFunc(all, audit.Finding.Hint)
}

// noteSecrets has the record list its files that hold secrets, beside those that did before.
// A hint counts in a file that a rule names as a login.
func (r *recording) noteSecrets(catalogue *rules.Catalogue, before []string) {
	var names []string
	for name, matches := range r.found {
		if rule := catalogue.File(name); !matches[0].Hint() || rule != nil && rule.Kind == rules.Credential {
			names = append(names, name)
		}
	}
	r.record.Secrets = union(before, names)
}

func (r *recording) scanWarnings() []string {
	if !r.cutShort {
		return nil
	}
	return []string{"only part of the baseline was scanned for secrets in the time allowed; for the rest, run `scrub scan " +
		strings.Join(tree.Paths(r.TaskRoots(r.record)), " ") + "`"}
}
