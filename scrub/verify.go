package scrub

import (
	"context"
	"errors"
	"slices"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/source/surface"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/leakcheck"
	"github.com/scrub/scrub/rules"
)

// VerifyOptions adjust a scrub.
type VerifyOptions struct {
	Full   bool // as for an audit
	DryRun bool // only report what would go
}

// Verify wipes the machine back to its baseline, and then proves that it is
// there: by a back-to-back test, a scan of what survives, and a final audit.
// Under a policy that only observes, it changes nothing but its own records.
func (m *Machine) Verify(ctx context.Context, o VerifyOptions) (*audit.Report, error) {
	if err := m.checkRoots(); err != nil {
		return nil, err
	}
	if o.DryRun {
		return m.inspect(ctx, "dry-run", AuditOptions{Full: o.Full})
	}
	if err := m.mayAct(); err != nil {
		return nil, err
	}
	var report *audit.Report
	var err error
	if m.observing() {
		report, err = m.inspect(ctx, "verify", AuditOptions{Full: o.Full})
	} else {
		report, err = m.wipeAndProve(ctx, o.Full)
	}
	if err != nil {
		return nil, err
	}
	return report, m.conclude(ctx, report)
}

// mayAct refuses to change a machine that is open read-only, or on which
// someone else's task is alive.
func (m *Machine) mayAct() error {
	if err := m.mayChange(); err != nil {
		return err
	}
	return m.admit()
}

// proof is one run of Verify.
type proof struct {
	*Machine
	report  *audit.Report
	subject *audit.Subject
	learned bool
}

func (m *Machine) wipeAndProve(ctx context.Context, full bool) (_ *audit.Report, err error) {
	p := &proof{Machine: m, report: m.newReport("verify")}
	if p.subject, err = m.subject(); err != nil {
		return nil, err
	}
	// Bad extra rules must show before anything is removed.
	if m.policy.Scan.Rules != "" {
		if _, err := audit.Scan(ctx, audit.ScanOptions{Policy: m.scanPolicy()}); err != nil {
			return nil, err
		}
	}
	if err := p.firstWipe(ctx, full); err != nil {
		return nil, err
	}
	environ, tested := p.backToBack(ctx)
	seen, err := m.look(ctx, p.subject, tree.Comparison{Learn: tested}, nil)
	if err == nil && tested && slices.ContainsFunc(seen.Residue, wipeable) {
		// Task B's login files may write or start something each time they run.
		var findings []audit.Finding
		findings, err = p.wipeAgain(ctx)
		p.report.Findings = append(p.report.Findings, slices.DeleteFunc(findings, audit.Finding.Remains)...)
		if err == nil {
			seen, err = m.look(ctx, p.subject, tree.Comparison{}, nil)
		}
	}
	if err == nil && full {
		err = m.lookFurther(ctx, p.subject, seen)
	}
	if err != nil {
		return nil, err
	}
	p.report.Findings = reconcile(p.report.Findings, seen.Findings())
	if err := p.scanSurvivors(ctx, seen.Kept, environ); err != nil {
		return nil, err
	}
	if p.learned || seen.Learned {
		_ = m.store.SaveStamps(state.Baseline, m.baseline) // only a saving
	}
	m.finishReport(p.report, p.subject, seen)
	return p.report, ctx.Err()
}

// wipeable is false of a variable, which only the caller can drop, and which
// no task that scrub starts inherits.
func wipeable(r audit.Residue) bool { return r.Surface != audit.Variable }

func (p *proof) firstWipe(ctx context.Context, full bool) error {
	w := &wipe{Machine: p.Machine, subject: p.subject, full: full}
	var secrets []audit.Finding
	w.beforeFiles = func() error {
		secrets = p.exposed(ctx, p.report, w.findings)
		p.report.Findings = w.findings
		return p.beforeWipe(ctx, p.report)
	}
	if err := w.run(ctx); err != nil {
		return err
	}
	p.report.Findings, p.learned = slices.Concat(w.findings, follow(secrets, w.findings)), w.learned
	if !p.rehearsal {
		p.report.Warnings = append(p.report.Warnings, surface.Flush(ctx, p.subject.Others)...)
	}
	return nil
}

func (p *proof) wipeAgain(ctx context.Context) ([]audit.Finding, error) {
	w := &wipe{Machine: p.Machine, subject: p.subject}
	err := w.run(ctx)
	p.learned = p.learned || w.learned
	return w.findings, err
}

// follow gives each secret the outcome of the finding that held it.
func follow(secrets, findings []audit.Finding) []audit.Finding {
	if len(secrets) == 0 {
		return nil
	}
	at := make(map[string]int, len(findings))
	for j := range findings {
		at[findings[j].Name] = j
	}
	for i, secret := range secrets {
		if j, ok := at[secret.Within]; ok {
			secrets[i].Outcome, secrets[i].Error = findings[j].Outcome, findings[j].Error
		}
	}
	return secrets
}

