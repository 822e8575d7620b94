package tui

import (
	"bytes"
	"slices"

	"github.com/scrub/scrub/audit"
)

// action is what the user decided about a finding. It is a byte so that a
// group's marks can be counted with bytes.Count.
type action = byte

const (
	undecided action = iota
	toScrub
	toKeep
	toAccept
	actions
)

var actionNames = [actions]string{"", "scrub", "keep", "accept"}

// tally counts findings by action.
type tally [actions]int

func tallyOf(marks []action) tally {
	t := tally{undecided: len(marks)}
	for a := toScrub; a < actions; a++ {
		t[a] = bytes.Count(marks, []byte{a})
		t[undecided] -= t[a]
	}
	return t
}

func (t tally) decided() int { return t[toScrub] + t[toKeep] + t[toAccept] }

// marks holds the decisions about one outline's findings. Those shown come
// first, in the order shown, so that marking a group fills one range.
type marks struct {
	actions []action
	ids     []int32          // the finding at each place
	whys    map[int32]string // by finding, for those to keep
}

// decision is a mark apart from any outline.
type decision struct {
	finding *audit.Finding
	action  action
	why     string
}

func (m *marks) set(n *node, a action) {
	part := m.actions[n.from:n.to]
	if len(part) > 0 {
		part[0] = a
	}
	for filled := 1; filled < len(part); filled *= 2 {
		copy(part[filled:], part[:filled])
	}
}

// setRest marks those of n's findings that have no mark yet.
func (m *marks) setRest(n *node, a action) {
	const block = 512
	for from := n.from; from < n.to; from += block {
		part := m.actions[from:min(from+block, n.to)]
		switch bytes.Count(part, []byte{undecided}) {
		case 0:
		case len(part):
			m.set(&node{from: from, to: from + len(part)}, a)
		default:
			copy(part, bytes.ReplaceAll(part, []byte{undecided}, []byte{a}))
		}
	}
}

func (m *marks) keep(n *node, why string) {
	m.set(n, toKeep)
	for _, id := range m.ids[n.from:n.to] {
		m.whys[id] = why
	}
}

func (m *marks) under(n *node) tally { return tallyOf(m.actions[n.from:n.to]) }

// decisions returns every finding with its mark, in the order shown.
func (m *marks) decisions(findings []audit.Finding) []decision {
	list := make([]decision, len(m.ids))
	for at, id := range m.ids {
		list[at] = decision{finding: &findings[id], action: m.actions[at]}
		if m.actions[at] == toKeep {
			list[at].why = m.whys[id]
		}
	}
	return list
}

// findingKey names a finding from one audit to the next.
type findingKey struct {
	surface           audit.Surface
	change            audit.Change
	name, fingerprint string
	identity          string
	line              int
}

func keyOf(f *audit.Finding) findingKey {
	return findingKey{f.Surface, f.Change, f.Name, f.Fingerprint, f.Identity, f.Line}
}

// carry returns the marks for another outline. A mark follows only the very
// thing that was marked: it is lost if that has gone or changed.
func (m *marks) carry(from []audit.Finding, to *outline) (next marks, lost int) {
	next = marks{actions: make([]action, len(to.findings)), ids: slices.Clone(to.ids), whys: map[int32]string{}}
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
			if next.actions[at] = m.actions[old]; next.actions[at] == toKeep {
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
	var moved map[findingKey]int // not needed after a filter or a sort, which move nothing
	return func(id int32) int {
		key := keyOf(&to[id])
		if int(id) < len(from) && keyOf(&from[id]) == key {
			return places[id]
		}
		if moved == nil {
			moved = map[findingKey]int{}
			for at, old := range m.ids {
				if m.actions[at] != undecided {
					moved[keyOf(&from[old])] = at
				}
			}
		}
		if at, found := moved[key]; found {
			return at
		}
		return -1
	}
}
