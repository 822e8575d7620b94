package tui

import (
	"maps"
	"slices"

	tea "charm.land/bubbletea/v2"

	"github.com/scrub/scrub/scrub"
)

// offerPutBack says what putting an entry back would do, and waits for a yes.
func (m *model) offerPutBack(e *scrub.HeldEntry) {
	if m.applying {
		m.notice = "Wait for the work in hand to end."
		return
	}
	m.review = &review{
		key: relabel(m.keys.confirm, "put it back"),
		act: func() tea.Cmd { return m.putBack(e.Run, []string{e.Path}, false) },
		page: page{title: "Put back · nothing has happened yet", write: func(s *sheet) {
			s.say(s.strong, safe(e.Path))
			s.paragraph()
			s.say(s.plain, puttingBack(e))
			s.say(s.plain, "If the baseline's own version lies there, that gives way. If anything else does, you are asked.")
			if e.Whose != "another" {
				s.paragraph()
				s.say(s.warn, "It may be a task's work, which is not to be trusted.")
			}
			s.paragraph()
			s.field("instead", "scrub undo "+safe(e.Run)+" PATH --to DIR copies it, and leaves the machine alone.")
		}},
	}
}

func puttingBack(e *scrub.HeldEntry) string {
	switch {
	case e.Kind == heldAbsence:
		return "It is deleted again, as it was before run " + safe(e.Run) + "."
	case e.Folder:
		return "It comes back with all that run " + safe(e.Run) + " holds in it, and with their owners, modes, times and attributes."
	}
	return "It comes back from run " + safe(e.Run) + ", with its owner, mode, times and attributes."
}

// putBack shows how it went, and then audits, since what comes back is residue.
func (m *model) putBack(run string, paths []string, replace bool) tea.Cmd {
	m.review, m.zoomed, m.applying = nil, false, true
	m.session.begin("putting back")
	return func() tea.Msg {
		result, err := m.session.putBack(run, paths, replace)
		return update(func() tea.Cmd {
			m.applying = false
			m.notice, m.prompt, m.residue.held = "", nil, nil // a key typed ahead has not seen the outcome
			m.review = m.outcome(result, err)
			return m.auditAgain()
		})
	}
}

// outcome offers to replace what was in the way. That takes another key than the first yes, so
// a key that is held down cannot give it.
func (m *model) outcome(r *scrub.UndoResult, err error) *review {
	shown := &review{page: page{title: "Put back", write: func(s *sheet) {
		if err != nil {
			s.failure(err)
		}
		if r != nil {
			s.undone(r)
		}
	}}}
	if r != nil && len(r.InTheWay) > 0 {
		shown.key = m.keys.replace
		shown.act = func() tea.Cmd { return m.putBack(r.Run, r.InTheWay, true) }
	}
	return shown
}

func (s *sheet) undone(r *scrub.UndoResult) {
	paths := func(all []string) {
		s.each(len(all), func(i int) string { return "  " + shorten(safe(all[i]), s.width-2) })
	}
	if len(r.InTheWay) > 0 {
		s.heading("Something newer is in the way, and was left alone")
		s.say(s.warn, "Press Y to set that aside, and put the held one there.")
		paths(r.InTheWay)
	}
	if len(r.Failed) > 0 {
		s.heading("Could not be brought back")
	}
	for _, path := range slices.Sorted(maps.Keys(r.Failed)) {
		s.hang("  ", s.warn, safe(path))
		s.hang("    ", s.plain, safe(r.Failed[path].Error()))
	}
	if len(r.Done) == 0 {
		s.paragraph()
		s.say(s.plain, "Nothing was brought back.")
		return
	}
	s.heading("Brought back from run " + safe(r.Run))
	s.say(s.plain, "The next scrub sets this aside again. To make it last, mark it to accept (a) or keep (p) in the Residue tab, or run scrub baseline accept PATH.")
	if r.Tasks {
		s.say(s.warn, "It may be a task's work, so look before you do.")
	}
	if r.Aside != "" {
		s.say(s.plain, "What lay in the way is held by run "+safe(r.Aside)+".")
	}
	paths(r.Done)
}
