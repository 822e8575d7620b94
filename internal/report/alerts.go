package report

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"strings"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/escape"
)

// level is how loud an alert is, in SARIF's words.
type level string

const (
	levelError   level = "error"
	levelWarning level = "warning"
	levelNote    level = "note"
)

// alert is one thing to tell a CI system that shows a flat list.
type alert struct {
	rule, about string // the rule's ID and description
	level       level
	place       string // a surface, "check", "gap" or "machine"
	name, text  string
	finding     *audit.Finding // nil for any other alert
}

// alerts returns every finding, and whatever else keeps the verdict from clean.
func (v *renderer) alerts() []alert {
	var list []alert
	if v.Retired != "" {
		list = append(list, alert{"retired", "The machine must not take another task.", levelError, "machine", "retired", v.Retired, nil})
	}
	for _, f := range v.sorted {
		a := alert{cmp.Or(f.Rule, string(f.Kind)), cmp.Or(f.Risk, "Residue of an earlier task."), levelNote, string(f.Surface), f.Name, sentence(f), f}
		if blocks(f, v.FailOn) {
			a.level = levelError
		} else if f.Remains() || exposed(f) {
			a.level = levelWarning
		}
		list = append(list, a)
	}
	for _, c := range v.Checks {
		list = append(list, v.checkAlerts(c)...)
	}
	for _, g := range filter(v.Gaps, open) {
		list = append(list, alert{"gap", "scrub cannot see this, and the policy does not acknowledge it.", levelError, "gap", g.Name, joined(": ", g.Name, g.Why), nil})
	}
	if len(v.Checks) == 0 {
		list = append(list, alert{"unchecked", "Unchecked is never clean.", levelError, "machine", "unchecked", "No check was run.", nil})
	}
	return list
}

// checkAlerts leaves out a failure that findings already report.
func (v *renderer) checkAlerts(c audit.Check) []alert {
	var list []alert
	explained := v.explained(c)
	add := func(name string, result audit.Result, detail string) {
		if troubled(result) && (result != audit.CheckFailed || !explained) {
			list = append(list, alert{"check-" + c.Name, "A part of the proof did not pass.", levelError, "check", name,
				name + ": " + string(result) + bracketed(detail), nil})
		}
	}
	for _, row := range c.Rows {
		add(c.Name+": "+row.Name, row.Result, row.Detail)
	}
	if len(list) == 0 {
		add(c.Name, c.Result, c.Detail)
	}
	return list
}

// mostAnnotations leaves room for the verdict in the ten of a level that GitHub
// shows for a step.
const mostAnnotations = 9

// Annotations writes GitHub workflow commands: the worst of what needs a
// person, and then the verdict. Under CountsOnly it writes the verdict alone.
func Annotations(w io.Writer, r *audit.Report, o Options) error {
	v := newRenderer(r, o)
	var out bytes.Buffer
	written := map[level]int{}
	for _, a := range v.alerts() {
		if a.level == levelError && v.Observe {
			a.level = levelWarning // a trial fails no job
		}
		if a.level != levelNote && written[a.level] < mostAnnotations && !o.CountsOnly {
			written[a.level]++
			annotate(&out, string(a.level), "scrub: "+a.rule, v.clip(a.text))
		}
	}
	command := "error"
	if v.exit == exitClean {
		command = "notice"
	} else if v.Observe {
		command = "warning"
	}
	summary := "Verdict: " + v.conclusion()
	if v.Observe {
		summary = trialNotice + " " + summary
	}
	if len(v.residue) > 0 {
		summary += ". Residue: " + tally(v.residue)
	}
	annotate(&out, command, v.title(), summary+". Next: "+v.next())
	if _, err := out.WriteTo(w); err != nil {
		return fmt.Errorf("write annotations: %w", err)
	}
	return nil
}

// annotate also encodes "%", because the runner decodes %0A into a new line.
func annotate(out *bytes.Buffer, command, title, message string) {
	title = strings.NewReplacer("%", "%25", ":", "%3A", ",", "%2C").Replace(escape.Text(title))
	fmt.Fprintf(out, "::%s title=%s::%s\n", command, title, strings.ReplaceAll(escape.Text(message), "%", "%25"))
}
