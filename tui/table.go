package tui

import (
	"charm.land/bubbles/v2/key"
	tea "charm.land/bubbletea/v2"
)

// table is what the tabs that are a flat list of rows with a detail have in common.
type table[Row any] struct {
	list
	rows    []Row
	loaded  bool
	loading bool
	err     error

	page  page
	paged *Row // the row that page is about
}

func (t *table[Row]) scroll(rows int)               { t.move(rows, len(t.rows)) }
func (t *table[Row]) press(tea.KeyPressMsg) tea.Cmd { return nil }

// load fills the table in the background, unless that is under way.
func (t *table[Row]) load(read func() ([]Row, error)) tea.Cmd {
	if t.loading {
		return nil
	}
	t.loading = true
	return func() tea.Msg {
		rows, err := read()
		return update(func() tea.Cmd {
			t.rows, t.err, t.loaded, t.loading = rows, err, true, false
			t.scroll(0)
			return nil
		})
	}
}

// about returns the page about the cursor's row, or nil if there are no rows.
func (t *table[Row]) about(describe func(*Row) page) *page {
	if len(t.rows) == 0 {
		return nil
	}
	if row := &t.rows[t.cursor]; row != t.paged {
		t.page, t.paged = describe(row), row
	}
	return &t.page
}

// draw frames the rows, or else says why there are none.
func (t *table[Row]) draw(th *theme, outer size, title, empty string, row func(*Row, int) string) []string {
	if len(t.rows) == 0 {
		return th.panel(outer, title, "", th.prose(outer.inside(), func(s *sheet) {
			switch {
			case t.err != nil:
				s.failure(t.err)
			case t.loading:
				s.say(s.faint, "Looking…")
			default:
				s.say(s.faint, empty)
			}
		}))
	}
	lines, note := t.render(th, outer.inside(), len(t.rows), func(i, width int) string { return row(&t.rows[i], width) })
	if t.err != nil {
		note = th.bad.Render(safe(t.err.Error()))
	}
	return th.panel(outer, title, note, lines)
}

func (m *model) tableHints() []key.Binding {
	return []key.Binding{m.keys.down, m.keys.up, m.keys.open, m.refreshKey(), m.keys.nextTab}
}
