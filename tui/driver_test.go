package tui

import (
	"fmt"
	"strings"
	"testing"

	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/x/ansi"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/triage"
	"github.com/scrub/scrub/rules"
)

// driver runs a model without a terminal or a machine. Background work waits
// until settle, so a test can type ahead of it.
type driver struct {
	*model
	t       testing.TB
	pending []tea.Cmd
	exited  bool
}

// drive shows findings with marking allowed. Nothing can be applied.
func drive(t testing.TB, findings ...audit.Finding) *driver {
	return driveReport(t, "", &audit.Report{Findings: findings})
}

func driveReport(t testing.TB, locked string, report *audit.Report) *driver {
	d := &driver{model: newModel(nil, "test", locked), t: t}
	d.report = report
	d.pending = append(d.pending, d.Init())
	d.send(tea.WindowSizeMsg{Width: 80, Height: 24})
	d.settle()
	return d
}

func (d *driver) send(msg tea.Msg) {
	_, cmd := d.Update(msg)
	if cmd != nil {
		d.pending = append(d.pending, cmd)
	}
	d.View()
}

func (d *driver) settle() {
	for len(d.pending) > 0 {
		d.step()
	}
}

// step finishes the oldest piece of background work, if there is one.
func (d *driver) step() {
	if len(d.pending) == 0 {
		return
	}
	cmd := d.pending[0]
	d.pending = d.pending[1:]
	switch msg := cmd().(type) {
	case tea.BatchMsg:
		d.pending = append(d.pending, msg...)
	case tea.QuitMsg:
		d.exited = true
	case update:
		d.send(msg)
	}
}

var namedKeys = map[string]rune{
	"enter": tea.KeyEnter, "esc": tea.KeyEscape, "tab": tea.KeyTab, "space": tea.KeySpace,
	"up": tea.KeyUp, "down": tea.KeyDown, "left": tea.KeyLeft, "right": tea.KeyRight,
	"pgup": tea.KeyPgUp, "pgdown": tea.KeyPgDown,
}

// presses turns words into keys. A word that names no key is typed letter by letter.
func presses(words string) (keys []tea.KeyPressMsg) {
	for word := range strings.FieldsSeq(words) {
		if code, named := namedKeys[word]; named {
			keys = append(keys, tea.KeyPressMsg{Code: code})
			if code == tea.KeySpace {
				keys[len(keys)-1].Text = " "
			}
			continue
		}
		for _, r := range word {
			keys = append(keys, tea.KeyPressMsg{Code: r, Text: string(r)})
		}
	}
	return keys
}

// keys types as fast as can be, and only then lets background work finish.
func (d *driver) keys(words string) {
	for _, k := range presses(words) {
		d.send(k)
	}
	d.settle()
}

func (d *driver) screen() string { return ansi.Strip(d.View().Content) }

func (d *driver) sees(texts ...string) {
	d.t.Helper()
	for _, text := range texts {
		if !strings.Contains(d.screen(), text) {
			d.t.Fatalf("no %q on\n%s", text, d.screen())
		}
	}
}

// outlineRows returns the unfolded rows by name, and the cursor's with ">" in front.
func (d *driver) outlineRows() string {
	var names []string
	for n := d.residue.next(d.residue.root); n != nil; n = d.residue.next(n) {
		names = append(names, n.name())
		if n == d.residue.cursor {
			names[len(names)-1] = ">" + n.name()
		}
	}
	return strings.Join(names, " ")
}

func (d *driver) marked() map[string]string {
	marked := map[string]string{}
	for _, decided := range d.residue.marks.decisions(d.residue.outline.findings) {
		if decided.Action != triage.Undecided {
			marked[decided.Finding.Name] = strings.TrimSpace(triage.ActionNames[decided.Action] + " " + decided.Why)
		}
	}
	return marked
}

func file(name string, kind rules.Kind, severity rules.Severity, bytes int64) audit.Finding {
	return audit.Finding{
		Surface: audit.File, Name: name, Change: audit.Added, Outcome: audit.Found, Identity: "1",
		Kind: kind, Severity: severity, Bytes: bytes, Rule: string(kind), Risk: "The next task can read it.",
	}
}

func fewFindings() []audit.Finding {
	return []audit.Finding{
		file("/tmp/b", rules.Temp, rules.Low, 9000),
		file("/h/.netrc", rules.Credential, rules.Critical, 60),
		file("/tmp/a", rules.Temp, rules.Low, 10),
		file("/h/.history", rules.History, rules.Medium, 500),
	}
}

// manyFindings spreads n findings over the kinds, some loose and some in folders.
func manyFindings(n int) []audit.Finding {
	findings, kinds := make([]audit.Finding, n), rules.Kinds()[:4]
	for i := range findings {
		folder := i / 20
		if i%3 == 0 {
			folder = n + i
		}
		name := fmt.Sprintf("/workspace/build/%06d/unit-%06d.o", folder, i)
		findings[i] = file(name, kinds[i%len(kinds)], []rules.Severity{rules.Low, rules.Medium, rules.High}[i%3], int64(i%977))
	}
	return findings
}
