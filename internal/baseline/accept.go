package baseline

import (
	"context"
	"os"
	"path/filepath"
	"slices"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/lifecycle"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/proof"
	"github.com/scrub/scrub/internal/scope"
	"github.com/scrub/scrub/internal/verdict"
)

// AcceptPaths is Accept for all that differs at or below some paths. approve first gets
// a report of that, and may stop it with an error.
func AcceptPaths(ctx context.Context, e *enrolment.Enrolment, paths []string, approve func(*audit.Report) error) (*enrolment.Enrolment, error) {
	controller := lifecycle.Of(e.Sparing(scope.Job{Recording: true}))
	open, err := controller.MakeWay(ctx)
	if err != nil {
		return nil, err
	}
	now, err := e.Scope()
	if err != nil {
		return nil, err
	}
	found, err := controller.Audit(ctx, proof.AuditOptions{})
	if err != nil {
		return nil, err
	}
	files := slices.DeleteFunc(found.Findings, func(f audit.Finding) bool { return f.Surface != audit.File })
	var names []string
	for _, given := range paths {
		if given == "" { // it would be the working directory
			return nil, fault.New("name a file or a folder; a variable may be unset", "a path is empty%s", enrolment.NothingDone)
		}
		path, err := filepath.Abs(e.User.Expand(given))
		if err != nil {
			return nil, err
		}
		aliases := now.Names(filepath.Join(enrolment.Resolved(filepath.Dir(path)), filepath.Base(path)))
		if err := checkAcceptable(now, files, path, aliases); err != nil {
			return nil, err
		}
		names = append(names, aliases...)
	}
	shown := e.NewReport(audit.AuditCommand)
	shown.Findings = slices.DeleteFunc(files, func(f audit.Finding) bool { return !below(names, f.Name) })
	if open != nil {
		verdict.Warn(shown, "run "+open.Run+" has not been scrubbed, so these may be its work")
	}
	if err := approve(shown); err != nil || len(shown.Findings) == 0 {
		return nil, err
	}
	return Accept(ctx, e, slices.DeleteFunc(shown.Findings, isDetail))
}

// isDetail reports whether a finding only tells more of another.
func isDetail(f audit.Finding) bool { return f.Within != "" || f.Fingerprint != "" }

func below(folders []string, path string) bool {
	return slices.ContainsFunc(folders, func(folder string) bool { return pattern.Within(folder, path) })
}

// checkAcceptable refuses a path, known by some names, that would record nothing or more than was asked.
func checkAcceptable(now *scope.Scope, files []audit.Finding, path string, names []string) error {
	for _, f := range files {
		around := slices.ContainsFunc(names, func(name string) bool { return name != f.Name && pattern.Within(f.Name, name) })
		if around && !isDetail(f) && f.Change != audit.Modified {
			return fault.New("accept that folder, with all that it holds", "%s lies in %s, which was %s whole%s", path, f.Name, f.Change, enrolment.NothingDone)
		}
	}
	differs := slices.ContainsFunc(files, func(f audit.Finding) bool { return below(names, f.Name) })
	if _, err := os.Lstat(path); !differs && err != nil {
		return fault.New("check its spelling", "there is no %s, and the baseline has none%s", path, enrolment.NothingDone)
	}
	if !differs && !slices.ContainsFunc(names, func(name string) bool { return now.Root(name) != nil }) {
		return fault.New("`scrub baseline show` lists the roots", "%s lies in no root, so no scrub touches it", path)
	}
	return nil
}
