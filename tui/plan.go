package tui

import (
	"path"
	"slices"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/rules"
)

// step is one finding in a plan.
type step struct {
	finding *audit.Finding
	keep    rules.Keep // the entry to add, if it is to be kept
	note    string     // why it is not done, if so
}

// plan is what the marks come to. The review shows it, and exactly it is applied.
type plan struct {
	steps     [actions][]step // under undecided, those left alone
	follow    [actions][]step // inside something that is marked, and going with it
	refused   []step          // marked, but not to be done
	observing bool            // the policy forbids scrubbing
}

func (p *plan) empty() bool {
	return len(p.steps[toScrub])+len(p.steps[toKeep])+len(p.steps[toAccept]) == 0
}

// left counts the findings that the plan leaves as they are.
func (p *plan) left() int { return len(p.steps[undecided]) + len(p.refused) }

// proves reports whether the plan may end in a Verify, which wipes all residue.
func (p *plan) proves() bool { return p.left() == 0 && !p.observing }

// secrets counts those that meet with an action.
func (p *plan) secrets(a action) int {
	n := 0
	for _, st := range slices.Concat(p.steps[a], p.follow[a]) {
		if st.finding.Fingerprint != "" {
			n++
		}
	}
	return n
}

// planner settles marks that bear on each other. Where they conflict it spares:
// what is to be kept or accepted is never scrubbed along with something else.
type planner struct {
	plan
	keepFor func(audit.Finding, string) (rules.Keep, error)

	spared   map[string]decision // the files to keep or accept, by path
	above    map[string]decision // the same, by each folder above them
	scrubbed map[string]string   // for a tree, a part of it that is marked scrub
	settled  map[string]action   // the files that the plan acts on
	holders  map[string]string   // for a file, the tree that it is part of
}

func newPlan(decisions []decision, observing bool, keepFor func(audit.Finding, string) (rules.Keep, error)) *plan {
	p := &planner{
		plan: plan{observing: observing}, keepFor: keepFor,
		spared: map[string]decision{}, above: map[string]decision{},
		scrubbed: map[string]string{}, settled: map[string]action{}, holders: map[string]string{},
	}
	for _, d := range decisions {
		if d.finding.Surface == audit.File && d.finding.Fingerprint == "" {
			p.index(d)
		}
	}
	var dependent []decision
	for _, d := range decisions {
		if d.action == undecided || d.finding.Fingerprint != "" {
			dependent = append(dependent, d)
		} else {
			p.settle(d)
		}
	}
	for _, d := range dependent {
		p.settleDependent(d)
	}
	return &p.plan
}

func (p *planner) index(d decision) {
	f := d.finding
	if f.Within != "" {
		p.holders[f.Name] = f.Within
	}
	switch d.action {
	case toScrub:
		p.scrubbed[f.Within] = f.Name
	case toKeep, toAccept:
		p.spared[f.Name] = d
		for folder := path.Dir(f.Name); p.above[folder].finding == nil; folder = path.Dir(folder) {
			p.above[folder] = d
		}
	}
}

func (p *planner) settle(d decision) {
	st := step{finding: d.finding, note: p.objection(d)}
	if d.action == toKeep {
		var err error
		if st.keep, err = p.keepFor(*d.finding, d.why); err != nil {
			st.note = err.Error()
		}
	}
	if st.note != "" {
		p.refused = append(p.refused, st)
		return
	}
	p.steps[d.action] = append(p.steps[d.action], st)
	if d.finding.Surface == audit.File {
		p.settled[d.finding.Name] = d.action
	}
}

// objection says why a decision cannot be carried out, or is empty.
func (p *planner) objection(d decision) string {
	f := d.finding
	held := p.above[f.Name]
	switch {
	case d.action == toScrub && p.observing:
		return "the policy only observes"
	case d.action == toScrub && f.Surface == audit.Variable:
		return `only your shell can change its variables; run eval "$(scrub env)" in it`
	case f.Surface != audit.File:
	case d.action == toScrub && held.finding != nil && (f.Change == audit.Added || held.finding.Within == f.Name):
		return "it holds " + held.finding.Name + ", which is marked " + actionNames[held.action]
	case d.action == toAccept && p.scrubbed[f.Name] != "":
		return "accept it once " + p.scrubbed[f.Name] + " is scrubbed"
	}
	return ""
}

// settleDependent places an unmarked finding or a secret. Either shares the
// fate of what holds it.
func (p *planner) settleDependent(d decision) {
	f, st := d.finding, step{finding: d.finding}
	fate := p.settled[f.Within]
	if fate == undecided {
		fate = p.settled[p.holders[f.Within]]
	}
	switch other, spared := p.spared[f.Name]; {
	case d.action == undecided && fate == undecided:
		p.steps[undecided] = append(p.steps[undecided], st)
		return
	case d.action == undecided || d.action == fate || fate == toScrub:
		p.follow[fate] = append(p.follow[fate], st)
		return
	case spared:
		st.note = "the same file is marked " + actionNames[other.action]
	case f.Within != "":
		st.note = "a secret goes with what holds it; mark " + f.Within + " the same way"
	default:
		st.note = "it is in a kept path; take it out by hand, or add its fingerprint to [[scan.accept]]"
	}
	p.refused = append(p.refused, st)
}
