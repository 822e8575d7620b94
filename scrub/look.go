package scrub

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/source/surface"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/rules"
)

// AuditOptions adjust an audit.
type AuditOptions struct {
	Full  bool                // hash every file, check the store, and search again for writable places
	Found func(audit.Finding) // hears of findings early, one at a time; the report is what counts
}

// Audit compares the machine with its baseline, and changes nothing.
func (m *Machine) Audit(ctx context.Context, o AuditOptions) (*audit.Report, error) {
	if err := m.checkRoots(); err != nil {
		return nil, err
	}
	return m.inspect(ctx, "audit", o)
}

func (m *Machine) inspect(ctx context.Context, command string, o AuditOptions) (*audit.Report, error) {
	report := m.newReport(command)
	s, err := m.subject()
	if err != nil {
		return nil, err
	}
	seen, err := m.look(ctx, s, tree.Comparison{Full: o.Full}, o.Found)
	if err != nil {
		return nil, err
	}
	if o.Full {
		if err := m.lookFurther(ctx, s, seen); err != nil {
			return nil, err
		}
	}
	report.Findings = seen.Findings()
	report.Findings = append(report.Findings, m.exposed(ctx, report, report.Findings)...)
	report.Warnings, report.Retired = append(report.Warnings, m.notices()...), m.retirement()
	m.finishReport(report, s, seen)
	return report, ctx.Err()
}

// AuditKnown reports the residue that rules can name on a machine that has no
// baseline. Its verdict is never clean.
func AuditKnown(ctx context.Context, o Options, workspaces []string) (*audit.Report, error) {
	m, err := locate(o)
	if err != nil {
		return nil, err
	}
	m.policy = &rules.Policy{}
	if o.Policy != "" {
		if err := m.readPolicy(); err != nil {
			return nil, err
		}
	}
	started := time.Now()
	for _, workspace := range workspaces {
		m.policy.Workspaces = append(m.policy.Workspaces, resolved(workspace))
	}
	report, err := audit.Known(ctx, m.access(), m.catalogue(nil), m.expandAll(m.policy.Workspaces), o.Environ)
	if err != nil {
		return nil, err
	}
	report.Findings = append(report.Findings, m.exposed(ctx, report, report.Findings)...)
	report.Command, report.User, report.Started, report.Seconds = "audit", m.user.Name, started, time.Since(started).Seconds()
	return report, nil
}

// look reads every surface once.
func (m *Machine) look(ctx context.Context, s *audit.Subject, how tree.Comparison, found func(audit.Finding)) (*audit.Observation, error) {
	seen := &audit.Observation{}
	for _, on := range m.surfaces(s.Others) {
		s.CompareSurface(ctx, seen, on)
	}
	for i := 0; found != nil && i < len(seen.Residue); i++ {
		found(seen.Residue[i].Finding)
	}
	if err := m.lookAtFiles(ctx, s, seen, how, found); err != nil {
		return nil, err
	}
	m.lookAtKeptElsewhere(ctx, s, seen)
	findings, survivors, gaps := m.auditCaches(ctx, how.Full)
	for _, finding := range findings {
		seen.Residue = append(seen.Residue, audit.Residue{Finding: finding})
	}
	seen.Survivors, seen.Gaps = append(seen.Survivors, survivors...), append(seen.Gaps, gaps...)
	m.lookAtState(s, seen)
	return seen, ctx.Err()
}

func (m *Machine) lookAtFiles(ctx context.Context, s *audit.Subject, seen *audit.Observation, how tree.Comparison, found func(audit.Finding)) error {
	if err := m.fence(s, seen); err != nil {
		return err
	}
	// The digest does not cover the stamps, and here a task could forge them.
	how.Full = how.Full || m.options.Expect != "" && !m.Trusted() && !m.hashedAll
	err := s.CompareFiles(ctx, seen, how, found)
	m.hashedAll = m.hashedAll || how.Full && how.Learn && err == nil
	return err
}

