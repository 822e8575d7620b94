package tui

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"charm.land/bubbles/v2/key"
	tea "charm.land/bubbletea/v2"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/report"
	"github.com/scrub/scrub/internal/runlog"
	"github.com/scrub/scrub/internal/triage"
)

// run is a past run. Its findings are read when the cursor comes to it.
type run struct {
	*audit.Receipt
	asked    bool
	findings []triage.Step
	err      error
}

// runsTab lists the retained runs, the latest first.
type runsTab struct {
	m *model
	table[run]
	reading bool
}

func (t *runsTab) name() string         { return "Runs" }
func (t *runsTab) hints() []key.Binding { return t.m.tableHints() }

func (t *runsTab) enter(bool) tea.Cmd {
	if t.m.session == nil || t.m.session.machine == nil {
		return nil
	}
	session := t.m.session
	return t.load(func() ([]run, error) {
		receipts, err := session.receipts()
		var runs []run
		for _, receipt := range slices.Backward(receipts) {
			runs = append(runs, run{Receipt: receipt})
		}
		return runs, err
	})
}

// catchUp reads the findings of the cursor's run.
func (t *runsTab) catchUp() tea.Cmd {
	if len(t.rows) == 0 || t.reading {
		return nil
	}
	r := &t.rows[t.cursor]
	if r.asked || r.NamesDropped || r.Ended.IsZero() {
		return nil
	}
	r.asked, t.reading = true, true
	session, name := t.m.session, r.Run
	return func() tea.Msg {
		findings, err := recordedFindings(session, name)
		return update(func() tea.Cmd {
			r.findings, r.err, t.reading = findings, err, false
			t.page.redo()
			return nil
		})
	}
}

func recordedFindings(s *session, run string) ([]triage.Step, error) {
	saved, err := s.report(run)
	if saved == nil {
		return nil, err
	}
	steps := make([]triage.Step, len(saved.Findings))
	for i := range steps {
		steps[i].Finding = &saved.Findings[i]
	}
	return steps, nil
}

func (t *runsTab) panel(outer size) []string {
	th, empty := t.m.theme, "No runs are recorded. scrub run, scrub begin and scrub --verify each leave one."
	if t.m.session == nil {
		empty = "Past runs stay on the machine that made the report."
	}
	return t.draw(th, outer, th.strong.Render("Runs")+th.faint.Render(" · latest first"), empty, func(r *run, _ int) string {
		found, verdict := 0, th.warn.Render(fit("open", 22))
		for _, n := range r.Residue {
			found += n
		}
		if r.Verdict != "" {
			verdict = th.verdict(audit.Verdict(r.Verdict)).Render(fit(safe(r.Verdict), 9)) + fmt.Sprintf("%7s found", number(found))
		}
		return fmt.Sprintf("%s  %s  %s%s  %s", safe(r.Run), th.faint.Render(r.Started.Local().Format("Jan _2 15:04")),
			fit(safe(r.Command), 7), verdict, join(safe(r.Labels.Repository), safe(r.Job), safe(r.Program)))
	})
}

func (t *runsTab) detail() *page {
	return t.about(func(r *run) page { return page{title: "Run " + safe(r.Run), write: r.write} })
}

func (r *run) write(s *sheet) {
	took := "not ended"
	if !r.Ended.IsZero() {
		took = "took " + r.Ended.Sub(r.Started).Round(10*time.Millisecond).String()
	}
	s.field("started", join(when(r.Started), took))
	s.field("for", safe(join(r.Labels.Repository, r.Labels.Team, r.Labels.Trust, r.Job)))
	exit := ""
	if result := runlog.JobResult(r.Receipt); result != "" {
		exit = "result: " + string(result)
	} else if r.Exit != nil {
		exit = fmt.Sprint("exit ", *r.Exit)
	}
	s.field("task", safe(join(r.Program, exit, r.CutOff, r.Ceiling)))
	for _, wire := range r.Tripwires {
		s.hang(s.bad.Render(fit("tripwire", 9)), s.plain, safe(wire)+" was opened")
	}
	for _, c := range r.Connections {
		s.field("host", safe(report.Connection(c)))
	}
	s.field("residue", pairs(r.Residue))
	s.field("checks", pairs(r.Checks))
	if r.Transient > 0 {
		s.field("journal", count(r.Transient, "file")+" came and went")
	}
	if r.Outputs != nil {
		s.field("outputs", safe(join(count(r.Outputs.Files, "file"), report.Size(r.Outputs.Bytes), r.Outputs.Path, r.Outputs.Incomplete)))
	}
	for _, token := range r.Secrets {
		if !token.Revoked {
			s.hang(s.bad.Render(fit("token", 9)), s.plain, safe(join(token.Name+" was not revoked", token.Why)))
		}
	}
	switch {
	case r.NamesDropped:
		s.field("findings", "Only counts were kept, since the next task could have read the names.")
	case r.err != nil:
		s.field("findings", safe(r.err.Error()))
	}
	s.steps("Findings", r.findings, func(f *audit.Finding) string { return safe(f.Outcome) })
	s.paragraph()
	for _, what := range r.Unobserved {
		s.field("unseen", safe(what))
	}
	s.field("digest", safe(r.Baseline))
	s.field("more", "scrub log "+safe(r.Run))
}

func pairs[V int | string](values map[string]V) string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(values)) {
		parts = append(parts, fmt.Sprint(name, " ", values[name]))
	}
	return safe(join(parts...))
}
