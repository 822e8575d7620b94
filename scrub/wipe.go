package scrub

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/source/surface"
	"github.com/scrub/scrub/internal/sys/tree"
)

type fileUndoer func(context.Context, *tree.Scope, tree.Store, []tree.Change, *tree.Guarded) ([]tree.Failure, error)

// Undoing one thing can uncover another: a folder that could not be read, or a
// mount under a mount. This bounds how often.
const maxRounds = 32

// wipe is one pass of undoing everything.
type wipe struct {
	*Machine
	subject *audit.Subject
	full    bool
	// beforeFiles runs once nothing else can write to the files, with all that
	// was found so far.
	beforeFiles func() error

	findings []audit.Finding
	others   []audit.Finding // of the caches and the state folder
	learned  bool
}

func (w *wipe) run(ctx context.Context) error {
	if err := w.stopWriters(ctx); err != nil {
		return err
	}
	if err := w.files(ctx); err != nil {
		return err
	}
	w.findings = append(w.findings, w.others...)
	return ctx.Err()
}

// stopWriters undoes every surface but files. Processes go first, since shells
// write their history as they exit, and again if a service may have started more.
func (w *wipe) stopWriters(ctx context.Context) error {
	if w.rehearsal {
		return nil
	}
	w.sweep(ctx)
	before := len(w.findings)
	for _, on := range w.surfaces(w.subject.Others) {
		if on.Name() == string(audit.Process) {
			continue
		}
		var seen audit.Observation
		w.subject.CompareSurface(ctx, &seen, on)
		for _, r := range seen.Residue {
			w.findings = append(w.findings, settle(r.Finding, on.Undo(ctx, r.Item)))
		}
	}
	if len(w.findings) > before {
		w.sweep(ctx)
	}
	return ctx.Err()
}

func (w *wipe) sweep(ctx context.Context) {
	swept, err := surface.Sweep(ctx, w.subject.Others)
	for _, process := range swept {
		w.findings = append(w.findings, settle(w.subject.ItemFinding(string(audit.Process), process.Change), process.Err))
	}
	if err != nil && ctx.Err() == nil {
		rest := surface.Change{Now: &surface.Item{Name: "further processes of " + w.user.Name}}
		w.findings = append(w.findings, settle(w.subject.ItemFinding(string(audit.Process), rest), err))
	}
}

// settle gives a finding the outcome of the attempt to undo it.
func settle(f audit.Finding, err error) audit.Finding {
	switch {
	case err != nil:
		f.Outcome, f.Error = audit.Failed, strings.ReplaceAll(err.Error(), "\n", "; ")
	case f.Change == audit.Added:
		f.Outcome = audit.Removed
	default:
		f.Outcome = audit.Restored
	}
	return f
}

func (w *wipe) files(ctx context.Context) error {
	first := len(w.findings)
	for round := range maxRounds {
		var seen audit.Observation
		quiet := !slices.ContainsFunc(w.findings, func(f audit.Finding) bool { return f.Surface == audit.Process && f.Remains() })
		if err := w.lookAtFiles(ctx, w.subject, &seen, tree.Comparison{Full: w.full && round == 0, Learn: quiet}, nil); err != nil {
			return err
		}
		w.learned = w.learned || seen.Learned
		// What failed in the last round is found again in this one.
		w.findings = append(w.findings[:first], slices.DeleteFunc(w.findings[first:], audit.Finding.Remains)...)
		from := len(w.findings)
		w.findings = append(w.findings, seen.Findings()...)
		if round == 0 && w.beforeFiles != nil {
			if err := w.beforeFiles(); err != nil {
				return err
			}
		}
		// Caches go while the checkout's lockfile is still there. They and the
		// state folder are left for now if someone's data may have been moved in.
		if round == 0 && !lostFromGuard(seen.Residue) {
			w.others = append(w.scrubCaches(ctx, w.full), w.removeStrangers(ctx)...)
		}
		inner, err := w.undo(ctx, w.subject, seen.Residue, w.findings[from:])
		if err != nil {
			return err
		}
		progress := slices.ContainsFunc(w.findings[from:], func(f audit.Finding) bool { return !f.Remains() })
		w.findings = append(w.findings, inner...)
		if len(seen.Gaps) == 0 || !progress {
			break
		}
	}
	return nil
}

// undo reverts file residue, and sets the outcome of findings[i] to that of
// residue[i]. It returns a finding for each path inside them that is left.
func (m *Machine) undo(ctx context.Context, s *audit.Subject, residue []audit.Residue, findings []audit.Finding) (inner []audit.Finding, err error) {
	var changes []tree.Change
	owner := make(map[string]int, len(residue))
	for i, r := range residue {
		_, covered := owner[r.Within]
		for _, change := range r.Changes {
			if owner[change.Path] = i; !covered {
				changes = append(changes, change)
			}
		}
		findings[i] = settle(r.Finding, nil)
	}
	if len(changes) == 0 {
		return nil, nil
	}
	slices.SortFunc(changes, func(a, b tree.Change) int { return strings.Compare(a.Path, b.Path) })
	failures, err := m.undoFiles(ctx, s.Files, s.Store, changes, tree.MovedFromGuard(changes))
	failed := map[string]error{}
	for _, failure := range failures {
		failed[failure.Path] = failure.Err
		finding, named := s.PathFinding(failure.Path), false
		for path, cause := failure.Path, failure.Err; ; path, cause = filepath.Dir(path), errInside {
			if i, ok := owner[path]; ok && (path == failure.Path || residue[i].Changes[0].Tree != nil || !residue[i].Changes[0].Seen.IsDir() || residue[i].Within != "") {
				findings[i], named = settle(findings[i], cause), named || findings[i].Name == failure.Path
				finding.Within, finding.Change = findings[i].Name, findings[i].Change
			}
			if path == "/" {
				break
			}
		}
		if !named {
			inner = append(inner, settle(finding, failure.Err))
		}
	}
	for i, r := range residue {
		if cause := failed[r.Within]; cause != nil {
			findings[i] = settle(findings[i], cause)
		}
	}
	return inner, err
}

var errInside = errors.New("something in it could not be put right")

func lostFromGuard(residue []audit.Residue) bool {
	return slices.ContainsFunc(residue, func(r audit.Residue) bool { return tree.MovedFromGuard(r.Changes) != nil })
}

// removeStrangers cleans the state folder. The final audit names what it cannot
// read or remove.
func (m *Machine) removeStrangers(ctx context.Context) (findings []audit.Finding) {
	paths, _ := m.strangers()
	for _, path := range paths {
		if finding := removeStranger(ctx, path); !m.Trusted() {
			findings = append(findings, finding)
		}
	}
	return findings
}

func removeStranger(ctx context.Context, path string) audit.Finding {
	return settle(strangerFinding(path), firstFailure(tree.RemoveAll(ctx, path)))
}

func firstFailure(failures []tree.Failure) error {
	if len(failures) == 0 {
		return nil
	}
	return failures[0]
}
