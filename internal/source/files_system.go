package source

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/enrolment"
	"github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/internal/verdict"
	"github.com/scrub/scrub/rules"
)

const systemName = "the system's files"

var leftInSystem = plainRule(audit.SystemRule, rules.Persistence, rules.High, "It changed outside the roots during a task that could be root, and every later task meets it.")

// systemFiles is the source for what tasks that can be root have changed outside the roots. It can undo nothing.
type systemFiles struct {
	*Set
	gathered bool // by a wipe, so no task has run since
}

func (s *systemFiles) Look(ctx context.Context, how How) (*Observation, error) {
	left := s.left()
	if !s.Between() && !s.gathered {
		if err := left.Gather(ctx, how.Wiping, how.Full); err != nil {
			return nil, err
		}
		s.gathered = how.Wiping
	}
	changes, err := left.Changes(ctx)
	if err != nil {
		return nil, err
	}
	seen := &Observation{Residue: systemResidue{s.Set, changes}}
	for i := range changes {
		f := verdict.Explain(changeFinding(&changes[i]), leftInSystem)
		seen.Findings = append(seen.Findings, f)
		if how.Found != nil {
			how.Found(f)
		}
	}
	var gaps []audit.Gap
	for _, place := range left.Blind {
		gaps = append(gaps, s.Gap(place.Path, "it could not be read: "+place.Err.Error()))
	}
	if why := left.Lost(); why != "" {
		gaps = append(gaps, s.Gap(systemName, why+"; check the machine, then run `scrub baseline update --all --user "+s.e.User.Name+"`"))
	}
	places := append(enrolment.DaemonFolders(), left.Services...)
	seen.Survivors = append(seen.Survivors, audit.Survivor{
		Name: "what a task writes as root among the system's logs, caches and daemons' data",
		Why:  "they change all day, so they are not compared: " + strings.Join(append(places, "the state of sudo and apt"), ", "),
	})
	seen.conclude("system", "", len(changes), gaps)
	return seen, nil
}

type systemResidue struct {
	*Set
	changes []tree.Change
}

var errNoCopy = errors.New("scrub has no copy")

func (r systemResidue) Undo(_ context.Context, chosen []int) (Undone, error) {
	failed := map[int]error{}
	for _, i := range chosen {
		failed[i] = errNoCopy
	}
	return Undone{Failed: failed}, nil
}

func (r systemResidue) Accept(i int, into *Amendment) error {
	into.inSystem = append(into.inSystem, &r.changes[i])
	return nil
}

// Remember stores what a scrub has had to leave in the system, which would otherwise pass for the
// admin's once the task is closed.
func (s *Set) Remember(ctx context.Context, r *audit.Report) error {
	if s.e.Policy.WholeSystem {
		s.left().Replace(remaining(r))
	}
	return s.left().Close(ctx, s.tasks.Began == 0)
}

// remaining returns the paths at which residue is, or may be.
func remaining(r *audit.Report) (paths []string) {
	for _, f := range r.Findings {
		if f.Remains() && f.Fingerprint == "" && (f.Surface == audit.File || f.Surface == audit.Mount) {
			paths = append(paths, f.Name)
		}
	}
	for _, gap := range r.Gaps {
		if !gap.Acknowledged {
			paths = append(paths, gap.Name)
		}
	}
	return slices.DeleteFunc(paths, func(name string) bool { return !filepath.IsAbs(name) })
}
