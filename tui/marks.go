package tui

import (
	"bytes"
	"slices"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/triage"
)

// tally counts findings by action.
type tally [triage.Actions]int

func tallyOf(marks []triage.Action) tally {
	t := tally{triage.Undecided: len(marks)}
	for a := triage.Scrub; a < triage.Actions; a++ {
		t[a] = bytes.Count(marks, []byte{a})
		t[triage.Undecided] -= t[a]
	}
	return t
}

func (t tally) decided() int { return t[triage.Scrub] + t[triage.Keep] + t[triage.Accept] }

// marks holds the decisions about one outline's findings. Those shown come
// first, in the order shown, so that marking a group fills one range.
type marks struct {
	actions []triage.Action
	ids     []int32          // the finding at each place
	whys    map[int32]string // by finding, for those to keep
}

func (m *marks) set(n *node, a triage.Action) {
	part := m.actions[n.from:n.to]
	if len(part) > 0 {
		part[0] = a
	}
	for filled := 1; filled < len(part); filled *= 2 {
		copy(part[filled:], part[:filled])
	}
}

// setRest marks those of n's findings that have no mark yet.
func (m *marks) setRest(n *node, a triage.Action) {
	const block = 512
	for from := n.from; from < n.to; from += block {
		part := m.actions[from:min(from+block, n.to)]
		switch bytes.Count(part, []byte{triage.Undecided}) {
		case 0:
		case len(part):
			m.set(&node{from: from, to: from + len(part)}, a)
		default:
			copy(part, bytes.ReplaceAll(part, []byte{triage.Undecided}, []byte{a}))
		}
	}
}

func (m *marks) keep(n *node, why string) {
	m.set(n, triage.Keep)
	for _, id := range m.ids[n.from:n.to] {
		m.whys[id] = why
	}
}

func (m *marks) under(n *node) tally { return tallyOf(m.actions[n.from:n.to]) }

// decisions returns every finding with its mark, in the order shown.
func (m *marks) decisions(findings []audit.Finding) []triage.Decision {
	list := make([]triage.Decision, len(m.ids))
	for at, id := range m.ids {
		list[at] = triage.Decision{Finding: &findings[id], Action: m.actions[at]}
		if m.actions[at] == triage.Keep {
			list[at].Why = m.whys[id]
		}
	}
	return list
}

// carry returns the marks for another outline. A mark follows only the very
// thing that was marked: it is lost if that has gone or changed.
func (m *marks) carry(from []audit.Finding, to *outline) (next marks, lost int) {
	next = marks{actions: make([]triage.Action, len(to.findings)), ids: slices.Clone(to.ids), whys: map[int32]string{}}
	for id := range to.leaves {
		if to.leaves[id].parent == nil {
			next.ids = append(next.ids, int32(id))
		}
	}
	if tallyOf(m.actions).decided() == 0 {
		return next, 0
	}
	was := m.lookup(from, to.findings)
	for at, id := range next.ids {
		if old := was(id); old >= 0 {
			next.actions[at] = m.actions[old]
			if next.actions[at] == triage.Keep {
				next.whys[id] = m.whys[m.ids[old]]
			}
		}
	}
	return next, tallyOf(m.actions).decided() - tallyOf(next.actions).decided()
}

// lookup returns a function from an index of to, to that finding's place in m or -1.
func (m *marks) lookup(from, to []audit.Finding) func(id int32) int {
	places := make([]int, len(from))
	for at, id := range m.ids {
		places[id] = at
	}
	var moved map[triage.Key]int // not needed after a filter or a sort, which move nothing
	return func(id int32) int {
		key := triage.KeyOf(&to[id])
		if int(id) < len(from) && triage.KeyOf(&from[id]) == key {
			return places[id]
		}
		if moved == nil {
			moved = map[triage.Key]int{}
			for at, old := range m.ids {
				if m.actions[at] != triage.Undecided {
					moved[triage.KeyOf(&from[old])] = at
				}
			}
		}
		if at, found := moved[key]; found {
			return at
		}
		return -1
	}
}
