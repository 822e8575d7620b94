package report

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/escape"
	"github.com/scrub/scrub/rules"
)

// style is the parameter of an ANSI colour sequence.
type style string

const (
	plain  style = ""
	bold   style = "1"
	faint  style = "2"
	red    style = "31"
	green  style = "32"
	yellow style = "33"
)

// How many items the text lists before it counts the rest.
const (
	mostPerKind = 5
	mostPerList = 20
)

type textWriter struct {
	*renderer
	out *bytes.Buffer
}

const trialNotice = "This is a trial: scrub only observes. It removed nothing, and fails no job."

func writeText(out *bytes.Buffer, v *renderer) {
	t := textWriter{v, out}
	t.kinds()
	t.lowMatches()
	t.checks()
	t.survivors()
	t.gaps()
	t.failures()
	if len(v.Warnings) > 0 {
		t.paragraph()
	}
	for _, warning := range v.Warnings {
		t.line(yellow, "Warning: %s", warning)
	}
	t.paragraph()
	for _, line := range warmLines(v.Warm) {
		t.line(plain, "%s", line)
	}
	if v.Observe {
		t.line(bold, "%s", trialNotice)
	}
	if style := bold + ";" + verdictStyle(v.Verdict()); v.Command == audit.ProbeCommand {
		t.line(style, "Boundary: %s", boundary(v.Verdict()))
	} else {
		t.line(style, "Verdict: %s", v.conclusion())
	}
	t.line(plain, "Next: %s", v.next())
}

// line is the only way out. It escapes the finished line, so that neither a
// field nor two fields side by side can be more than text.
func (t textWriter) line(s style, format string, args ...any) {
	text := escape.Text(strings.TrimRight(fmt.Sprintf(format, args...), " "))
	if t.Colour && s != plain {
		text = "\x1b[" + string(s) + "m" + text + "\x1b[0m"
	}
	t.out.WriteString(text + "\n")
}

func (t textWriter) paragraph() {
	if t.out.Len() > 0 {
		t.out.WriteByte('\n')
	}
}

func (t textWriter) more(n int) {
	if n > 0 {
		t.line(faint, "    and %d more; --all lists them", n)
	}
}

// lowMatches counts the hints, and lists them only if they were asked for.
func (t textWriter) lowMatches() {
	if len(t.hints) == 0 {
		return
	}
	t.paragraph()
	const title = "Low-confidence matches: %d in source, documentation or test data"
	if t.CountsOnly || !t.All && t.FailOn != rules.Low {
		t.line(faint, title+"; --all lists them", len(t.hints))
		return
	}
	t.line(bold, title, len(t.hints))
	t.findings(t.hints, mostPerList)
}

func (t textWriter) kinds() {
	if len(t.residue) == 0 {
		return
	}
	t.line(bold, "Residue: %s", tally(t.residue))
	for _, group := range byKind(t.residue) {
		worst := group[0]
		t.line(severityStyle(worst.Severity), "  %s (%s): %s", worst.Kind, worst.Severity, tally(group))
		if t.CountsOnly {
			continue
		}
		// Secrets need rotating even when they are gone, so they have their own allowance.
		t.findings(filter(group, func(f *audit.Finding) bool { return secret(f) && !failed(f) }), mostPerList)
		t.findings(filter(group, func(f *audit.Finding) bool { return !secret(f) && !failed(f) }), mostPerKind)
	}
}

// findings lists what remains before what is gone, and explains the first.
func (t textWriter) findings(list []*audit.Finding, limit int) {
	list = append(filter(list, (*audit.Finding).Remains), filter(list, func(f *audit.Finding) bool { return !f.Remains() })...)
	shown := t.most(len(list), limit)
	explained := map[string]bool{"": true}
	for i, f := range list[:shown] {
		t.line(plain, "    %-8s  %s%s", f.Outcome, t.clip(subject(f)), bracketed(t.clip(particulars(f))))
		grave := f.Remains() && f.Severity.Rank() >= rules.High.Rank()
		worthExplaining := t.All || i == 0 && grave
		if worthExplaining && !explained[f.Risk] {
			explained[f.Risk] = true
			t.line(faint, "              %s", f.Risk)
		}
	}
	t.more(len(list) - shown)
}

// failures lists in full what a person now has to remove.
func (t textWriter) failures() {
	list := filter(t.sorted, failed)
	if len(list) == 0 || t.CountsOnly {
		return
	}
	t.paragraph()
	t.line(bold+";"+red, "Could not be undone: %d", len(list))
	for _, f := range list {
		t.line(plain, "  %s%s", subject(f), bracketed(particulars(f)))
	}
}

