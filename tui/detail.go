package tui

import (
	"cmp"
	"fmt"
	"strings"

	tea "charm.land/bubbletea/v2"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/escape"
	"github.com/scrub/scrub/internal/report"
	files "github.com/scrub/scrub/internal/sys/tree"
	"github.com/scrub/scrub/internal/triage"
	"github.com/scrub/scrub/scrub"
)

// groupSample is how many of a group's findings its detail draws on.
const groupSample = 40

// findingDetail is the page about the cursor's row, and what the machine said
// when asked to look at its finding.
type findingDetail struct {
	page page
	node *node

	looking    bool
	seen       triage.Key
	inspection *scrub.Inspection
	err        error
}

func (r *residueTab) detail() *page {
	d, n := &r.about, r.cursor
	if n.size() == 0 {
		return nil
	}
	if d.node == n {
		return &d.page
	}
	top := 0
	if d.node != nil && d.node.name() == n.name() { // the same row of a newer outline
		top = d.page.top
	}
	d.node, d.page = n, page{top: top, title: cmp.Or(safe(n.name()), "All"), write: func(s *sheet) { r.writeGroup(s, n) }}
	if n.finding != nil {
		d.page.title, d.page.write = label(n.finding, ""), func(s *sheet) { r.writeFinding(s, n) }
	}
	return &d.page
}

// inspect asks about the cursor's finding, one at a time: rows that the cursor
// passes meanwhile are never read.
func (r *residueTab) inspect() tea.Cmd {
	d, f := &r.about, r.cursor.finding
	if r.m.session == nil || r.m.applying || d.looking {
		return nil
	}
	if f == nil || !inspectable(f) || d.seen == triage.KeyOf(f) {
		return nil
	}
	d.looking = true
	return func() tea.Msg {
		inspection, err := r.m.session.inspect(*f)
		return update(func() tea.Cmd {
			d.looking, d.seen, d.inspection, d.err = false, triage.KeyOf(f), inspection, err
			d.page.redo()
			return nil
		})
	}
}

func (r *residueTab) writeFinding(s *sheet, n *node) {
	f := n.finding
	if name := label(f, ""); len(name) > s.width-2 && r.m.zoomed {
		s.say(s.strong, name)
	}
	facts := []string{safe(f.Kind), safe(f.Change)}
	if f.Files > 1 {
		facts = append(facts, count(f.Files, "file"))
	}
	if f.Bytes > 0 {
		facts = append(facts, report.Size(f.Bytes))
	}
	if f.Rule != "" {
		facts = append(facts, "rule "+safe(f.Rule))
	}
	s.hang(s.severity(f.Severity).Render(safe(f.Severity))+" ", s.faint, "· "+join(facts...))
	s.say(s.plain, safe(f.Risk))
	switch {
	case f.Surface == audit.Process && r.m.session != nil: // its command follows, more fully
		_, rest, _ := strings.Cut(f.Detail, "; ")
		s.field("process", safe(rest))
	case f.Detail != files.ContentDiffers: // the diff says that
		s.field("detail", safe(f.Detail))
	}
	s.field("secret", safe(f.Fingerprint))
	s.field("for", safe(f.Service))
	if f.Within != f.Name {
		s.field("inside", safe(f.Within))
	}
	s.field("made", join(when(f.At), safe(f.By)))
	if f.Outcome != audit.Found {
		s.hang(s.faint.Render(fit("outcome", 9)), s.outcome(f.Outcome), join(safe(f.Outcome), safe(f.Error)))
	}
	if a := r.marks.actions[n.from]; a != triage.Undecided {
		s.hang(s.faint.Render(fit("marked", 9)), s.action(a), r.meaning(n, a))
	}
	if inspectable(f) {
		r.writeContent(s, f)
	}
}

func inspectable(f *audit.Finding) bool { return f.Surface == audit.File || f.Surface == audit.Process }

func (r *residueTab) meaning(n *node, a triage.Action) string {
	switch a {
	case triage.Keep:
		return "keep: " + safe(r.marks.whys[n.id])
	case triage.Accept:
		return "accept: it becomes part of the baseline"
	}
	return "scrub: " + undoing(n.finding)
}

// undoing says in a word what scrubbing does to a finding.
func undoing(f *audit.Finding) string {
	switch {
	case f.Change != audit.Added:
		return "restore"
	case f.Surface == audit.Process:
		return "kill"
	case f.Surface == audit.Mount:
		return "detach"
	}
	return "remove"
}

func (r *residueTab) writeContent(s *sheet, f *audit.Finding) {
	d := &r.about
	switch {
	case r.m.session == nil:
		s.paragraph()
		s.say(s.faint, "A report holds names, never contents.")
	case d.seen != triage.KeyOf(f):
	case d.err != nil:
		s.paragraph()
		s.say(s.warn, "Cannot show it: "+safe(d.err.Error()))
	default:
		s.inspection(d.inspection)
	}
}

func (s *sheet) inspection(i *scrub.Inspection) {
	if heading := "── " + safe(i.Summary) + " "; len(i.Lines) > 0 && len(heading) < s.width {
		s.line(s.faint.Render(heading + strings.Repeat("─", s.width-len([]rune(heading)))))
	} else {
		s.field("content", safe(i.Summary))
	}
	for _, line := range i.Lines {
		style, text := s.plain, escape.Text(strings.ReplaceAll(line, "\t", "    ")) // masked already
		if i.Diff && line != "" {
			switch line[0] {
			case '+':
				style = s.good
			case '-':
				style = s.bad
			case '@', '\\':
				style = s.accent
			}
		}
		s.code(style, text)
	}
}

func (r *residueTab) writeGroup(s *sheet, n *node) {
	facts := count(n.size(), "finding")
	if n.bytes > 0 {
		facts = join(facts, report.Size(n.bytes))
	}
	s.line(join(facts, "at worst "+s.severity(n.worst).Render(safe(n.worst))))
	if marks := s.tally(r.marks.under(n)); marks != "" {
		s.line(marks)
	}
	s.paragraph()
	if n.level == rootLevel {
		s.each(len(n.children), func(i int) string {
			kind := n.children[i]
			return fmt.Sprintf("%s %8s  %s", fit(safe(kind.kind), 13), number(kind.size()), s.severity(kind.worst).Render(safe(kind.worst)))
		})
		return
	}
	ids, said := r.ids[n.from:min(n.to, n.from+groupSample)], map[string]bool{}
	for _, id := range ids {
		if f := &r.outline.findings[id]; !said[f.Rule] {
			said[f.Rule] = true
			s.hang(s.accent.Render(shorten(safe(f.Rule), 24))+"  ", s.plain, safe(f.Risk))
		}
	}
	s.paragraph()
	findings := r.outline.findings
	ids = r.ids[n.from:n.to]
	s.each(len(ids), func(i int) string {
		f := &findings[ids[i]]
		return s.sign(f.Change) + " " + shorten(label(f, n.folder), s.width-2)
	})
}
