package source

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"github.com/scrub/scrub/internal/discover"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/held"
	"github.com/scrub/scrub/internal/scope"
	"github.com/scrub/scrub/internal/sys/tree"
)

// fileResidue is what one comparison of the roots found.
type fileResidue struct {
	e       *enrolment.Enrolment
	scope   *scope.Scope
	subject *subject
	found   *fileFindings
	guarded *tree.Guarded
	holder  *held.Holder
}

var errInside = errors.New("something in it could not be put right")

func (r fileResidue) Undo(ctx context.Context, chosen []int) (Undone, error) {
	owners := make(map[string]int, len(chosen)) // the finding that each changed path belongs to
	changes := make([]*tree.Change, 0, len(chosen))
	for _, i := range chosen {
		_, goesWithAnother := owners[r.found.Findings[i].Within]
		for j := range r.found.Changes[i] {
			change := &r.found.Changes[i][j]
			owners[change.Path] = i
			if !goesWithAnother {
				changes = append(changes, change)
			}
		}
	}
	slices.SortFunc(changes, func(a, b *tree.Change) int { return strings.Compare(a.Path, b.Path) })
	changes, left, err := r.holdAndUndo(ctx, changes)
	if len(chosen) == len(r.found.Findings) && err == nil { // times belong to no one finding
		left = append(left, tree.RestoreTimes(r.subject.Files.Roots, r.found.Retimed, changes)...)
	}
	return r.blame(chosen, owners, left), err
}

// blame turns the paths that are left into the failures of findings.
func (r fileResidue) blame(chosen []int, owners map[string]int, failures []tree.Failure) Undone {
	undone, failedAt := Undone{Failed: map[int]error{}}, map[string]error{}
	for _, failure := range failures {
		failedAt[failure.Path] = failure.Err
		left, isFinding := r.subject.PathFinding(failure.Path), false
		note := func(i int, cause error) {
			undone.Failed[i] = cause
			left.Within, left.Change = r.found.Findings[i].Name, r.found.Findings[i].Change
			isFinding = isFinding || r.found.Findings[i].Name == failure.Path
		}
		if i, ok := owners[failure.Path]; ok {
			note(i, failure.Err)
		}
		for folder := failure.Path; folder != "/"; {
			folder = filepath.Dir(folder)
			if i, ok := owners[folder]; ok && r.includesEntries(i) {
				note(i, errInside)
			}
		}
		if !isFinding {
			undone.Left = append(undone.Left, Settle(left, failure.Err))
		}
	}
	for _, i := range chosen {
		if cause := failedAt[r.found.Findings[i].Within]; cause != nil {
			undone.Failed[i] = cause
		}
	}
	return undone
}

// includesEntries is false of a finding about a folder's own attributes.
func (r fileResidue) includesEntries(i int) bool {
	change := r.found.Changes[i][0]
	return change.Tree != nil || !change.Seen.IsDir() || r.found.Findings[i].Within != ""
}

func (r fileResidue) Accept(i int, into *Amendment) error {
	root := r.found.Changes[i][0].Root
	ofThisBoot := discover.Volatile(*root) || !slices.Contains(r.e.Roots(), root.Path)
	if ofThisBoot && r.e.ThisBoot() != r.e.Baseline {
		return errOtherBoot
	}
	for _, change := range r.found.Changes[i] {
		tree.Innermost(into.Roots, change.Path).Adopt(tree.Innermost(into.Recorded, change.Path), &change)
	}
	return nil
}
