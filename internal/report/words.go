package report

import (
	"fmt"
	"strings"
	"time"

	"github.com/scrub/scrub/audit"
)

// Size writes a count of bytes for people, such as "1.5 MiB".
func Size(bytes int64) string {
	if bytes < 1024 {
		return fmt.Sprintf("%d B", bytes)
	}
	value, unit := float64(bytes)/1024, 0
	for value >= 1023.95 { // which would round to 1024.0
		value, unit = value/1024, unit+1
	}
	return fmt.Sprintf("%.1f %ciB", value, "KMGTPE"[unit])
}

// Whose words who has made something that is held: "task", "another" or "unknown".
func Whose(maker string) string {
	switch maker {
	case "task":
		return "the task's"
	case "another":
		return "not a task's"
	}
	return "perhaps not a task's"
}

func count(n int, noun string) string { return countAs(n, noun, noun+"s") }

func countAs(n int, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return fmt.Sprintf("%d %s", n, many)
}

// joined joins the parts that are not empty.
func joined(separator string, parts ...string) string {
	return strings.Join(filter(parts, func(part string) bool { return part != "" }), separator)
}

func bracketed(parts ...string) string {
	if inside := joined("; ", parts...); inside != "" {
		return " (" + inside + ")"
	}
	return ""
}

// clip shortens text that is too long for a summary, keeping both its ends.
func (v *renderer) clip(text string) string {
	const half = 120
	if v.All || len(text) <= 2*half+3 {
		return text
	}
	return strings.ToValidUTF8(text[:half], "") + "..." + strings.ToValidUTF8(text[len(text)-half:], "")
}

// most returns how many of n items a summary lists.
func (v *renderer) most(n, limit int) int {
	if v.All || n <= limit+1 { // "and 1 more" would save nothing
		return n
	}
	return limit
}

// subject names a finding: a path, with a secret's line, or a surface and a name.
func subject(f *audit.Finding) string {
	name := f.Name
	if f.Line > 0 {
		name = fmt.Sprintf("%s:%d", name, f.Line)
	}
	if f.Surface == audit.File || strings.HasPrefix(name, string(f.Surface)+" ") {
		return name
	}
	return string(f.Surface) + " " + name
}

// particulars says all that is known of a finding beyond its name and outcome.
func particulars(f *audit.Finding) string {
	parts := []string{string(f.Change)}
	if secret(f) {
		parts = []string{f.Rule, "fingerprint " + f.Fingerprint}
		if f.Service != "" {
			parts[0] += " for " + f.Service
		}
		if f.Detail != audit.Exposed && !f.Hint() {
			parts = append(parts, audit.Exposed)
		}
	}
	if f.Files > 0 {
		parts = append(parts, count(int(f.Files), "file"))
	}
	if f.Bytes > 0 {
		parts = append(parts, Size(f.Bytes))
	}
	if f.By != "" {
		parts = append(parts, "by "+f.By)
	}
	if !f.At.IsZero() {
		parts = append(parts, "at "+f.At.UTC().Format(time.RFC3339))
	}
	return joined("; ", joined(", ", parts...), f.Detail, f.Error)
}

// sentence describes a finding on its own.
func sentence(f *audit.Finding) string {
	outcome := string(f.Outcome)
	if failed(f) {
		outcome = "could not be undone"
	}
	return joined(" ", subject(f)+": "+outcome+bracketed(particulars(f))+".", f.Risk)
}

// tally counts findings by outcome, as in "3 removed, 1 failed".
func tally(findings []*audit.Finding) string {
	counts := map[audit.Outcome]int{}
	for _, f := range findings {
		counts[f.Outcome]++
	}
	var parts []string
	for _, outcome := range outcomes {
		if counts[outcome] > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", counts[outcome], outcome))
		}
	}
	return strings.Join(parts, ", ")
}

var outcomes = []audit.Outcome{audit.Found, audit.Removed, audit.Restored, audit.Failed}

// evidence sums up a check: its own words, or else a count of its rows.
func evidence(c audit.Check) string {
	if c.Detail != "" {
		return c.Detail
	}
	var parts []string
	for _, result := range []audit.Result{audit.CheckPassed, audit.CheckFailed, audit.CheckUnproven, audit.NotApplicable} {
		if n := len(filter(c.Rows, func(row audit.Row) bool { return row.Result == result })); n > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", n, result))
		}
	}
	return strings.Join(parts, ", ")
}

// fate gives a row's cells in the leak table: planted, seen before, seen after.
func fate(row audit.Row) (planted, before, after string) {
	word := map[bool]string{true: "yes", false: "no"}
	m := row.Marker
	switch {
	case m == nil, row.Result == audit.NotApplicable:
		return "-", "-", "-"
	case !m.Planted && !m.SeenAfter:
		return "no", "-", "-"
	}
	return word[m.Planted], word[m.SeenBefore], word[m.SeenAfter]
}

// standing says whether a gap stands in the way of a clean verdict.
func standing(g audit.Gap) string {
	if g.Acknowledged {
		return "acknowledged"
	}
	return "open"
}