// lookAtKeptElsewhere adds what the policy keeps outside the roots. The search
// for writable places passes over it, so nothing else would list or scan it.
func (m *Machine) lookAtKeptElsewhere(ctx context.Context, s *audit.Subject, seen *audit.Observation) {
	scope := &tree.Scope{Roots: s.Files.Roots, Holes: s.Files.Holes}
	var why []string
	for _, keep := range m.policy.Keep {
		if keep.Path != "" {
			scope.Keep, why = append(scope.Keep, m.glob(keep.Path)), append(why, keep.Why)
		}
	}
	kept, blind := tree.KeptElsewhere(ctx, scope)
	for _, k := range kept {
		seen.Kept, seen.Survivors = append(seen.Kept, k.Path), append(seen.Survivors, audit.Survivor{Name: k.Path, Why: why[k.Glob]})
	}
	for _, place := range blind {
		seen.Gaps = append(seen.Gaps, s.Gap(place.Path, "it could not be searched for kept paths: "+place.Err.Error()))
	}
}

// strangers returns what lies in the state folder that scrub did not put there.
// Where tasks cannot write to it, only scrub's own leftovers count.
func (m *Machine) strangers() (paths []string, err error) {
	paths, err = m.store.Strangers(m.baseline, m.boot)
	paths = slices.DeleteFunc(paths, func(path string) bool {
		return tree.Contains(path, m.policyFile) || tree.Contains(path, m.user.Expand(m.policy.Scan.Rules)) || m.Trusted() && !m.store.IsLeftover(path)
	})
	if !m.Trusted() {
		paths = append(paths, m.stateResidue()...)
	}
	return paths, err
}

var stateRule = rules.Rule{
	ID: "scrub-state", Kind: rules.Persistence, Severity: rules.High,
	Risk: "scrub's own folder outlives every scrub, so a file left in it reaches the next task.",
}

func (m *Machine) lookAtState(s *audit.Subject, seen *audit.Observation) {
	paths, err := m.strangers()
	if err != nil {
		seen.Gaps = append(seen.Gaps, s.Gap(m.StateDir(), "it could not be read: "+err.Error()))
	}
	for i := 0; !m.Trusted() && i < len(paths); i++ {
		seen.Residue = append(seen.Residue, audit.Residue{Finding: strangerFinding(paths[i])})
	}
	for _, pack := range m.store.Store(m.baseline, m.boot).Resized() {
		seen.Rows = append(seen.Rows, damagedPack(pack))
	}
}

func strangerFinding(path string) audit.Finding {
	return audit.Finding{
		Surface: audit.File, Name: path, Change: audit.Added, Outcome: audit.Found,
		Kind: stateRule.Kind, Severity: stateRule.Severity, Rule: stateRule.ID, Risk: stateRule.Risk,
	}
}

func damagedPack(path string) audit.Row {
	return audit.Row{Name: path, Result: audit.CheckUnproven, Detail: "these stored copies are damaged; see `scrub baseline check`"}
}

// lookFurther adds what only --full takes the time for.
func (m *Machine) lookFurther(ctx context.Context, s *audit.Subject, seen *audit.Observation) error {
	for _, pack := range m.store.Store(m.baseline, m.boot).Check().Packs {
		if row := damagedPack(pack); !slices.Contains(seen.Rows, row) {
			seen.Rows = append(seen.Rows, row)
		}
	}
	return m.rediscover(ctx, s, seen)
}

const uncovered = "the task user can write here, and no root covers it; add it to the policy, then run `scrub baseline update`"

// rediscover adds a gap for each place that the task can reach and no root covers.
func (m *Machine) rediscover(ctx context.Context, s *audit.Subject, seen *audit.Observation) error {
	if m.rehearsal {
		return nil
	}
	places, _, err := m.discover(ctx, m.presentRoots())
	if err != nil {
		return err
	}
	for _, root := range places.Roots {
		seen.Gaps = append(seen.Gaps, s.Gap(root.Path, uncovered))
	}
	for _, gap := range places.Gaps {
		seen.Gaps = append(seen.Gaps, s.Gap(gap.Name, gap.Why))
	}
	return nil
}

