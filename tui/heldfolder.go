package tui

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"charm.land/bubbles/v2/key"
	tea "charm.land/bubbletea/v2"

	"github.com/scrub/scrub/internal/report"
	"github.com/scrub/scrub/scrub"
)

// heldFolder shows the paths that a run holds, or the entries of a folder among them, in
// place of the runs.
type heldFolder struct {
	m     *model
	run   string
	path  string // "" for the run itself
	outer *heldFolder
	table[*scrub.HeldEntry]
	all    []*scrub.HeldEntry
	filter string
	look   *heldLook // at the cursor's entry
}

// heldLook is one reading of an entry. Only the latest is kept, since a folder's lists all of it.
type heldLook struct {
	entry *scrub.HeldEntry
	stop  context.CancelFunc
	found *scrub.HeldInspection
	err   error
}

func (t *heldFolder) name() string { return t.m.held.name() }

func (t *heldFolder) hints() []key.Binding {
	k := &t.m.keys
	return []key.Binding{k.putBack, relabel(k.unfold, "open"), k.back, k.open, k.filter}
}

// enter reads a folder once, since what a run holds never changes.
func (t *heldFolder) enter(bool) tea.Cmd {
	if t.loaded || t.loading {
		return nil
	}
	t.loading = true
	session := t.m.session
	return func() tea.Msg {
		found, err := session.inspectHeld(session.ctx, t.run, t.path)
		return update(func() tea.Cmd {
			t.loading, t.err = false, err
			if err == nil {
				t.fill(found.Entries)
			}
			return nil
		})
	}
}

func (t *heldFolder) fill(entries []scrub.HeldEntry) {
	t.all, t.loaded = make([]*scrub.HeldEntry, len(entries)), true
	for i := range entries {
		t.all[i] = &entries[i]
	}
	t.setFilter(t.filter)
}

func (t *heldFolder) setFilter(text string) {
	t.filter = strings.TrimSpace(text)
	terms := strings.Fields(strings.ToLower(t.filter))
	t.rows = slices.DeleteFunc(slices.Clone(t.all), func(e *scrub.HeldEntry) bool { return !hasTerms(e.Path[len(t.path):], terms) })
	t.scroll(-allRows)
}

func (t *heldFolder) press(msg tea.KeyPressMsg) tea.Cmd {
	switch k, before := &t.m.keys, t.filter; {
	case key.Matches(msg, k.filter):
		t.m.ask("Filter: ", "words in a name; !word hides", before, prompt{typed: t.setFilter, submit: func(string) bool { return true }, cancel: func() { t.setFilter(before) }})
	case key.Matches(msg, k.back) && t.filter != "":
		t.setFilter("")
	case key.Matches(msg, k.back, k.fold):
		t.forget()
		t.m.held.open = t.outer
		return t.m.tab().enter(false)
	case len(t.rows) == 0:
	case key.Matches(msg, k.putBack):
		t.m.offerPutBack(t.rows[t.cursor])
	case key.Matches(msg, k.acting()...):
		t.m.notice = "Only residue takes marks. Press b to put this back first."
	case key.Matches(msg, k.unfold):
		return t.descend(t.rows[t.cursor])
	}
	return nil
}

func (t *heldFolder) descend(e *scrub.HeldEntry) tea.Cmd {
	if !e.Folder {
		t.m.zoomed = true
		return nil
	}
	inner := &heldFolder{m: t.m, run: t.run, path: e.Path, outer: t}
	if t.look != nil && t.look.entry == e && t.look.found != nil {
		inner.fill(t.look.found.Entries)
	}
	t.forget()
	t.m.held.open = inner
	return inner.enter(false)
}

// forget also stops a reading, which in a large archive may take long.
func (t *heldFolder) forget() {
	if t.look != nil {
		t.look.stop()
		t.look = nil
	}
}

// catchUp looks at the cursor's entry. It may be called on nil.
func (t *heldFolder) catchUp() tea.Cmd {
	if t == nil || len(t.rows) == 0 || t.look != nil && t.look.entry == t.rows[t.cursor] {
		return nil
	}
	t.forget()
	session, e := t.m.session, t.rows[t.cursor]
	if e.Kind == heldAbsence {
		return nil
	}
	ctx, stop := context.WithCancel(session.ctx)
	look := &heldLook{entry: e, stop: stop}
	t.look = look
	t.page.redo()
	return func() tea.Msg {
		found, err := session.inspectHeld(ctx, e.Run, e.Path)
		return update(func() tea.Cmd {
			look.found, look.err = found, err
			if err == nil {
				e.Folder = found.Folder // a run's list cannot tell a folder without files from a file
			}
			t.page.redo()
			return nil
		})
	}
}

func (t *heldFolder) panel(outer size) []string {
	th, empty := t.m.theme, "It is empty."
	title := th.strong.Render("Held by run " + safe(t.run))
	if t.path != "" {
		title += th.faint.Render(" · in ") + shorten(safe(t.path), max(outer.inside().width-len(t.filter)-30, 8))
	}
	if t.filter != "" {
		title, empty = title+th.accent.Render(" · /"+safe(t.filter)), "No name matches the filter. Press esc to clear it."
	}
	return t.draw(th, outer, title, empty, func(e **scrub.HeldEntry, width int) string { return th.heldRow(*e, t.path, width) })
}

func (t *heldFolder) detail() *page {
	return t.about(func(row **scrub.HeldEntry) page {
		e := *row
		return page{title: safe(e.Path), write: func(s *sheet) { t.write(s, e) }}
	})
}

func (t *heldFolder) write(s *sheet, e *scrub.HeldEntry) {
	if name := safe(e.Path); len(name) > s.width-2 {
		s.say(s.strong, name)
	}
	switch {
	case e.Kind == heldAbsence:
		s.say(s.plain, "It had been deleted, and the scrub restored it from the baseline.")
	case t.look == nil || t.look.entry != e || t.look.found == nil && t.look.err == nil:
		s.say(s.faint, "Looking…")
	case t.look.err != nil:
		s.say(s.warn, "Cannot show it: "+safe(t.look.err.Error()))
	default:
		s.heldInspection(e, t.look.found)
	}
}

func (s *sheet) heldInspection(e *scrub.HeldEntry, found *scrub.HeldInspection) {
	facts := fmt.Sprintf("owner %d:%d · mode %04o", found.UID, found.GID, found.Mode)
	if e.Bytes > 0 {
		facts = join(facts, report.Size(e.Bytes))
	}
	s.say(s.faint, join(facts, when(found.Modified)))
	if e.Kind == heldAttributes {
		s.say(s.plain, "The folder is the baseline's. Its owner, mode or attributes had been changed.")
	} else if len(found.Entries) == 0 {
		s.inspection(&found.Inspection)
	}
	s.each(len(found.Entries), func(i int) string { return s.heldRow(&found.Entries[i], e.Path, min(s.width, readingWidth)) })
}
