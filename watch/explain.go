package watch

import (
	"io"
	"slices"
	"strings"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/redact"
)

// Explain sets At and By of each file finding that the journal accounts for. It
// returns the creation of each file that was gone again by the journal's end,
// oldest first, and the gaps. A journal without an end is one more gap.
func Explain(journal io.Reader, findings []audit.Finding) (cameAndWent, gaps []Event, err error) {
	h := history{root: &node{}}
	var last Event
	ended, err := read(journal, func(e Event) {
		last = e
		if e.Op == Gap {
			gaps = append(gaps, e)
		}
		h.apply(&e)
	})
	if err != nil {
		return nil, nil, err
	}
	if !ended {
		gaps = append(gaps, Event{Time: last.Time, Op: Gap, Why: "the journal has no end: the watcher was killed, or still runs"})
	}
	// The journal has each name as it was masked.
	names := make([]*string, len(findings))
	for i, f := range findings {
		names[i] = new(f.Name)
	}
	redact.Names(names...)
	for i, f := range findings {
		f.Name = *names[i]
		if e := h.cause(f); e != nil {
			findings[i].At, findings[i].By = e.Time, e.By()
		}
	}
	h.cameAndWent = slices.DeleteFunc(h.cameAndWent, func(e Event) bool { return h.at(e.Path).arrived != nil }) // it was replaced
	slices.SortStableFunc(h.cameAndWent, func(a, b Event) int { return a.Time.Compare(b.Time) })
	return h.cameAndWent, gaps, nil
}

// history replays a journal on a tree, so that a renamed folder takes the story
// of its files along.
type history struct {
	root        *node
	cameAndWent []Event
}

type node struct {
	children map[string]*node
	born     *Event // its creation, if nothing had the name before
	arrived  *Event // what last gave it this name
	changed  *Event // what last gave it this name or altered it
	left     *Event // what took it away, if it is gone
	old      bool   // the name was in use before the journal began
}

func (h *history) at(path string) *node {
	n := h.root
	for name := range strings.SplitSeq(strings.TrimPrefix(path, "/"), "/") {
		if n.children[name] == nil {
			if n.children == nil {
				n.children = map[string]*node{}
			}
			n.children[name] = &node{}
		}
		n = n.children[name]
	}
	return n
}

func (h *history) apply(e *Event) {
	if !slices.Contains([]Op{Create, Write, Rename, Delete, Chmod}, e.Op) {
		return
	}
	n := h.at(e.Path)
	switch e.Op {
	case Create:
		if n.arrived != nil && e.Listed {
			return // a listing may repeat an event
		}
		n.arrived, n.changed, n.left = e, e, nil
		if !n.old {
			n.born = e
		}
	case Write, Chmod:
		n.old = n.old || n.arrived == nil && n.left == nil
		n.changed = e
	case Delete:
		h.bury(n)
		n.vacate(e)
	case Rename:
		source := h.at(e.From)
		moved := node{children: source.children, born: source.born, arrived: e, changed: e, old: n.old}
		source.vacate(e)
		h.bury(n)
		*n = moved
	}
}

func (n *node) vacate(by *Event) {
	*n = node{left: by, old: n.old || n.arrived == nil && n.left == nil}
}

// bury notes everything in a tree that was made while the journal ran.
func (h *history) bury(top *node) {
	for stack := []*node{top}; len(stack) > 0; {
		n := stack[len(stack)-1]
		stack = stack[:len(stack)-1]
		if n.born != nil {
			h.cameAndWent = append(h.cameAndWent, *n.born)
		}
		for _, child := range n.children {
			stack = append(stack, child)
		}
	}
}

// cause returns the event behind a finding: its own, or else the nearest one
// that brought or took a folder above it.
func (h *history) cause(f audit.Finding) (found *Event) {
	if f.Surface != audit.File {
		return nil
	}
	n := h.root
	for name := range strings.SplitSeq(strings.TrimPrefix(f.Name, "/"), "/") {
		n = n.children[name]
		if n == nil {
			return found
		}
		switch {
		case f.Change == audit.Deleted && n.left != nil:
			found = n.left
		case n.arrived != nil:
			found = n.arrived
		}
	}
	if f.Change == audit.Modified && n.changed != nil {
		return n.changed
	}
	return found
}
