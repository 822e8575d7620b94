package tui

import (
	"fmt"
	"slices"

	"charm.land/bubbles/v2/key"
	tea "charm.land/bubbletea/v2"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/triage"
)

// proofTab is the verdict with its evidence, and what the last plan did.
type proofTab struct {
	m       *model
	page    page
	applied *triage.Applied
	err     error
}

func newProofTab(m *model) *proofTab {
	p := &proofTab{m: m}
	p.page = page{title: "Proof", write: p.write}
	return p
}

func (p *proofTab) show(done *triage.Applied, err error) {
	p.applied, p.err, p.page.top = done, err, 0
	p.page.redo()
}

func (p *proofTab) name() string                  { return "Proof" }
func (p *proofTab) enter(again bool) tea.Cmd      { return p.m.residue.enter(again) }
func (p *proofTab) scroll(rows int)               { p.page.top += rows }
func (p *proofTab) press(tea.KeyPressMsg) tea.Cmd { return nil }
func (p *proofTab) detail() *page                 { return nil }

func (p *proofTab) hints() []key.Binding {
	return []key.Binding{p.m.keys.down, p.m.keys.up, p.m.refreshKey(), p.m.keys.nextTab}
}

func (p *proofTab) panel(outer size) []string {
	if progress := p.m.progress(); progress != "" {
		return p.m.theme.panel(outer, p.m.theme.strong.Render(p.page.title), "", []string{progress})
	}
	return p.page.render(p.m.theme, outer)
}

func (p *proofTab) write(s *sheet) {
	if p.err != nil {
		s.failure(p.err)
		s.paragraph()
	}
	r, done := p.m.report, p.applied
	if r != nil {
		s.verdictOf(r)
	}
	if done != nil {
		s.field("plan", summary(done))
		s.rotate(done.Secrets)
		s.warnings(done.Warnings)
		if !done.Proved && r != nil {
			s.field("proof", "An audit only. The full proof of scrub --verify wipes whatever is left, so it was not run.")
		}
		s.skipped("Not done", done.Skipped)
	}
	if r != nil {
		s.evidence(r)
	}
	if done != nil {
		s.steps("Kept", done.Kept, func(*audit.Finding) string { return "kept" })
		s.steps("Accepted", done.Accepted, func(*audit.Finding) string { return "accepted" })
		s.steps("Scrubbed", done.Scrubbed, func(f *audit.Finding) string { return safe(f.Outcome) })
	}
}

func summary(done *triage.Applied) string {
	var parts []string
	for _, part := range []struct {
		steps []triage.Step
		were  string
	}{{done.Scrubbed, "scrubbed"}, {done.Kept, "kept"}, {done.Accepted, "accepted"}, {done.Skipped, "not done"}} {
		if len(part.steps) > 0 {
			parts = append(parts, number(len(part.steps))+" "+part.were)
		}
	}
	if parts == nil {
		return "nothing was done"
	}
	return join(parts...)
}

func (s *sheet) verdictOf(r *audit.Report) {
	left := 0
	for i := range r.Findings {
		if r.Findings[i].Remains() {
			left++
		}
	}
	verdict, residue := r.Verdict(), "no residue found"
	if left > 0 {
		residue = count(left, "finding") + " on the machine"
	}
	s.line(s.faint.Render(fit("verdict", 9)) + join(s.verdict(verdict).Render(string(verdict)), residue))
	s.hang(s.faint.Render(fit("retired", 9)), s.bad, safe(r.Retired))
	s.field("next", safe(r.Next))
}

// evidence gives the checks in brief, then what weakens them, then their rows.
func (s *sheet) evidence(r *audit.Report) {
	s.paragraph()
	for _, check := range r.Checks {
		s.hang(s.result(check.Result).Render(fit(safe(check.Result), 9))+s.strong.Render(fit(safe(check.Name), 14)), s.plain, safe(check.Detail))
		if check.Detail == "" {
			s.line(s.result(check.Result).Render(fit(safe(check.Result), 9)) + s.strong.Render(safe(check.Name)))
		}
	}
	s.paragraph()
	for _, gap := range r.Gaps {
		if !gap.Acknowledged {
			s.hang(s.warn.Render(fit("gap", 9)), s.plain, safe(gap.Name)+": "+safe(gap.Why))
		}
	}
	s.warnings(r.Warnings)
	s.paragraph()
	s.field("report", join(safe(r.Command), safe(r.User), when(r.Started), seconds(r.Seconds)))
	s.field("baseline", when(r.Recorded))
	s.field("digest", safe(r.Digest))
	for _, check := range r.Checks {
		s.rowsOf(check)
	}
}

func (s *sheet) warnings(all []string) {
	for _, warning := range all {
		s.hang(s.warn.Render(fit("warning", 9)), s.plain, safe(warning))
	}
}

func (s *sheet) rowsOf(check audit.Check) {
	if len(check.Rows) == 0 {
		return
	}
	s.heading("The " + safe(check.Name) + " check")
	rank := []audit.Result{audit.CheckFailed, audit.CheckUnproven, audit.CheckPassed, audit.NotApplicable}
	rows := slices.SortedStableFunc(slices.Values(check.Rows), func(a, b audit.Row) int {
		return slices.Index(rank, a.Result) - slices.Index(rank, b.Result)
	})
	for _, row := range rows {
		result := safe(row.Result)
		if row.Result == audit.NotApplicable {
			result = "n/a"
		}
		s.hang("  "+s.result(row.Result).Render(fit(result, 9)), s.plain, join(safe(row.Name), safe(row.Detail)))
	}
}

func seconds(took float64) string {
	if took <= 0 {
		return ""
	}
	return fmt.Sprintf("%.2f s", took)
}