func (t textWriter) checks() {
	if len(t.Checks) == 0 {
		return
	}
	t.paragraph()
	t.line(bold, "Checks")
	width := 0
	for _, c := range t.Checks {
		width = max(width, len(c.Name))
	}
	for _, c := range t.Checks {
		t.line(resultStyle(c.Result), "  %-*s  %-8s  %s", width, c.Name, c.Result, t.clip(evidence(c)))
		if t.CountsOnly {
			continue
		}
		whole := t.listsRows(c)
		rows := filter(c.Rows, func(row audit.Row) bool { return whole || troubled(row.Result) })
		rows = slices.DeleteFunc(rows, func(row audit.Row) bool { return row.Detail == "" && row.Name == c.Detail })
		if slices.ContainsFunc(c.Rows, marked) && len(rows) > 0 {
			t.leakTable(rows)
			continue
		}
		shown := t.most(len(rows), mostPerList)
		for _, row := range rows[:shown] {
			t.line(plain, "    %-8s  %s", row.Result, joined(": ", t.clip(row.Name), t.clip(row.Detail)))
		}
		t.more(len(rows) - shown)
	}
}

// listsRows reports whether a check's rows are worth showing even when they passed.
func (v *renderer) listsRows(c audit.Check) bool {
	if v.All || v.Command == audit.LeakcheckCommand {
		return true
	}
	return v.Command == audit.ProbeCommand && (c.Name == audit.LimitCheck || c.Name == audit.UntestedCheck)
}

func (t textWriter) leakTable(rows []audit.Row) {
	width := len("surface")
	for _, row := range rows {
		width = min(max(width, utf8.RuneCountInString(escape.Text(row.Name))), 40)
	}
	const layout = "    %-*s  %-7s  %-11s  %-10s  %s"
	t.line(faint, layout, width, "surface", "planted", "seen before", "seen after", "result")
	for _, row := range rows {
		planted, before, after := fate(row)
		t.line(resultStyle(row.Result), layout, width, escape.Text(row.Name), planted, before, after,
			string(row.Result)+bracketed(t.clip(row.Detail)))
	}
}

// listsAll reports whether survivors and gaps are the report's subject.
func (v *renderer) listsAll() bool {
	return !v.CountsOnly && (v.All || v.Command == audit.SurvivorsCommand)
}

func (t textWriter) survivors() {
	switch acknowledged := len(t.Gaps) - len(filter(t.Gaps, open)); {
	case t.listsAll():
		t.paragraph()
		t.line(bold, "Survivors: %d", len(t.Survivors))
		for _, s := range t.Survivors {
			t.line(plain, "  %s", joined(": ", s.Name, s.Why))
		}
	case len(t.Survivors)+acknowledged > 0:
		t.paragraph()
		t.line(faint, "Allowed: %s and %s; `scrub survivors` lists them",
			count(len(t.Survivors), "survivor"), count(acknowledged, "acknowledged gap"))
	}
}

func (t textWriter) gaps() {
	list := filter(t.Gaps, open)
	unacknowledged := len(list)
	if unacknowledged == 0 && !t.listsAll() {
		return
	}
	t.paragraph()
	t.line(bold, "Gaps: %d open, %d acknowledged", unacknowledged, len(t.Gaps)-unacknowledged)
	switch {
	case t.CountsOnly:
	case t.listsAll():
		for _, g := range append(list, filter(t.Gaps, func(g audit.Gap) bool { return g.Acknowledged })...) {
			t.line(plain, "  %-12s  %s", standing(g), joined(": ", g.Name, g.Why))
		}
	default:
		shown := t.most(unacknowledged, mostPerList)
		for _, g := range list[:shown] {
			t.line(yellow, "  %s", joined(": ", t.clip(g.Name), t.clip(g.Why)))
		}
		t.more(unacknowledged - shown)
	}
}

func severityStyle(s rules.Severity) style {
	switch s {
	case rules.Low:
		return plain
	case rules.Medium:
		return yellow
	}
	return red
}

func resultStyle(r audit.Result) style {
	switch r {
	case audit.CheckPassed:
		return green
	case audit.CheckFailed:
		return red
	case audit.NotApplicable:
		return faint
	}
	return yellow
}

func boundary(v audit.Verdict) string {
	switch v {
	case audit.Clean:
		return "holds"
	case audit.Dirty:
		return "is not as expected"
	}
	return "could not be judged"
}

func verdictStyle(v audit.Verdict) style {
	switch v {
	case audit.Clean:
		return green
	case audit.Unproven:
		return yellow
	}
	return red
}
