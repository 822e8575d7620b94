package discover

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/internal/verdict"
	"github.com/scrub/scrub/rules"
)

// Known looks for what the catalogue names, on a machine without a baseline: in
// the home, the workspaces and the folders above them, the temp folders and the
// caller's variables. It adds other jobs' checkouts. It can show that a machine is dirty,
// never that it is clean.
func Known(ctx context.Context, who tree.Access, catalogue *rules.Catalogue, workspaces, environ []string) (*audit.Report, error) {
	report := &audit.Report{Checks: []audit.Check{{
		Name: audit.BaselineCheck, Result: audit.CheckUnproven, Detail: "there is no baseline, so only known kinds of residue were looked for",
	}}}
	var mu sync.Mutex
	look := func(top string, ownOnly, deep bool) {
		_ = tree.Walk(ctx, top, func(e *tree.Entry) bool { // a place that is missing holds nothing
			abs := e.Path()
			if ownOnly && abs != top && !who.Owns(e.UID) {
				return false
			}
			if rule := Named(catalogue, who.Home, abs); rule != nil {
				mu.Lock()
				defer mu.Unlock()
				report.Findings = append(report.Findings, verdict.Explain(audit.Finding{Surface: audit.File, Name: abs, Change: audit.Added}, rule))
			}
			return deep || abs == top || catalogue.File(abs) != nil
		}, func(abs string, err error) {
			if deep && !errors.Is(err, tree.ErrMounted) {
				mu.Lock()
				defer mu.Unlock()
				report.Gaps = append(report.Gaps, audit.Gap{Name: abs, Why: "it could not be read: " + err.Error()})
			}
		})
	}
	if who.Home != "/" {
		look(who.Home, false, true)
	}
	for _, folder := range append(slices.Clone(tempFolders), "/run/user") {
		look(folder, true, true)
	}
	for _, workspace := range workspaces {
		look(workspace, false, true)
		for folder := workspace; folder != "/"; {
			folder = path.Dir(folder)
			look(folder, true, false)
		}
	}
	report.Findings = slices.DeleteFunc(report.Findings, func(f audit.Finding) bool { return holdsNothing(ctx, f) })
	for _, checkout := range otherCheckouts(ctx, who, catalogue, workspaces, environ) {
		report.Findings = append(report.Findings, verdict.Explain(audit.Finding{Surface: audit.File, Name: checkout, Change: audit.Added}, otherCheckout))
	}
	for _, entry := range environ {
		name, _, _ := strings.Cut(entry, "=")
		if rule := catalogue.Variable(name); rule != nil && rule.Kind == rules.Credential {
			report.Findings = append(report.Findings, verdict.Explain(audit.Finding{Surface: audit.Variable, Name: name, Change: audit.Added}, rule))
		}
	}
	slices.SortFunc(report.Findings, func(a, b audit.Finding) int { return strings.Compare(a.Name, b.Name) })
	report.Findings = slices.Compact(report.Findings)
	return report, ctx.Err()
}

// holdsNothing reports whether a finding is only empty folders, or for a credential also empty
// files. Tools make those as they start. What cannot be read may hold anything.
func holdsNothing(ctx context.Context, f audit.Finding) bool {
	var something atomic.Bool
	err := tree.Walk(ctx, f.Name, func(e *tree.Entry) bool {
		blank := f.Kind == rules.Credential && e.IsRegular() && e.Size == 0
		if !e.IsDir() && !blank {
			something.Store(true)
		}
		return !something.Load()
	}, func(string, error) { something.Store(true) })
	return err == nil && !something.Load()
}

// Named returns the rule that names a path itself, rather than a folder above
// it. A dotfile that is still as the account was created with has none.
func Named(catalogue *rules.Catalogue, home, abs string) *rules.Rule {
	rule := catalogue.File(abs)
	if rule == nil || rule == catalogue.File(path.Dir(abs)) || path.Dir(abs) == home && fromSkeleton(abs) {
		return nil
	}
	return rule
}

func fromSkeleton(abs string) bool {
	original, err := os.ReadFile("/etc/skel/" + path.Base(abs))
	if err != nil {
		return false
	}
	f, err := tree.OpenFile(abs)
	if err != nil {
		return false
	}
	defer f.Close()
	now, err := io.ReadAll(io.LimitReader(f, int64(len(original))+1))
	return err == nil && bytes.Equal(now, original)
}
