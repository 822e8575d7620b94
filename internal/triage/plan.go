package triage

import (
	"path"
	"slices"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/rules"
)

// Step is one finding in a plan.
type Step struct {
	Finding *audit.Finding
	Keep    rules.Keep // the entry to add, if it is to be kept
	Note    string     // why it is not done, if so
}

// Plan is what the marks come to. The review shows it, and exactly it is applied.
type Plan struct {
	Steps     [Actions][]Step // under Undecided, those left alone
	Follow    [Actions][]Step // inside something that is marked, and going with it
	Refused   []Step          // marked, but not to be done
	Observing bool            // the policy forbids scrubbing
}

// Empty reports whether the plan does nothing.
func (p *Plan) Empty() bool {
	return len(p.Steps[Scrub])+len(p.Steps[Keep])+len(p.Steps[Accept]) == 0
}

// Left counts the findings that the plan leaves as they are.
func (p *Plan) Left() int { return len(p.Steps[Undecided]) + len(p.Refused) }

// Proves reports whether the plan may end in a Verify, which wipes all residue.
func (p *Plan) Proves() bool { return p.Left() == 0 && !p.Observing }

// Secrets counts those that meet with an action.
func (p *Plan) Secrets(a Action) int {
	n := 0
	for _, st := range slices.Concat(p.Steps[a], p.Follow[a]) {
		if st.Finding.Fingerprint != "" {
			n++
		}
	}
	return n
}

// planner settles marks that bear on each other. Where they conflict it spares:
// what is to be kept or accepted is never scrubbed along with something else.
type planner struct {
	Plan
	keepFor func(audit.Finding, string) (rules.Keep, error)

	spared   map[string]Decision // the files to keep or accept, by path
	above    map[string]Decision // the same, by each folder above them
	scrubbed map[string]string   // for a tree, a part of it that is marked scrub
	settled  map[string]Action   // the files that the plan acts on
	holders  map[string]string   // for a file, the tree that it is part of
}

// NewPlan works out what decisions come to. keepFor is the Machine's KeepFor.
func NewPlan(decisions []Decision, observing bool, keepFor func(audit.Finding, string) (rules.Keep, error)) *Plan {
	p := &planner{
		Plan: Plan{Observing: observing}, keepFor: keepFor,
		spared: map[string]Decision{}, above: map[string]Decision{},
		scrubbed: map[string]string{}, settled: map[string]Action{}, holders: map[string]string{},
	}
	for _, d := range decisions {
		if d.Finding.Surface == audit.File && d.Finding.Fingerprint == "" {
			p.index(d)
		}
	}
	var dependent []Decision
	for _, d := range decisions {
		if d.Action == Undecided || d.Finding.Fingerprint != "" {
			dependent = append(dependent, d)
		} else {
			p.settle(d)
		}
	}
	for _, d := range dependent {
		p.settleDependent(d)
	}
	return &p.Plan
}

func (p *planner) index(d Decision) {
	f := d.Finding
	if f.Within != "" {
		p.holders[f.Name] = f.Within
	}
	switch d.Action {
	case Scrub:
		p.scrubbed[f.Within] = f.Name
	case Keep, Accept:
		p.spared[f.Name] = d
		for folder := path.Dir(f.Name); p.above[folder].Finding == nil; folder = path.Dir(folder) {
			p.above[folder] = d
		}
	}
}

func (p *planner) settle(d Decision) {
	st := Step{Finding: d.Finding, Note: p.objection(d)}
	if d.Action == Keep {
		var err error
		st.Keep, err = p.keepFor(*d.Finding, d.Why)
		if err != nil {
			st.Note = err.Error()
		}
	}
	if st.Note != "" {
		p.Refused = append(p.Refused, st)
		return
	}
	p.Steps[d.Action] = append(p.Steps[d.Action], st)
	if d.Finding.Surface == audit.File {
		p.settled[d.Finding.Name] = d.Action
	}
}

// objection says why a decision cannot be carried out, or is empty.
func (p *planner) objection(d Decision) string {
	f := d.Finding
	held := p.above[f.Name]
	switch {
	case d.Action == Scrub && p.Observing:
		return "the policy only observes"
	case d.Action == Scrub && f.Surface == audit.Variable:
		return `only your shell can change its variables; run eval "$(scrub env)" in it`
	case f.Surface != audit.File:
	case d.Action == Scrub && held.Finding != nil && (f.Change == audit.Added || held.Finding.Within == f.Name):
		return "it holds " + held.Finding.Name + ", which is marked " + ActionNames[held.Action]
	case d.Action == Accept && p.scrubbed[f.Name] != "":
		return "accept it once " + p.scrubbed[f.Name] + " is scrubbed"
	}
	return ""
}

// settleDependent places an unmarked finding or a secret. Either shares the
// fate of what holds it.
func (p *planner) settleDependent(d Decision) {
	f, st := d.Finding, Step{Finding: d.Finding}
	fate := p.settled[f.Within]
	if fate == Undecided {
		fate = p.settled[p.holders[f.Within]]
	}
	switch other, spared := p.spared[f.Name]; {
	case d.Action == Undecided && fate == Undecided:
		p.Steps[Undecided] = append(p.Steps[Undecided], st)
		return
	case d.Action == Undecided || d.Action == fate || fate == Scrub:
		p.Follow[fate] = append(p.Follow[fate], st)
		return
	case spared:
		st.Note = "the same file is marked " + ActionNames[other.Action]
	case f.Within != "":
		st.Note = "a secret goes with what holds it; mark " + f.Within + " the same way"
	default:
		st.Note = "it is in a kept path; take it out by hand, or add its fingerprint to [[scan.accept]]"
	}
	p.Refused = append(p.Refused, st)
}
