package source

import (
	"context"
	"encoding/json"
	"errors"
	"slices"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/scope"
	"github.com/scrub/scrub/internal/state"
	"github.com/scrub/scrub/internal/state/aspect"
	"github.com/scrub/scrub/internal/surface"
	"github.com/scrub/scrub/internal/surface/all"
	"github.com/scrub/scrub/internal/surface/container"
	"github.com/scrub/scrub/internal/surface/daemon"
	"github.com/scrub/scrub/internal/surface/process"
	"github.com/scrub/scrub/internal/sys/step"
	"github.com/scrub/scrub/internal/sys/tree"
)

// items is the source for one surface other than files.
type items struct {
	*Set
	on surface.Surface
}

func (s items) Look(ctx context.Context, how How) (*Observation, error) {
	seen := &Observation{}
	changes, left := s.subject.CompareSurface(ctx, seen, s.on)
	seen.Residue = itemResidue{s, changes, how.Wiping}
	if ctx.Err() == nil && !slices.ContainsFunc(seen.Gaps, func(g audit.Gap) bool { return !g.Acknowledged }) {
		s.noteLeft(s.on.Name(), left, s.subject.Others.Swept || s.e.Observing())
	}
	for i := 0; how.Found != nil && i < len(seen.Findings); i++ {
		how.Found(seen.Findings[i])
	}
	return seen, ctx.Err()
}

type itemResidue struct {
	items
	found  []surface.Change
	wiping bool
}

func (r itemResidue) Undo(ctx context.Context, chosen []int) (Undone, error) {
	failed := map[int]error{}
	for _, i := range chosen {
		failed[i] = step.Do(func() error { return r.on.Undo(ctx, r.found[i]) })
		if r.wiping && errors.Is(failed[i], daemon.ErrLeftToRevive) { // a wipe ends with Revive, and the proof shows what came of it
			delete(failed, i)
		}
	}
	return Undone{Failed: failed}, nil
}

func (r itemResidue) Accept(i int, into *Amendment) error {
	if traits := TraitsOf(audit.Surface(r.on.Name())); traits.PerBoot && !traits.CallersOwn && r.e.ThisBoot() != r.e.Baseline {
		return errOtherBoot
	}
	change, name := r.found[i], r.on.Name()
	into.Items[name] = amended(into.Items[name], change)
	if into.accepted == nil {
		into.accepted = map[string][]surface.Change{}
	}
	into.accepted[name] = append(into.accepted[name], change)
	return nil
}

// processes is the source for what still runs.
type processes struct{ items }

func (s processes) Sweep(ctx context.Context) (findings []audit.Finding) {
	s.subject.Others.Swept = true
	var swept []process.Swept
	err := step.Do(func() (err error) {
		swept, err = process.Sweep(ctx, s.subject.Others)
		if err != nil {
			return err
		}
		settled, err := process.Resettle(ctx, s.subject.Others)
		swept = append(swept, settled...)
		return err
	})
	if err != nil && ctx.Err() == nil {
		rest := surface.Change{Now: &surface.Item{Name: "further processes of " + s.e.User.Name}}
		swept = append(swept, process.Swept{Change: rest, Err: err})
	}
	for _, process := range swept {
		findings = append(findings, Settle(s.subject.ItemFinding(s.on.Name(), process.Change), process.Err))
	}
	s.Sight(ctx)
	return findings
}

func surfaceScope(s enrolment.Setup, record *state.Manifest, now *scope.Scope) *surface.Scope {
	return &surface.Scope{
		User: s.User, Home: s.RealHome(), Policy: s.Policy, Roots: tree.Paths(record.Roots), Matches: now.Matches,
		Looked: record.Looked, Key: record.Key, Login: record.Login, Environ: s.Options.Environ, SameBoot: true, Privileged: len(record.Privileges) > 0,
		Wipes: func(path string) bool { return now.Decide(path).Wiped() }, Warm: s.Options.Job.Warm,
	}
}

func surfacesOf(s enrolment.Setup, of *container.Scope) []surface.Surface {
	if s.FilesOnly {
		return nil
	}
	return all.Of(of)
}

// RecordItems lists the state other than files into a record, and returns what
// it could not see, and what it looked at.
func RecordItems(ctx context.Context, s enrolment.Setup, record *state.Manifest, now *scope.Scope) (gaps []audit.Gap, looked aspect.Set, err error) {
	all := map[string][]surface.Item{}
	for _, on := range surfacesOf(s, &container.Scope{Scope: surfaceScope(s, record, now)}) {
		listing, err := on.List(ctx)
		if err != nil {
			// An empty record would make all that is there residue later.
			return nil, nil, fault.New("start what does not answer, or take it out of the policy; then run this command again", "cannot record the %s surface: %w", on.Name(), err)
		}
		all[on.Name()] = slices.DeleteFunc(listing.Items, func(item surface.Item) bool { return item.Spared != "" })
		looked = looked.With(listing.Looked...)
		for _, note := range listing.Gaps {
			gaps = append(gaps, audit.Gap{Name: note.Name, Why: note.Why})
		}
	}
	if !s.FilesOnly {
		record.FilledPipes = recordPipes(surfaceScope(s, record, now))
		looked = looked.With(aspect.Pipes)
	}
	record.Surfaces, err = json.Marshal(all)
	return gaps, looked, err
}

// recordedItems returns the baseline's state other than files, with what belongs
// to a boot taken from this boot's record.
func recordedItems(e *enrolment.Enrolment) (map[string][]surface.Item, error) {
	malformed := fault.New("rebuild the machine and enrol it again", "the baseline in %s is malformed", e.StateDir())
	var all, booted map[string][]surface.Item
	if json.Unmarshal(e.Baseline.Surfaces, &all) != nil || all == nil {
		return nil, malformed
	}
	now := e.ThisBoot()
	if now == nil || now == e.Baseline {
		return all, nil
	}
	if json.Unmarshal(now.Surfaces, &booted) != nil {
		return nil, malformed
	}
	for on, traits := range traits {
		switch name := string(on); {
		case traits.CallersOwn: // either caller may call again
			all[name] = append(booted[name], all[name]...)
		case traits.PerBoot:
			all[name] = booted[name]
		}
	}
	return all, nil
}
