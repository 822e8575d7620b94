package tui

import (
	"fmt"
	"strings"

	"charm.land/lipgloss/v2"
	"github.com/charmbracelet/x/ansi"

	"github.com/scrub/scrub/internal/fault"
)

// sheet is text being laid out for one width. Lines are styled only when they
// come on screen, so a sheet can list every finding of a large audit.
type sheet struct {
	*theme
	width  int
	blocks []block
	length int
	parted bool // the next block starts a paragraph
}

type block struct {
	length int
	line   func(i int) string
}

// each adds n lines, which are cut rather than wrapped.
func (s *sheet) each(n int, line func(i int) string) {
	if n == 0 {
		return
	}
	if s.parted && s.length > 0 {
		s.blocks = append(s.blocks, block{1, func(int) string { return "" }})
		s.length++
	}
	s.blocks, s.parted = append(s.blocks, block{n, line}), false
	s.length += n
}

func (s *sheet) paragraph() { s.parted = true }

func (s *sheet) line(styled string) { s.each(1, func(int) string { return styled }) }

// say wraps unstyled text.
func (s *sheet) say(style lipgloss.Style, text string) { s.hang("", style, text) }

// hang wraps unstyled text beside a styled label. Without text it adds nothing.
func (s *sheet) hang(label string, style lipgloss.Style, text string) {
	if text == "" {
		return
	}
	indent := ansi.StringWidth(label)
	lines := strings.Split(ansi.Wrap(text, max(s.width-indent, 8), ""), "\n")
	s.each(len(lines), func(i int) string {
		if i > 0 {
			return spaces(indent) + style.Render(lines[i])
		}
		return label + style.Render(lines[i])
	})
}

// code breaks a line of a file at the edge, and keeps its spaces. Nothing is
// cut: the end of a long line is a good place to hide a command.
func (s *sheet) code(style lipgloss.Style, text string) {
	lines := []string{text}
	if len(text) > s.width {
		lines = strings.Split(ansi.Hardwrap(text, s.width, true), "\n")
	}
	s.each(len(lines), func(i int) string { return style.Render(lines[i]) })
}

func (s *sheet) field(name, text string) { s.hang(s.faint.Render(fit(name, 9)), s.plain, text) }

func (s *sheet) heading(text string) {
	s.paragraph()
	s.say(s.strong, text)
}

// failure shows an error's cause and its cure.
func (s *sheet) failure(err error) {
	s.say(s.bad, safe(err.Error()))
	s.hang(s.faint.Render("hint: "), s.plain, safe(fault.Cure(err)))
}

func (s *sheet) window(top, height int) []string {
	lines := make([]string, 0, height)
	for _, b := range s.blocks {
		for i := max(top, 0); i < b.length && len(lines) < height; i++ {
			lines = append(lines, b.line(i))
		}
		top -= b.length
	}
	return lines
}

// page is scrolling text. It is written again when its width or theme changes.
type page struct {
	title string
	write func(*sheet)
	top   int
	sheet *sheet
}

// redo drops the layout, since what the page shows has changed.
func (p *page) redo() { p.sheet = nil }

func (p *page) render(t *theme, outer size) []string {
	room := outer.inside()
	if p.sheet == nil || p.sheet.width != room.width || p.sheet.theme != t {
		p.sheet = &sheet{theme: t, width: room.width}
		p.write(p.sheet)
	}
	p.top = max(min(p.top, p.sheet.length-room.height), 0)
	note := ""
	if p.sheet.length > room.height {
		note = t.faint.Render(fmt.Sprintf("%d-%d of %s", p.top+1, p.top+room.height, count(p.sheet.length, "line")))
	}
	return t.panel(outer, t.strong.Render(shorten(p.title, room.width-2)), note, p.sheet.window(p.top, room.height))
}

// list is a cursor in a flat list.
type list struct{ cursor, top int }

func (l *list) move(rows, length int) { l.cursor = max(min(l.cursor+rows, length-1), 0) }

// render draws the rows on screen, and returns them with the cursor's position in words.
func (l *list) render(t *theme, room size, length int, row func(i, width int) string) (lines []string, note string) {
	if length == 0 {
		return nil, ""
	}
	l.move(0, length)
	l.top = max(min(l.top, l.cursor, length-room.height), l.cursor-room.height+1, 0)
	for i := l.top; i < min(l.top+room.height, length); i++ {
		lines = append(lines, t.row(row(i, room.width-2), room.width, i == l.cursor))
	}
	return lines, t.faint.Render(number(l.cursor+1) + " of " + number(length))
}

// prose lays out a few sentences, for a list that has no rows.
func (t *theme) prose(room size, write func(*sheet)) []string {
	s := &sheet{theme: t, width: room.width}
	write(s)
	return s.window(0, room.height)
}
