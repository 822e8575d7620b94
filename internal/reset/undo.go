package reset

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/source"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/rules"
)

// ErrObserving is why a policy in observe mode gets no Engine.
var ErrObserving = fault.New(`set mode = "`+string(rules.Enforce)+`" in the policy`, "the policy only observes, so nothing was changed")

// Engine is a Surveyor that may undo.
type Engine struct{ surveyor Surveyor }

// Arm refuses an enrolment that only observes, that is open read-only, or whose
// baseline has not looked at all that a scrub would reach.
func Arm(v Surveyor) (*Engine, error) {
	if v.Observing() {
		return nil, ErrObserving
	}
	if err := cmp.Or(v.MayChange(), v.CheckReach()); err != nil {
		return nil, err
	}
	return &Engine{v}, nil
}

// Surveyor returns what the engine looks through.
func (e *Engine) Surveyor() Surveyor { return e.surveyor }

// undo reverts the chosen findings of a survey, and gives each its outcome. It
// returns a finding for each further thing inside them that is left.
func (survey *Survey) undo(ctx context.Context, chosen func(i int) bool, beforeFiles func() error) (left []audit.Finding, err error) {
	for _, p := range survey.parts {
		var picks []int
		for i := range p.size {
			if chosen(p.first + i) {
				picks = append(picks, i)
			}
		}
		if p.stage == files && len(picks) > 0 && beforeFiles != nil {
			if err := beforeFiles(); err != nil {
				return left, err
			}
		}
		// Only the files can tell someone's data, moved in from a guarded root, from residue.
		var undone source.Undone
		var heldOff error
		if p.stage == stores && survey.LostFromGuard {
			heldOff = tree.ErrGuarded
		} else {
			undone, err = p.residue.Undo(ctx, picks)
		}
		if err != nil {
			return left, err
		}
		for _, i := range picks {
			survey.Findings[p.first+i] = source.Settle(survey.Findings[p.first+i], cmp.Or(heldOff, undone.Failed[i]))
		}
		left = append(left, undone.Left...)
	}
	return left, nil
}

var errStale = errors.New("it has changed since it was shown, so it was left alone; audit again")

// Apply undoes the findings of an earlier audit, and only those that are still
// what was shown. It returns each with its outcome, and then whatever is left inside
// them. beforeFiles runs if a file of the roots is about to change.
func (e *Engine) Apply(ctx context.Context, shown []audit.Finding, beforeFiles func() error) ([]audit.Finding, error) {
	survey, err := e.surveyor.Look(ctx, source.How{})
	if err != nil {
		return nil, err
	}
	at, same := survey.Match(shown)
	chosen := map[int]bool{}
	for i, j := range at {
		chosen[j] = chosen[j] || same[i]
	}
	left, err := survey.undo(ctx, func(i int) bool { return chosen[i] }, beforeFiles)
	if err != nil {
		return nil, err
	}
	var outcomes []audit.Finding
	for i, f := range shown {
		switch j := at[i]; {
		case j == Gone:
			f = source.Settle(f, survey.outOfSight(f))
		case !chosen[j]:
			f = source.Settle(f, errStale)
		default:
			f.Outcome, f.Error = survey.Findings[j].Outcome, survey.Findings[j].Error
		}
		outcomes = append(outcomes, f)
	}
	return append(outcomes, left...), nil
}

// outOfSight returns nil if a finding that the survey lacks has really gone.
func (survey *Survey) outOfSight(f audit.Finding) error {
	hides := func(g audit.Gap) bool { return g.Name == string(f.Surface) || pattern.Within(g.Name, f.Name) }
	switch {
	case f.Fingerprint != "" && f.Within == "":
		return errors.New("the secret lies in what a scrub leaves alone; remove it by hand")
	case slices.ContainsFunc(survey.Gaps, hides):
		return errors.New("scrub can no longer look there; audit again")
	}
	return nil
}
