package proof

import (
	"context"
	"path/filepath"
	"slices"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/discover"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/scope"
	"github.com/scrub/scrub/internal/source"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/internal/verdict"
	"github.com/scrub/scrub/leakcheck"
)

// backToBack plants markers as one task, wipes, and looks as the next. It runs
// the user's login files, so not while any of the last task's may be left.
func (p *verification) backToBack(ctx context.Context) (environ []byte, tested bool) {
	check := audit.Check{Name: audit.BackToBackCheck, Result: audit.CheckUnproven}
	defer func() { p.report.Checks = append(p.report.Checks, check) }()
	if slices.ContainsFunc(p.report.Findings, source.Stuck) {
		check.Detail = "not run, since the wipe left residue that a login shell might act on"
		return nil, false
	}
	now, err := p.Scope()
	if err != nil {
		check.Detail = err.Error()
		return nil, false
	}
	o := p.leakOptions(now)
	o.Gaps = p.Sources.Unlisted(ctx)
	// The markers' wipe looks only in the folders that lead to them. The final audit reads all.
	visited, covers := map[string]bool{"/": true}, o.Covers
	o.Covers = func(path string) bool {
		for folder := now.Real(path); !visited[folder] && filepath.IsAbs(folder); folder = filepath.Dir(folder) {
			visited[folder] = true
		}
		return covers(path)
	}
	result, err := leakcheck.Run(ctx, o, func(ctx context.Context) error {
		findings, err := p.wipeAgain(ctx, visited)
		for _, f := range findings {
			if source.Stuck(f) {
				verdict.Warn(p.report, "in the back-to-back test, the wipe could not undo "+f.Name+": "+f.Error)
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

func (p *verification) leakOptions(now *scope.Scope) leakcheck.Options {
	o := leakcheck.Options{
		User: p.User.Name, Ledger: p.Store.Path("ledger"),
		Covers: func(path string) bool { return now.Decide(now.Real(path)).Wiped() },
	}
	candidates := slices.Concat([]string{p.Workspace}, p.Sources.Workspaces())
	for _, root := range p.TaskRoots(p.Baseline) { // a policy need not say which of its roots are workspaces
		if p.suitsAsWorkspace(root) {
			candidates = append(candidates, root.Path)
		}
	}
	if i := slices.IndexFunc(candidates, func(path string) bool { return path != "" && o.Covers(path) }); i >= 0 {
		o.Workspace = candidates[i]
	}
	if p.FilesOnly {
		o.Home, o.FilesOnly = p.User.Home, true
	}
	return o
}

func (p *verification) suitsAsWorkspace(root tree.Root) bool {
	usersFolder := root.Node.IsDir() && root.Node.UID == p.User.UID && root.Node.Mode&0o300 == 0o300
	otherPurpose := pattern.Within(root.Path, p.RealHome()) || discover.Volatile(root) || pattern.Within("/var/spool", root.Path)
	return root.Zone == tree.Restore && usersFolder && !otherPurpose && p.Access().Enters(root.Path)
}
