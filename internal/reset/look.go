// Package reset looks at every source, and undoes what it finds. It alone calls a
// source's Undo, and it knows nothing of tasks.
//
// A Surveyor can only look. Observe mode and read-only get no further than that,
// since only Arm makes an Engine.
package reset

import (
	"cmp"
	"context"
	"slices"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/source"
)

// Surveyor looks at an enrolment's machine.
type Surveyor struct {
	*enrolment.Enrolment
	Sources *source.Set
}

// Survey is what one look at the machine found.
type Survey struct {
	Findings []audit.Finding
	source.Notes

	parts []part // in the order of undoing
}

// part is one source's share of a Survey.
type part struct {
	residue     source.Residue
	first, size int // its findings
	stage       stage
}

// stage is a source's place in the order of undoing.
type stage int

const (
	running stage = iota // first, since shells write their history as they exit
	stores               // while the checkout's lockfile is still there
	files
)

// Look reads every source once.
func (v Surveyor) Look(ctx context.Context, how source.How) (*Survey, error) {
	survey := &Survey{}
	if err := survey.add(ctx, how, running, v.Sources.Running...); err != nil {
		return nil, err
	}
	if err := survey.add(ctx, how, files, v.Sources.Files); err != nil {
		return nil, err
	}
	if err := survey.add(ctx, how, stores, v.Sources.Stores...); err != nil {
		return nil, err
	}
	return survey, ctx.Err()
}

func (survey *Survey) add(ctx context.Context, how source.How, at stage, sources ...source.Source) error {
	for _, s := range sources {
		seen, err := s.Look(ctx, how)
		if err != nil {
			return err
		}
		survey.parts = append(survey.parts, part{seen.Residue, len(survey.Findings), len(seen.Findings), at})
		survey.Findings = extend(survey.Findings, seen.Findings)
		survey.Add(seen.Notes)
	}
	slices.SortStableFunc(survey.parts, func(a, b part) int { return cmp.Compare(a.stage, b.stage) })
	return nil
}

// extend is append, but takes over the second list if there is no first. That spares
// the copy of what is often the one long list, of files.
func extend(first, second []audit.Finding) []audit.Finding {
	switch {
	case len(first) == 0:
		return second
	case len(first) < len(second): // keep the room that the long one has
		return append(append(make([]audit.Finding, 0, len(first)+cap(second)), first...), second...)
	}
	return append(first, second...)
}

// Gone is the index of a finding that a Survey lacks.
const Gone = -1

// Match returns, for each finding of an earlier audit, the index of the present
// one that it stands for, and whether that is still what was shown. A secret
// stands for the finding that holds it, which must have been shown as well.
func (survey *Survey) Match(shown []audit.Finding) (at []int, same []bool) {
	type key struct {
		surface audit.Surface
		name    string
	}
	present, identities := make(map[key]int, len(survey.Findings)), map[key][]string{}
	for i, f := range survey.Findings {
		present[key{f.Surface, f.Name}] = i
	}
	for _, f := range shown {
		if k := (key{f.Surface, f.Name}); f.Fingerprint == "" {
			identities[k] = append(identities[k], f.Identity)
		}
	}
	at, same = make([]int, len(shown)), make([]bool, len(shown))
	for i, f := range shown {
		k, isSecret := key{f.Surface, f.Name}, f.Fingerprint != ""
		if _, found := present[k]; isSecret && !found {
			k.name = f.Within
		}
		j, found := present[k]
		switch {
		case !found:
			at[i] = Gone
		case isSecret:
			at[i], same[i] = j, slices.Contains(identities[k], survey.Findings[j].Identity)
		default:
			at[i], same[i] = j, f.Identity == survey.Findings[j].Identity
		}
	}
	return at, same
}

// Accept makes one of the findings part of a baseline.
func (survey *Survey) Accept(i int, into *source.Amendment) error {
	p := survey.parts[slices.IndexFunc(survey.parts, func(p part) bool { return p.first <= i && i < p.first+p.size })]
	return p.residue.Accept(i-p.first, into)
}
