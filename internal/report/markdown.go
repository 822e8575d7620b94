package report

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/scrub/scrub/internal/escape"
	"github.com/scrub/scrub/rules"
)

// These keep a summary well inside the 1 MiB that GitHub allows a step.
const (
	mostPerTable = 100
	mostBytes    = 768 << 10
)

type markdownWriter struct {
	*renderer
	out *bytes.Buffer
}

func writeMarkdown(out *bytes.Buffer, v *renderer) {
	m := markdownWriter{v, out}
	fmt.Fprintf(out, "## %s: %s\n", word(v.title()), v.Verdict())
	if v.Observe {
		fmt.Fprintf(out, "\n%s\n", trialNotice)
	}
	if v.conclusion() != string(v.Verdict()) {
		fmt.Fprintf(out, "\n**Verdict:** %s\n", code(v.conclusion()))
	}
	next := v.next()
	if v.Next != "" {
		next = code(strings.ReplaceAll(next, "`", "'"))
	}
	fmt.Fprintf(out, "\n**Next:** %s\n", next)
	for _, warning := range v.Warnings {
		fmt.Fprintf(out, "\n**Warning:** %s\n", code(strings.ReplaceAll(warning, "`", "'")))
	}
	m.findings()
	m.checks()
	m.allowed()
}

// code puts text in a code span, where nothing is a link, a mention or a tag.
// What could end the span or its table cell is escaped, and so is "<", for
// renderers that look for HTML first.
func code(text string) string {
	if strings.TrimSpace(text) == "" {
		return ""
	}
	return "`" + spanEnds.Replace(escape.Text(text)) + "`"
}

var spanEnds = strings.NewReplacer("`", `\x60`, "|", `\x7c`, "<", `\x3c`, "](", `]\x28`)

// word writes one of scrub's own words plainly, and anything else as code.
func word[T ~string](text T) string {
	if strings.Trim(string(text), "abcdefghijklmnopqrstuvwxyz -") == "" {
		return string(text)
	}
	return code(string(text))
}

// table writes at most limit rows, and nothing if there are none.
func (m markdownWriter) table(title string, head []string, rows [][]string, limit int) {
	if len(rows) == 0 {
		return
	}
	fmt.Fprintf(m.out, "\n### %s\n\n| %s |\n|%s\n", title, strings.Join(head, " | "), strings.Repeat("---|", len(head)))
	shown := m.most(len(rows), limit)
	for i, row := range rows[:shown] {
		if m.out.Len() > mostBytes && !m.listsAll() {
			shown = i
			break
		}
		fmt.Fprintf(m.out, "| %s |\n", strings.Join(row, " | "))
	}
	if shown < len(rows) {
		fmt.Fprintf(m.out, "\nAnd %d more; `--all` lists them.\n", len(rows)-shown)
	}
}

func (m markdownWriter) findings() {
	var totals, failures, others [][]string
	for _, group := range byKind(m.residue) {
		totals = append(totals, []string{word(group[0].Kind), word(group[0].Severity), tally(group)})
	}
	m.table("Residue", []string{"Kind", "Worst", "Findings"}, totals, len(totals))
	if m.CountsOnly {
		return
	}
	listed := m.residue
	if m.All || m.FailOn == rules.Low {
		listed = m.sorted
	}
	for _, f := range listed {
		if failed(f) {
			failures = append(failures, []string{word(f.Severity), word(f.Kind), code(subject(f)), code(particulars(f))})
		} else {
			others = append(others, []string{word(f.Severity), word(f.Kind), word(f.Outcome), code(m.clip(subject(f))), code(m.clip(particulars(f)))})
		}
	}
	m.table("Could not be undone", []string{"Severity", "Kind", "Name", "Detail"}, failures, len(failures))
	m.table("Findings", []string{"Severity", "Kind", "Outcome", "Name", "Detail"}, others, mostPerTable)
}

func (m markdownWriter) checks() {
	var checks, markers [][]string
	for _, c := range m.Checks {
		checks = append(checks, []string{word(c.Name), word(c.Result), code(m.clip(evidence(c)))})
	}
	for _, c := range m.Checks {
		leakTable := slices.ContainsFunc(c.Rows, marked)
		for _, row := range c.Rows {
			switch planted, before, after := fate(row); {
			case m.CountsOnly:
			case leakTable:
				markers = append(markers, []string{code(m.clip(row.Name)), planted, before, after, word(row.Result), code(m.clip(row.Detail))})
			case m.listsRows(c) || troubled(row.Result):
				checks = append(checks, []string{word(c.Name) + ": " + code(m.clip(row.Name)), word(row.Result), code(m.clip(row.Detail))})
			}
		}
	}
	m.table("Checks", []string{"Check", "Result", "Detail"}, checks, mostPerTable)
	m.table("Back-to-back test", []string{"Surface", "Planted", "Seen before", "Seen after", "Result", "Detail"}, markers, mostPerTable)
}

func (m markdownWriter) allowed() {
	if !m.listsAll() && len(m.Survivors)+len(m.Gaps) > 0 {
		unacknowledged := len(filter(m.Gaps, open))
		fmt.Fprintf(m.out, "\n%s, %s and %s; `scrub survivors` lists them.\n", count(len(m.Survivors), "survivor"),
			count(len(m.Gaps)-unacknowledged, "acknowledged gap"), count(unacknowledged, "open gap"))
	}
	var survivors, gaps [][]string
	limit := mostPerTable
	if m.listsAll() {
		limit = len(m.Survivors) + len(m.Gaps)
		for _, s := range m.Survivors {
			survivors = append(survivors, []string{code(s.Name), code(s.Why)})
		}
	}
	for _, g := range m.Gaps {
		if m.listsAll() || open(g) && !m.CountsOnly {
			gaps = append(gaps, []string{standing(g), code(g.Name), code(g.Why)})
		}
	}
	m.table("Survivors", []string{"Name", "Why"}, survivors, limit)
	m.table("Gaps", []string{"State", "Name", "Why"}, gaps, limit)
}
