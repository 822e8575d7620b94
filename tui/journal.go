package tui

import (
	"cmp"
	"slices"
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
	all      []watch.Event // of which the rows are those that pass the filter
	filter   string
}

func (t *journalTab) name() string { return "Journal" }

func (t *journalTab) hints() []key.Binding {
	k := &t.m.keys
	return []key.Binding{k.down, k.up, k.bottom, k.open, k.filter, k.nextTab}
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
	t.all, t.rows = append(t.all, events...), append(t.rows, t.passing(events)...)
	if over := len(t.all) - mostEvents; over > 0 {
		gone := len(t.passing(t.all[:over]))
		t.all, t.rows, t.dropped = t.all[over:], t.rows[gone:], true
		t.top -= gone
		t.scroll(-gone)
	}
	if follow {
		t.scroll(allRows)
	}
}

// passing returns the events whose operation, paths or program hold each word of the filter.
func (t *journalTab) passing(events []watch.Event) []watch.Event {
	words := strings.Fields(strings.ToLower(t.filter))
	return slices.DeleteFunc(slices.Clone(events), func(e watch.Event) bool {
		return slices.ContainsFunc(words, func(word string) bool {
			return !strings.Contains(strings.ToLower(strings.Join([]string{string(e.Op), e.Path, e.From, e.Program}, " ")), word)
		})
	})
}

func (t *journalTab) setFilter(text string) {
	t.filter = strings.TrimSpace(text)
	t.rows = t.passing(t.all)
	t.scroll(allRows)
}

func (t *journalTab) press(msg tea.KeyPressMsg) tea.Cmd {
	switch before := t.filter; {
	case key.Matches(msg, t.m.keys.filter):
		t.m.ask("Filter: ", "a path, an operation or a program", before, prompt{typed: t.setFilter, submit: func(string) bool { return true }, cancel: func() { t.setFilter(before) }})
	case key.Matches(msg, t.m.keys.back):
		t.setFilter("")
	}
	return nil
}

func (t *journalTab) panel(outer size) []string {
	th := t.m.theme
	title, empty := th.strong.Render("Journal"), "The journal stays on the machine that made the report."
	if t.watching {
		title += th.faint.Render(" · live, by " + t.backend)
		empty = "Nothing has happened under the roots since this tab was opened. Each create, write, rename, delete and mode change will appear here."
	}
	if t.filter != "" {
		title, empty = title+th.accent.Render(" · /"+safe(t.filter)), "No action matches the filter. Press esc to clear it."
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
		case watch.Gap, watch.Trip, watch.Refuse:
			style = th.worst
		}
		by := shorten(safe(e.Program[strings.LastIndexByte(e.Program, '/')+1:]), 16)
		left := th.faint.Render(e.Time.Local().Format("15:04:05")) + " " + style.Render(fit(safe(e.Op), 7))
		return spread(left+shorten(safe(subjectOf(e)), width-17-len(by)), th.faint.Render(by), width)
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

func subjectOf(e *watch.Event) string {
	if e.Op == watch.Gap {
		return cmp.Or(e.Why, e.Path)
	}
	return e.Path
}
