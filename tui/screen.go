package tui

import (
	"fmt"
	"slices"
	"strings"

	"charm.land/bubbles/v2/key"
	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/x/ansi"
)

// The smallest screen that is drawn, and the width from which the detail goes
// beside the list.
const (
	leastWidth  = 50
	leastHeight = 12
	wideFrom    = 130
)

func (m *model) View() tea.View {
	screen := tea.View{AltScreen: true}
	if m.size.width < leastWidth || m.size.height < leastHeight {
		screen.SetContent(ansi.Wrap(fmt.Sprintf("scrub needs a terminal of at least %dx%d.", leastWidth, leastHeight), max(m.size.width, 1), ""))
		return screen
	}
	screen.SetContent(strings.Join(slices.Concat([]string{m.header()}, m.panels(), []string{m.footer()}), "\n"))
	if m.prompt != nil {
		screen.Cursor = m.prompt.input.Cursor()
		if screen.Cursor != nil {
			screen.Cursor.X, screen.Cursor.Y, screen.Cursor.Color = screen.Cursor.X+1, m.size.height-1, nil
		}
	}
	return screen
}

func (m *model) body() size { return size{m.size.width, m.size.height - 2} }

// layout divides the body between the tab's list and its detail.
func (m *model) layout() (list, detail size) {
	list, detail = m.body(), m.body()
	switch {
	case m.tab().detail() == nil:
	case list.width >= wideFrom:
		list.width = list.width * 11 / 20
		detail.width -= list.width
	default:
		detail.height = detail.height * 5 / 11
		list.height -= detail.height
	}
	return list, detail
}

func (m *model) panels() []string {
	if p := m.front(); p != nil {
		return p.render(m.theme, m.body())
	}
	listSize, detailSize := m.layout()
	lines, detail := m.tab().panel(listSize), m.tab().detail()
	switch {
	case detail == nil:
	case listSize.width == m.size.width:
		lines = append(lines, detail.render(m.theme, detailSize)...)
	default:
		for i, line := range detail.render(m.theme, detailSize) {
			lines[i] += line
		}
	}
	return lines
}

func (m *model) header() string {
	var tabs strings.Builder
	for i, t := range m.tabs {
		switch label := fmt.Sprint(i+1, " ", t.name()); {
		case i == m.current:
			tabs.WriteString(m.theme.accent.Bold(true).Render("[" + label + "]"))
		case m.size.width < 80:
			tabs.WriteString(m.theme.faint.Render(fmt.Sprint(" ", i+1, " ")))
		default:
			tabs.WriteString(m.theme.faint.Render(" " + label + " "))
		}
	}
	state := m.state()
	if m.locked != "" && m.session != nil {
		state = m.theme.faint.Render("read-only ") + state
	}
	if room := m.size.width - ansi.StringWidth(tabs.String()+state) - 6; room >= min(len(m.source), 8) {
		state = m.theme.faint.Render(shorten(m.source, room)+" · ") + state
	}
	return spread(tabs.String(), state+" ", m.size.width)
}

func (m *model) state() string {
	switch {
	case m.applying:
		return m.theme.accent.Render("applying")
	case m.auditing:
		return m.theme.accent.Render("auditing")
	case m.report == nil:
		return m.theme.worst.Render("failed")
	}
	return m.theme.verdict(m.verdict).Render(string(m.verdict))
}

// progress says how far the machine has come, while it is working.
func (m *model) progress() string {
	if !m.auditing && !m.applying {
		return ""
	}
	frames := []rune("⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏")
	return m.theme.accent.Render(string(frames[m.frame%len(frames)]) + " " + m.session.progress())
}

func (m *model) footer() string {
	k := &m.keys
	switch {
	case m.prompt != nil:
		hints := m.hints(30, k.submit, k.back)
		if room := m.size.width - ansi.StringWidth(m.prompt.input.Prompt+hints) - 4; room > 24 {
			m.prompt.input.SetWidth(room)
		} else {
			m.prompt.input.SetWidth(room + ansi.StringWidth(hints))
			hints = ""
		}
		return spread(" "+m.prompt.input.View(), hints, m.size.width)
	case m.notice != "":
		return fit(" "+m.theme.warn.Render(m.notice), m.size.width)
	}
	hints, always := []key.Binding{k.back, k.down, k.up}, []key.Binding{k.help}
	switch {
	case m.help != nil:
		always = nil
	case m.review != nil:
		hints = slices.Insert(hints, 0, m.review.key)
	case m.zoomed && m.tab() == tab(m.residue):
		hints = append(hints, k.scrub, k.keep, k.accept)
	case !m.zoomed:
		hints, always = m.tab().hints(), append(always, k.quit)
	}
	right := m.hints(m.size.width, always...)
	return spread(m.hints(m.size.width-ansi.StringWidth(right)-1, hints...), right, m.size.width)
}

// hints lists as many of the keys as fit.
func (m *model) hints(width int, keys ...key.Binding) string {
	var line strings.Builder
	for _, b := range keys {
		if !b.Enabled() {
			continue
		}
		help := b.Help()
		width -= ansi.StringWidth(help.Key+help.Desc) + 3
		if width < 0 {
			break
		}
		line.WriteString(" " + m.theme.accent.Render(help.Key) + " " + m.theme.faint.Render(help.Desc) + " ")
	}
	return line.String()
}

// refreshKey is off for a saved report, which cannot change.
func (m *model) refreshKey() key.Binding {
	b := m.keys.refresh
	b.SetEnabled(m.session != nil)
	return b
}
