// Package report writes an audit.Report for people and for CI systems. Any text
// in a report may come from a task, and stays text in every format.
package report

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/escape"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/rules"
)

// Format is a way to write a report.
type Format string

// The formats.
const (
	Text     Format = "text"
	JSON     Format = "json"
	SARIF    Format = "sarif"
	JUnit    Format = "junit"
	Markdown Format = "markdown"
)

// ParseFormat reads the value of --format.
func ParseFormat(name string) (Format, error) {
	format := Format(strings.ToLower(name))
	if !slices.Contains([]Format{Text, JSON, SARIF, JUnit, Markdown}, format) {
		return "", unknownFormat(name)
	}
	return format, nil
}

func unknownFormat(name string) error {
	return fault.New("use text, json, sarif, junit or markdown", "there is no format %q", name)
}

// Options adjust a report. The zero value gives a plain summary.
type Options struct {
	CountsOnly bool           // show nothing that a task could have chosen, for another team's log
	All        bool           // text and markdown list everything, at full length
	Colour     bool           // text only
	Version    string         // scrub's
	FailOn     rules.Severity // as for ExitCode
}

// Write writes r in one call to w, unless it is JSON with many findings. It does not modify r.
func Write(w io.Writer, r *audit.Report, f Format, o Options) error {
	var out bytes.Buffer
	var err error
	switch v := newRenderer(r, o); f {
	case Text:
		writeText(&out, v)
	case JSON:
		err = writeJSON(w, v.Report)
	case SARIF:
		err = escape.JSON(&out, newSARIF(v), indent)
	case JUnit:
		err = writeJUnit(&out, v)
	case Markdown:
		writeMarkdown(&out, v)
	default:
		return unknownFormat(string(f))
	}
	if err == nil {
		_, err = out.WriteTo(w)
	}
	if err != nil {
		return fmt.Errorf("write the report: %w", err)
	}
	return nil
}

// renderer holds a report made ready for any format.
type renderer struct {
	*audit.Report // without names, under CountsOnly
	Options
	exit           int
	sorted         []*audit.Finding // worst first
	residue, hints []*audit.Finding // the two parts of sorted
}

func newRenderer(r *audit.Report, o Options) *renderer {
	v := &renderer{Report: r, Options: o, exit: ExitCode(r, o.FailOn)}
	if o.CountsOnly {
		v.Report = withoutNames(r)
	} else {
		v.Report = masked(r)
	}
	v.sorted = pointers(v.Findings)
	slices.SortStableFunc(v.sorted, worstFirst)
	v.residue, v.hints = slices.DeleteFunc(slices.Clone(v.sorted), (*audit.Finding).Hint), filter(v.sorted, (*audit.Finding).Hint)
	return v
}

// batchSize is how many findings are copied at once.
const batchSize = 1024

// masked is r.Masked, but shares a list of findings in which there is nothing to mask.
func masked(r *audit.Report) *audit.Report {
	for batch := range slices.Chunk(r.Findings, batchSize) {
		if part := (&audit.Report{Findings: batch}); !slices.Equal(batch, part.Masked().Findings) {
			return r.Masked()
		}
	}
	rest := *r
	rest.Findings = nil
	whole := rest.Masked()
	whole.Findings = r.Findings
	return whole
}

// pointers lets a long list be sorted and filtered without a copy of each finding.
func pointers(findings []audit.Finding) []*audit.Finding {
	all := make([]*audit.Finding, len(findings))
	for i := range findings {
		all[i] = &findings[i]
	}
	return all
}

// title names the command that made the report.
func (v *renderer) title() string {
	switch v.Command {
	case "verify":
		return "scrub --verify"
	case "dry-run":
		return "scrub --verify --dry-run"
	}
	return strings.TrimSpace("scrub " + v.Command)
}

// withheld stands in for a name under CountsOnly.
const withheld = "(withheld)"

// withoutNames copies only the fields that scrub or the policy chose, so a
// field that is added later stays out until it is named here.
func withoutNames(r *audit.Report) *audit.Report {
	out := &audit.Report{
		Run: r.Run, Command: r.Command, User: r.User, Observe: r.Observe, Started: r.Started,
		Seconds: r.Seconds, Digest: r.Digest, Recorded: r.Recorded,
	}
	for _, f := range r.Findings {
		bare := audit.Finding{
			Surface: f.Surface, Name: withheld, Change: f.Change, Kind: f.Kind, Severity: f.Severity,
			Rule: f.Rule, Outcome: f.Outcome, Files: f.Files, Bytes: f.Bytes,
		}
		if secret(&f) {
			bare.Fingerprint = withheld
		}
		out.Findings = append(out.Findings, bare)
	}
	for range r.Survivors {
		out.Survivors = append(out.Survivors, audit.Survivor{Name: withheld})
	}
	for _, g := range r.Gaps {
		out.Gaps = append(out.Gaps, audit.Gap{Name: withheld, Acknowledged: g.Acknowledged})
	}
	for _, c := range r.Checks {
		bare := audit.Check{Name: c.Name, Result: c.Result}
		for _, row := range c.Rows {
			bare.Rows = append(bare.Rows, audit.Row{Name: withheld, Result: row.Result, Marker: row.Marker})
		}
		out.Checks = append(out.Checks, bare)
	}
	if r.Command == audit.BeginCommand { // any other's may be of another team's task
		out.Warm = r.Warm
	}
	if r.Retired != "" {
		out.Retired = "the reuse policy forbids another task here"
	}
	if private := len(r.Warnings) - len(r.ForAnyone); private > 0 { // the caller prints the others
		out.Warnings = []string{count(private, "warning") + " withheld"}
	}
	return out
}

// worstFirst orders findings by severity, then kind, then what is still there.
func worstFirst(a, b *audit.Finding) int {
	gone := func(f *audit.Finding) int {
		if f.Remains() {
			return 0
		}
		return 1
	}
	return cmp.Or(
		b.Severity.Rank()-a.Severity.Rank(),
		slices.Index(kinds, a.Kind)-slices.Index(kinds, b.Kind),
		gone(a)-gone(b),
		strings.Compare(a.Name, b.Name),
		a.Line-b.Line,
	)
}

var kinds = rules.Kinds()

// byKind splits sorted findings by kind, the kind with the worst finding first.
func byKind(sorted []*audit.Finding) [][]*audit.Finding {
	var groups [][]*audit.Finding
	for _, f := range sorted {
		i := slices.IndexFunc(groups, func(group []*audit.Finding) bool { return group[0].Kind == f.Kind })
		if i < 0 {
			i, groups = len(groups), append(groups, nil)
		}
		groups[i] = append(groups[i], f)
	}
	return groups
}

func secret(f *audit.Finding) bool  { return f.Fingerprint != "" }
func exposed(f *audit.Finding) bool { return secret(f) && !f.Hint() }
func failed(f *audit.Finding) bool  { return f.Outcome == audit.Failed }
func open(g audit.Gap) bool         { return !g.Acknowledged }
func marked(row audit.Row) bool     { return row.Marker != nil }

// troubled reports whether a result stands in the way of a clean verdict.
func troubled(result audit.Result) bool {
	return result != audit.CheckPassed && result != audit.NotApplicable
}

func filter[T any](list []T, keep func(T) bool) []T {
	var kept []T
	for _, v := range list {
		if keep(v) {
			kept = append(kept, v)
		}
	}
	return kept
}