// backToBack plants markers as one task, wipes, and looks as the next. It runs
// the user's login files, so not while any of the last task's may be left.
func (p *proof) backToBack(ctx context.Context) (environ []byte, tested bool) {
	check := audit.Check{Name: audit.BackToBackCheck, Result: audit.CheckUnproven}
	defer func() { p.report.Checks = append(p.report.Checks, check) }()
	if slices.ContainsFunc(p.report.Findings, func(f audit.Finding) bool { return f.Remains() && f.Surface != audit.Variable }) {
		check.Detail = "not run, since the wipe left residue that a login shell might act on"
		return nil, false
	}
	result, err := leakcheck.Run(ctx, p.leakOptions(), func(ctx context.Context) error {
		findings, err := p.wipeAgain(ctx)
		for _, f := range findings {
			if f.Remains() && f.Surface != audit.Variable {
				p.report.Warnings = append(p.report.Warnings, "in the back-to-back test, the wipe could not undo "+f.Name+": "+f.Error)
			}
		}
		return err
	})
	if result.Check.Name != "" {
		check = result.Check
	}
	if err != nil && check.Result != audit.CheckFailed {
		check.Result, check.Detail = audit.CheckUnproven, err.Error()
	}
	return result.Environ, true
}

func (p *proof) leakOptions() leakcheck.Options {
	roots, ignores := p.subject.Files.Roots, p.subject.Files.Ignores()
	o := leakcheck.Options{User: p.user.Name, Ledger: p.store.Path("ledger"), Covers: func(path string) bool {
		root := tree.Innermost(roots, path)
		return root != nil && root.Zone != tree.Guard && !ignores(path)
	}}
	// A policy need not say which of its roots are workspaces.
	candidates := slices.Clone(p.subject.Workspaces)
	for _, root := range p.ownRoots(p.baseline) {
		if root.Zone == tree.Restore && root.Node.IsDir() && root.Node.UID == p.user.UID && root.Node.Mode&0o300 == 0o300 &&
			!tree.Contains(root.Path, p.user.Home) && !audit.Volatile(root) && !tree.Contains("/var/spool", root.Path) && p.access().Enters(root.Path) {
			candidates = append(candidates, root.Path)
		}
	}
	if i := slices.IndexFunc(candidates, o.Covers); i >= 0 {
		o.Workspace = candidates[i]
	}
	if p.rehearsal {
		o.Home, o.FilesOnly = p.user.Home, true
	}
	return o
}

// Leakcheck scrubs the machine as Verify does, and reports the back-to-back
// test in full.
func (m *Machine) Leakcheck(ctx context.Context) (*audit.Report, error) {
	if m.observing() {
		return nil, errObserving
	}
	report, err := m.Verify(ctx, VerifyOptions{})
	if report != nil {
		report.Command = "leakcheck"
	}
	return report, err
}

// reconcile corrects the wipe's log by the final audit, which alone is believed.
func reconcile(log, remaining []audit.Finding) []audit.Finding {
	type key struct {
		surface audit.Surface
		name    string
	}
	left := make(map[key]int, len(remaining))
	for i, f := range remaining {
		left[key{f.Surface, f.Name}] = i
	}
	logged := make([]bool, len(remaining))
	for i, f := range log {
		j, ok := left[key{f.Surface, f.Name}]
		if ok && !f.Remains() {
			log[i] = settle(f, errStillThere)
		}
		if ok {
			logged[j] = true
		}
	}
	for j, f := range remaining {
		if !logged[j] {
			log = append(log, settle(f, errStillThere))
		}
	}
	return log
}

var errStillThere = errors.New("the final audit found it after the wipe")

// scanSurvivors scans what is neither wiped nor known content: the kept paths,
// and the environment in which the next task starts.
func (p *proof) scanSurvivors(ctx context.Context, kept []string, environ []byte) error {
	var patterns []string
	for _, keep := range p.policy.Keep {
		live := func(k rules.Keep) bool { return p.glob(k.Path) == p.glob(keep.Path) }
		if keep.Path != "" && !slices.ContainsFunc(p.options.Live, live) {
			patterns = append(patterns, keep.Path)
		}
	}
	keeps := p.matcher(patterns)
	own := (&tree.Scope{Holes: p.subject.Files.Holes}).Ignores()
	memo, _ := p.store.Read("scan.memo") // without it, everything is read
	o := audit.ScanOptions{Paths: slices.DeleteFunc(kept, func(path string) bool { return !keeps(path) }), Policy: p.scanPolicy(), Memo: memo, Remember: true, Skip: own}
	if environ != nil {
		o.Texts = map[string][]byte{"the next task's environment": environ}
	}
	result, err := audit.Scan(ctx, o)
	if err != nil {
		return err
	}
	if !slices.Equal(memo, result.Memo) {
		_ = p.store.Write("scan.memo", result.Memo) // only a saving
	}
	p.report.Findings = append(p.report.Findings, result.Findings...)
	p.report.Checks = append(p.report.Checks, result.Check)
	return nil
}

var errObserving = fault.New(`set mode = "`+string(rules.Enforce)+`" in the policy`, "the policy only observes, so nothing was changed")
