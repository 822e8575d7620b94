package tui

import (
	"cmp"
	"strings"

	"charm.land/bubbles/v2/key"
	tea "charm.land/bubbletea/v2"

	"github.com/scrub/scrub/watch"
)

// mostEvents is how many of the latest actions the journal tab holds.
const mostEvents = 10_000

// journalTab shows what is done to the files under the roots. It starts to watch
// when it is first opened, since that can take a watch on every folder.
type journalTab struct {
	m *model
	table[watch.Event]
	live     mailbox[watch.Event]
	watching bool
	backend  string
	dropped  bool
}

func (t *journalTab) name() string { return "Journal" }

func (t *journalTab) hints() []key.Binding {
	k := &t.m.keys
	return []key.Binding{k.down, k.up, k.bottom, k.open, k.nextTab}
}

func (t *journalTab) enter(bool) tea.Cmd {
	if t.m.session == nil || t.watching || t.loading {
		return nil
	}
	t.loading, t.err, t.live.most = true, nil, mostEvents
	return func() tea.Msg {
		earlier := mailbox[watch.Event]{most: mostEvents}
		backend, err := t.m.session.watch(earlier.put, t.live.put)
		return update(func() tea.Cmd {
			t.loading, t.watching, t.backend, t.err = false, err == nil, backend, err
			t.add(earlier.drain())
			return nil
		})
	}
}

func (t *journalTab) collect() {
	if t.watching {
		t.add(t.live.drain())
	}
}

// add appends events. A cursor on the last row follows them.
func (t *journalTab) add(events []watch.Event) {
	follow := t.cursor >= len(t.rows)-1
	t.rows = append(t.rows, events...)
	if over := len(t.rows) - mostEvents; over > 0 {
		t.rows, t.dropped = t.rows[over:], true
		t.top -= over
		t.scroll(-over)
	}
	if follow {
		t.scroll(allRows)
	}
}

func (t *journalTab) panel(outer size) []string {
	th := t.m.theme
	title, empty := th.strong.Render("Journal"), "The journal stays on the machine that made the report."
	if t.watching {
		title += th.faint.Render(" · live, by " + t.backend)
		empty = "Nothing has happened under the roots since this tab was opened. Each create, write, rename, delete and mode change will appear here."
	}
	if t.dropped {
		title += th.faint.Render(" · the latest " + number(mostEvents))
	}
	return t.draw(th, outer, title, empty, func(e *watch.Event, width int) string {
		style := th.accent
		switch e.Op {
		case watch.Create:
			style = th.good
		case watch.Delete:
			style = th.bad
		case watch.Gap:
			style = th.worst
		}
		by := shorten(safe(e.Program[strings.LastIndexByte(e.Program, '/')+1:]), 16)
		left := th.faint.Render(e.Time.Local().Format("15:04:05")) + " " + style.Render(fit(safe(e.Op), 7))
		return spread(left+shorten(safe(cmp.Or(e.Why, e.Path)), width-17-len(by)), th.faint.Render(by), width)
	})
}

func (t *journalTab) detail() *page {
	return t.about(func(e *watch.Event) page {
		return page{title: safe(e.Op), write: func(s *sheet) {
			s.field("path", safe(e.Path))
			s.field("from", safe(e.From))
			s.field("why", safe(e.Why))
			s.field("at", when(e.Time))
			s.field("by", safe(e.By()))
			if e.Op == watch.Gap {
				s.say(s.warn, "Actions may be missing here. The audit does not depend on the journal.")
			}
		}}
	})
}
