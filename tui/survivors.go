package tui

import (
	"charm.land/bubbles/v2/key"
	tea "charm.land/bubbletea/v2"
	"charm.land/lipgloss/v2"

	"github.com/scrub/scrub/audit"
)

// survivor is a survivor or a gap.
type survivor struct{ sort, name, why string }

// The sorts of survivor.
const (
	openGap  = "gap"
	knownGap = "known gap"
	stays    = "stays"
)

// survivorsTab lists what outlives a scrub, and what scrub cannot see.
type survivorsTab struct {
	m *model
	table[survivor]
}

func (t *survivorsTab) name() string         { return "Survivors" }
func (t *survivorsTab) hints() []key.Binding { return t.m.tableHints() }
func (t *survivorsTab) forget()              { t.loaded = false }

func (t *survivorsTab) enter(again bool) tea.Cmd {
	if t.loaded && !again {
		return nil
	}
	session, saved := t.m.session, t.m.report
	return t.load(func() ([]survivor, error) {
		if session == nil {
			return survivorsOf(saved), nil
		}
		report, err := session.survivors()
		if err != nil {
			return nil, err
		}
		return survivorsOf(report), nil
	})
}

// survivorsOf puts first the gaps that keep the machine from being called clean.
func survivorsOf(r *audit.Report) []survivor {
	var rows, known []survivor
	for _, gap := range r.Gaps {
		if gap.Acknowledged {
			known = append(known, survivor{knownGap, gap.Name, gap.Why})
		} else {
			rows = append(rows, survivor{openGap, gap.Name, gap.Why})
		}
	}
	for _, s := range r.Survivors {
		rows = append(rows, survivor{stays, s.Name, s.Why})
	}
	return append(rows, known...)
}

func (s *survivor) meaning(t *theme) (lipgloss.Style, string) {
	switch s.sort {
	case openGap:
		return t.warn, "scrub cannot see this, so it cannot call the machine clean. Remove the cause, or acknowledge it with a [[keep]] gap in the policy."
	case knownGap:
		return t.faint, "scrub cannot see this. It is acknowledged, so it does not change the verdict."
	}
	return t.good, "This outlives a scrub, so the next task may see it."
}

func (t *survivorsTab) panel(outer size) []string {
	th := t.m.theme
	title := th.strong.Render("Survivors") + th.faint.Render(" · what outlives a scrub, and what scrub cannot see")
	return t.draw(th, outer, title, "No survivors or gaps are listed.", func(s *survivor, width int) string {
		style, _ := s.meaning(th)
		column := (width - 10) / 2
		return style.Render(fit(s.sort, 10)) + fit(shorten(safe(s.name), column-2), column) + th.faint.Render(safe(s.why))
	})
}

func (t *survivorsTab) detail() *page {
	return t.about(func(row *survivor) page {
		return page{title: row.sort, write: func(s *sheet) {
			s.say(s.strong, safe(row.name))
			s.say(s.plain, safe(row.why))
			s.paragraph()
			s.say(row.meaning(s.theme))
		}}
	})
}
