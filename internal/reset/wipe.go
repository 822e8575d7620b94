package reset

import (
	"cmp"
	"context"
	"slices"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/source"
)

// Undoing one thing can uncover another: a folder that could not be read, or a
// mount under a mount. This bounds how often.
const maxRounds = 32

// WipeOptions adjust a wipe.
type WipeOptions struct {
	Full bool // believe no stamp and no memo
	// Stopped, if set, runs once the task's processes have been ended, before anything else is undone.
	Stopped func()
	// Reconsider may change the baseline, or what is spared, given what was found among the
	// files. It reports whether it has.
	Reconsider func(found []audit.Finding) (changed bool)
	// BeforeFiles runs once nothing else can write to the files, with what was
	// found among them. If it fails, the wipe ends there. It returns whatever it has
	// itself undone, to make room.
	BeforeFiles func(found []audit.Finding) (undone []audit.Finding, err error)
	// SpareInStores, if set, names what stays in the caches and the state folder,
	// where the policy's keeps do not count.
	SpareInStores func(path string) bool
	// Only, if set, holds the folders to look in, and leaves the stores out.
	Only map[string]bool
}

// Wiped is a wipe's own log. Only a new look shows that the machine is clean.
type Wiped struct {
	Findings []audit.Finding
	Learned  bool // stamps are worth saving
}

func everything(int) bool { return true }

// Wipe undoes all that differs from the baseline.
func (e *Engine) Wipe(ctx context.Context, o WipeOptions) (Wiped, error) {
	stopped, err := e.stopRunning(ctx, o.Stopped)
	if err != nil {
		return Wiped{}, err
	}
	stillRuns := func(f audit.Finding) bool { return f.Surface == audit.Process && f.Remains() }
	how := source.How{Full: o.Full, Quiet: !slices.ContainsFunc(stopped, stillRuns), Wiping: true, Only: o.Only}
	survey, err := e.surveyor.lookAtFiles(ctx, how)
	if err == nil && o.Reconsider != nil && o.Reconsider(survey.Findings) {
		survey, err = e.surveyor.lookAtFiles(ctx, how)
	}
	if err != nil {
		return Wiped{}, err
	}
	var early []audit.Finding
	if o.BeforeFiles != nil {
		early, err = o.BeforeFiles(survey.Findings)
		if err != nil {
			return Wiped{}, err
		}
	}
	if len(early) > 0 {
		survey, err = e.surveyor.lookAtFiles(ctx, how)
		if err != nil {
			return Wiped{}, err
		}
	}
	// BeforeFiles writes records, so the stores are read only now.
	inStores := &Survey{Notes: source.Notes{LostFromGuard: survey.LostFromGuard}}
	if o.Only == nil {
		if err := inStores.add(ctx, how, stores, e.surveyor.Sources.Stores...); err != nil {
			return Wiped{}, err
		}
	}
	unspared := func(i int) bool { return o.SpareInStores == nil || !o.SpareInStores(inStores.Findings[i].Name) }
	if _, err := inStores.undo(ctx, unspared, nil); err != nil {
		return Wiped{}, err
	}
	how.Full = false
	wiped, err := e.wipeFiles(ctx, survey, how)
	before := slices.Concat(stopped, notAmong(early, wiped.Findings))
	wiped.Findings = append(slices.Insert(wiped.Findings, 0, before...), inStores.Findings...)
	if err == nil && !slices.ContainsFunc(wiped.Findings, source.Stuck) {
		wiped.Findings = append(wiped.Findings, e.surveyor.Sources.Revive(ctx)...)
	}
	return wiped, cmp.Or(err, ctx.Err())
}

// notAmong returns the early findings that were not found again.
func notAmong(early, later []audit.Finding) []audit.Finding {
	if len(early) == 0 {
		return nil
	}
	again := map[string]bool{}
	for _, f := range later {
		again[f.Name] = true
	}
	return slices.DeleteFunc(early, func(f audit.Finding) bool { return again[f.Name] })
}

// stopRunning undoes every source that can act by itself. Processes go first, and
// again if a service may have started more.
func (e *Engine) stopRunning(ctx context.Context, stopped func()) (findings []audit.Finding, err error) {
	sweep := func() {
		for _, s := range e.surveyor.Sources.Running {
			if sweeper, ok := s.(source.Sweeper); ok {
				findings = append(findings, sweeper.Sweep(ctx)...)
			}
		}
	}
	sweep()
	if stopped != nil {
		stopped()
	}
	swept := len(findings)
	for _, s := range e.surveyor.Sources.Running {
		if _, ok := s.(source.Sweeper); ok {
			continue
		}
		survey := &Survey{}
		if err := survey.add(ctx, source.How{Wiping: true}, running, s); err != nil {
			return nil, err
		}
		if _, err := survey.undo(ctx, everything, nil); err != nil {
			return nil, err
		}
		findings = append(findings, survey.Findings...)
	}
	if len(findings) > swept {
		sweep()
	}
	e.surveyor.Sources.AwaitLogout(ctx)
	return findings, ctx.Err()
}

// wipeFiles undoes a survey of the files, and looks again for as long as that
// brings more into sight.
func (e *Engine) wipeFiles(ctx context.Context, survey *Survey, how source.How) (wiped Wiped, err error) {
	for round := 1; ; round++ {
		left, err := survey.undo(ctx, everything, nil)
		if err != nil {
			return wiped, err
		}
		wiped.Findings = append(extend(wiped.Findings, survey.Findings), left...)
		wiped.Learned = wiped.Learned || survey.Learned
		progress := slices.ContainsFunc(survey.Findings, func(f audit.Finding) bool { return !f.Remains() })
		if len(survey.Gaps) == 0 || !progress || round == maxRounds {
			return wiped, nil
		}
		wiped.Findings = slices.DeleteFunc(wiped.Findings, audit.Finding.Remains) // the next look finds those again
		survey = &Survey{}
		if err := survey.add(ctx, how, files, e.surveyor.Sources.Files); err != nil {
			return wiped, err
		}
	}
}
