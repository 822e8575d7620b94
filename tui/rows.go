package tui

import (
	"fmt"
	"path"
	"strings"

	"github.com/charmbracelet/x/ansi"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/report"
	"github.com/scrub/scrub/internal/triage"
)

func (r *residueTab) panel(outer size) []string {
	t, room := r.m.theme, outer.inside()
	title := t.strong.Render("Residue")
	if r.root.size() > 0 {
		title += t.faint.Render(" · " + r.query.order.String())
	}
	if r.query.filter != "" {
		title += t.warn.Render(" · filter: " + safe(r.query.filter))
	}
	note := r.m.progress()
	if note == "" {
		note = t.tally(tallyOf(r.marks.actions))
	}
	if note == "" && r.root.size() > 0 {
		note = t.faint.Render(number(r.cursor.from+1) + " of " + number(r.root.size()))
	}
	if r.root.size() == 0 {
		return t.panel(outer, title, note, t.prose(room, r.nothing))
	}
	var lines []string
	for _, n := range r.rows(room.height) {
		lines = append(lines, t.row(r.row(n, room.width-2), room.width, n == r.cursor))
	}
	return t.panel(outer, title, note, lines)
}

// nothing explains an empty tree, which is not always good news.
func (r *residueTab) nothing(s *sheet) {
	switch m := r.m; {
	case len(r.outline.findings) > 0:
		s.say(s.plain, "Nothing matches the filter. Press esc to clear it.")
	case m.auditing || r.behind():
		s.say(s.faint, "Nothing found so far.")
	case m.report == nil:
		s.say(s.bad, "The audit did not finish. The Proof tab says why.")
	case m.verdict == audit.Clean:
		s.say(s.good, "No residue. The Survivors tab shows what is allowed to stay.")
	default:
		s.say(s.warn, "No residue was found, but the verdict is "+string(m.verdict)+". The Proof tab says why.")
	}
}

// tally words the marks, or is empty if there are none.
func (t *theme) tally(marks tally) string {
	if marks.decided() == 0 {
		return ""
	}
	var parts []string
	for a := triage.Scrub; a < triage.Actions; a++ {
		if marks[a] > 0 {
			parts = append(parts, t.action(a).Render(number(marks[a])+" to "+triage.ActionNames[a]))
		}
	}
	if marks[triage.Undecided] > 0 {
		parts = append(parts, t.faint.Render(number(marks[triage.Undecided])+" unmarked"))
	}
	return join(parts...)
}

func (r *residueTab) row(n *node, width int) string {
	t := r.m.theme
	bytes := ""
	if n.bytes > 0 {
		bytes = report.Size(n.bytes)
	}
	right := r.status(n) + " " + t.severity(n.worst).Render(fit(safe(n.worst), 8)) + t.faint.Render(fmt.Sprintf(" %9s", bytes))
	room := width - ansi.StringWidth(right) - 1
	if n.level == findingLevel {
		return spread(r.findingLabel(n, room), right, width)
	}
	return spread(r.groupLabel(n, room), right, width)
}

// status is the column of marks. A saved report has outcomes there instead.
func (r *residueTab) status(n *node) string {
	t, marks := r.m.theme, r.marks.under(n)
	if f := n.finding; f != nil && marks.decided() == 0 && f.Outcome != audit.Found {
		return t.outcome(f.Outcome).Render(safe(f.Outcome))
	}
	for a := triage.Scrub; a < triage.Actions; a++ {
		if marks[a] == n.size() {
			return t.action(a).Bold(true).Render(fit(triage.ActionNames[a], 6))
		}
	}
	if marks.decided() > 0 {
		return t.faint.Render("partly")
	}
	return ""
}

func (r *residueTab) groupLabel(n *node, width int) string {
	t, sign := r.m.theme, "▾ "
	if r.folded(n) {
		sign = "▸ "
	}
	total := "  " + number(n.size())
	switch {
	case n.level == folderLevel:
		return "  " + sign + shorten(safe(n.folder), width-4-len(total)) + t.faint.Render(total)
	case n.level == kindLevel:
		return sign + t.strong.Render(safe(n.kind)) + t.faint.Render(total)
	case n.size() < len(r.outline.findings):
		return t.strong.Render("All matching") + t.faint.Render(total+" of "+number(len(r.outline.findings)))
	}
	return t.strong.Render("All") + t.faint.Render(total)
}

func (r *residueTab) findingLabel(n *node, width int) string {
	t, f := r.m.theme, n.finding
	indent, after := 2, ""
	if n.parent.level == folderLevel {
		indent = 4
	}
	if f.Files > 1 {
		after = "  " + count(f.Files, "file")
	}
	if width < 30 {
		after = ""
	}
	name := label(f, n.parent.folder)
	return spaces(indent) + t.sign(f.Change) + " " + shorten(name, width-indent-2-len(after)) + t.faint.Render(after)
}

// label names a finding that is listed under a folder, or under "".
func label(f *audit.Finding, folder string) string {
	name := safe(strings.TrimPrefix(f.Name, folder))
	switch {
	case f.Surface != audit.File && !strings.HasPrefix(f.Name, string(f.Surface)+" "):
		return safe(f.Surface) + " " + name
	case f.Fingerprint != "":
		return fmt.Sprint("secret in ", name, ":", f.Line)
	case f.Files > 0 && path.IsAbs(f.Name):
		return name + "/"
	}
	return name
}

func (t *theme) sign(change audit.Change) string {
	switch change {
	case audit.Added:
		return t.good.Render("+")
	case audit.Modified:
		return t.warn.Render("~")
	case audit.Deleted:
		return t.bad.Render("-")
	}
	return " "
}