// discover searches for writable places beyond the roots, and for the ways in
// which the task user can become root.
func (m *Machine) discover(ctx context.Context, roots []tree.Root) (places *audit.Places, privileges []string, err error) {
	if places, err = m.search(ctx, roots, func(string) bool { return false }); err != nil {
		return nil, nil, err
	}
	if privileges = places.Sockets; m.hasSudo(ctx) {
		privileges = append(privileges, "sudo")
		places.Gaps = append(places.Gaps, audit.Gap{Name: "sudo", Why: "the task user has sudo rights, so a task can write anywhere"})
	}
	return places, privileges, nil
}

// search looks for writable places beyond the roots, on each mount that skip lets it.
func (m *Machine) search(ctx context.Context, roots []tree.Root, skip func(path string) bool) (*audit.Places, error) {
	scope, _ := m.fileScope(roots)
	ignores := scope.Ignores()
	var seen atomic.Int64
	defer m.showProgress("looking for writable places", &seen, nil)()
	return audit.Discover(ctx, audit.Discovery{
		Who: m.access(), Roots: rootPaths(roots), WholeSystem: m.policy.WholeSystem, Seen: &seen,
		Ignores: func(path string) bool { return skip(path) || ignores(path) },
	})
}

func (m *Machine) newReport(command string) *audit.Report {
	return &audit.Report{
		Command: command, User: m.user.Name, Observe: m.observing(), Started: time.Now(),
		Digest: m.Digest(), Recorded: m.baseline.Recorded,
	}
}

// finishReport adds the last look at the machine, as the baseline check.
func (m *Machine) finishReport(report *audit.Report, s *audit.Subject, seen *audit.Observation) {
	report.Survivors, report.Gaps = append(report.Survivors, seen.Survivors...), append(report.Gaps, seen.Gaps...)
	report.Warnings = append(report.Warnings, seen.Warnings...)
	for _, keep := range m.policy.Keep {
		if keep.Gap != "" && !slices.ContainsFunc(report.Gaps, func(g audit.Gap) bool {
			return g.Name == keep.Gap || rules.QuoteGlob(g.Name) == keep.Gap
		}) {
			report.Gaps = append(report.Gaps, audit.Gap{Name: keep.Gap, Why: keep.Why, Acknowledged: true})
		}
	}
	for _, path := range m.baseline.Uncovered {
		switch gap := s.Gap(path, uncovered); {
		case gap.Acknowledged || slices.ContainsFunc(report.Gaps, func(g audit.Gap) bool { return g.Name == path }):
		case m.policy.WholeSystem || tree.Innermost(m.baseline.Roots, path) != nil: // the policy does not mean to leave it out
			report.Gaps = append(report.Gaps, gap)
		default:
			report.Warnings = append(report.Warnings, "tasks can write to "+path+", which the policy leaves out, so the verdict says nothing of it")
		}
	}
	report.Warnings = append(report.Warnings, m.exposedArchives()...)
	if why := m.distrust(); why != "" && !m.rehearsal {
		report.Warnings = append(report.Warnings, why+", so this catches accidents and ordinary poisoning, but a hostile task could edit scrub itself")
	}
	if !s.Others.SameBoot {
		report.Warnings = append(report.Warnings, "this boot is not recorded, so its services count as residue; run `scrub baseline boot` before each boot's first task")
	}
	if m.policy.Digest() != m.baseline.Policy && !m.Trusted() && m.options.Expect == "" {
		report.Warnings = append(report.Warnings, fmt.Sprintf("%s has changed since the baseline was recorded; if you changed it, run `scrub baseline update`", filepath.Base(m.policyFile)))
	}
	report.Checks = slices.Insert(report.Checks, 0, audit.NewCheck(audit.BaselineCheck, seen.Rows))
	report.Seconds = time.Since(report.Started).Seconds()
}

// EnvScript returns shell lines that drop the variables that have leaked into
// the environment that Open was given.
func (m *Machine) EnvScript() (string, error) {
	s, err := m.subject()
	if err != nil {
		return "", err
	}
	return surface.EnvScript(s.Others)
}
