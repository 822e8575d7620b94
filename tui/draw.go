package tui

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/charmbracelet/x/ansi"
)

// fit cuts or pads a line to exactly the width.
func fit(line string, width int) string {
	have := ansi.StringWidth(line)
	if have > width {
		line = ansi.Truncate(line, max(width, 0), "…")
		have = ansi.StringWidth(line)
	}
	return line + spaces(width-have)
}

// shorten cuts the middle out of unstyled text, since a path's ends say the most.
func shorten(text string, width int) string {
	have := ansi.StringWidth(text)
	if have <= width {
		return text
	}
	head := max(width, 0) / 3
	return ansi.Truncate(text, head, "") + "…" + ansi.TruncateLeft(text, have-(width-head-1), "")
}

// spread puts two texts at the ends of a line. The left one gives way.
func spread(left, right string, width int) string {
	if right == "" {
		return fit(left, width)
	}
	return fit(fit(left, width-ansi.StringWidth(right)-1)+" "+right, width)
}

func spaces(n int) string { return strings.Repeat(" ", max(n, 0)) }

// size is the room inside a panel.
type size struct{ width, height int }

// inside returns the room that a panel of this outer size has for its lines.
func (s size) inside() size { return size{max(s.width-4, 1), max(s.height-2, 1)} }

// panel frames lines to exactly the outer size, with a title in the top edge
// and a note in the bottom one.
func (t *theme) panel(outer size, title, note string, lines []string) []string {
	room := outer.inside()
	label := func(text string) (string, string) {
		if text != "" {
			text = " " + ansi.Truncate(text, room.width-2, "…") + " "
		}
		return text, strings.Repeat("─", max(room.width-ansi.StringWidth(text), 0))
	}
	title, rule := label(title)
	out := []string{t.faint.Render("╭─") + title + t.faint.Render(rule+"─╮")}
	side := t.faint.Render("│")
	for i := range room.height {
		line := ""
		if i < len(lines) {
			line = lines[i]
		}
		out = append(out, side+" "+fit(line, room.width)+" "+side)
	}
	note, rule = label(note)
	return append(out, t.faint.Render("╰─"+rule)+note+t.faint.Render("─╯"))
}

// row draws a list's line with the pointer's column in front.
func (t *theme) row(line string, width int, selected bool) string {
	if selected {
		return t.selected.Render(fit("› "+ansi.Strip(line), width))
	}
	return "  " + line
}

// number writes n with thousands separated.
func number[N int | int64](n N) string {
	digits := strconv.FormatInt(int64(n), 10)
	for at := len(digits) - 3; at > 0 && n > 0; at -= 3 {
		digits = digits[:at] + "," + digits[at:]
	}
	return digits
}

// count writes n with a noun whose plural adds an "s".
func count[N int | int64](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return number(n) + " " + noun
}

// join separates the parts that are not empty with dots.
func join(parts ...string) string {
	var said []string
	for _, part := range parts {
		if part != "" {
			said = append(said, part)
		}
	}
	return strings.Join(said, " · ")
}

// when writes a time in the local zone, and how long ago it was.
func when(at time.Time) string {
	if at.IsZero() {
		return ""
	}
	text := at.Local().Format(time.DateTime)
	switch age := time.Since(at); {
	case age < 0:
		return text
	case age < time.Minute:
		return text + " (just now)"
	case age < 2*time.Hour:
		return fmt.Sprintf("%s (%d min ago)", text, int(age.Minutes()))
	case age < 48*time.Hour:
		return fmt.Sprintf("%s (%d hours ago)", text, int(age.Hours()))
	default:
		return fmt.Sprintf("%s (%d days ago)", text, int(age.Hours()/24))
	}
}
