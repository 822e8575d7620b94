package tui

import (
	"fmt"
	"strings"

	"charm.land/bubbles/v2/key"
	tea "charm.land/bubbletea/v2"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/report"
	"github.com/scrub/scrub/internal/triage"
	"github.com/scrub/scrub/rules"
)

// review is the screen between choosing and acting.
type review struct {
	page page
	key  key.Binding // unset if there is nothing to do
	act  func() tea.Cmd
}

func (m *model) startReview() tea.Cmd {
	r := m.residue
	switch {
	case m.auditing || m.applying:
		m.notice = "Wait for the work in hand to end; the marks are kept."
		return nil
	case tallyOf(r.marks.actions).decided() == 0:
		m.notice = "Nothing is marked. Press s to scrub, p to keep or a to accept."
		return nil
	}
	r.planning = true // which holds back every key, so the marks stand still
	marks, findings := r.marks, r.outline.findings
	return func() tea.Msg {
		p := triage.NewPlan(marks.decisions(findings), m.session.observing, m.session.keepFor)
		return update(func() tea.Cmd {
			r.planning, r.held = false, nil // a "y" typed ahead has not seen the plan
			m.review = &review{page: page{title: "Review · nothing has happened yet", write: func(s *sheet) {
				s.summarise(p, m.session.policyFile)
				s.listPlan(p)
			}}}
			if !p.Empty() {
				m.review.key, m.review.act = m.keys.confirm, func() tea.Cmd { return m.apply(p) }
			}
			return nil
		})
	}
}

// summarise gives every consequence in the first few lines.
func (s *sheet) summarise(p *triage.Plan, policyFile string) {
	line := func(a triage.Action, name, text string) {
		if n := len(p.Steps[a]); n > 0 {
			if inside := len(p.Follow[a]); inside > 0 {
				text += fmt.Sprintf(" The same goes for %s inside.", count(inside, "finding"))
			}
			s.hang(s.action(a).Bold(true).Render(fit(name, 7))+fmt.Sprintf("%7s  ", number(n)), s.plain, text)
		}
	}
	line(triage.Scrub, "scrub", "Removed, or put back as in the baseline. Files are set aside as by scrub --verify; all else, and a task's credentials, go for good.")
	line(triage.Keep, "keep", "Added to "+safe(policyFile)+".")
	line(triage.Accept, "accept", "Made part of the baseline, for every later task.")
	line(triage.Undecided, "leave", "Not marked, and not touched.")
	if len(p.Refused) > 0 {
		s.hang(s.warn.Bold(true).Render("skip   ")+fmt.Sprintf("%7s  ", number(len(p.Refused))), s.plain, "Marked, but cannot be done; see below.")
	}
	s.paragraph()
	if risky := risky(p); risky > 0 {
		s.say(s.warn, fmt.Sprintf("The next task will get %s of high or critical severity that you keep or accept.", count(risky, "finding")))
	}
	s.rotate(p.Secrets(triage.Scrub))
	if kept := p.Secrets(triage.Keep); kept > 0 {
		s.say(s.warn, "Kept paths are still scanned, so the proof will fail on "+count(kept, "secret")+".")
	}
	if len(p.Steps[triage.Keep])+len(p.Steps[triage.Accept]) > 0 {
		s.say(s.plain, "The digest that --expect takes will change.")
	}
	switch {
	case p.Empty():
		s.say(s.plain, "So there is nothing to apply.")
	case p.Proves():
		s.say(s.plain, "Then, if an audit finds nothing left, the full proof of scrub --verify runs.")
	case p.Observing:
		s.say(s.plain, "Then an audit shows what is left.")
	default:
		s.say(s.plain, "Then an audit shows what is left. The full proof is not run: it would wipe that too.")
	}
}

func (s *sheet) rotate(secrets int) {
	if secrets > 0 {
		s.say(s.warn, count(secrets, "secret")+" to rotate: scrubbing revokes nothing.")
	}
}

func risky(p *triage.Plan) int {
	n := 0
	for _, steps := range [][]triage.Step{p.Steps[triage.Keep], p.Steps[triage.Accept], p.Follow[triage.Keep], p.Follow[triage.Accept]} {
		for _, st := range steps {
			if st.Finding.Severity.Rank() >= rules.High.Rank() {
				n++
			}
		}
	}
	return n
}

// list names every finding, those that need a second look first.
func (s *sheet) listPlan(p *triage.Plan) {
	s.skipped("Skip", p.Refused)
	if len(p.Steps[triage.Keep]) > 0 {
		s.heading("Keep")
	}
	for _, st := range p.Steps[triage.Keep] {
		s.hang("  ", s.good, subject(st.Keep))
		s.hang("  "+s.faint.Render("why = "), s.plain, `"`+safe(st.Keep.Why)+`"`)
	}
	s.steps("", p.Follow[triage.Keep], func(*audit.Finding) string { return "with it" })
	s.steps("Accept", p.Steps[triage.Accept], func(f *audit.Finding) string { return safe(f.Change) })
	s.steps("", p.Follow[triage.Accept], func(*audit.Finding) string { return "with it" })
	s.steps("Scrub", p.Steps[triage.Scrub], undoing)
	s.steps("", p.Follow[triage.Scrub], func(*audit.Finding) string { return "with it" })
	s.steps("Leave", p.Steps[triage.Undecided], func(f *audit.Finding) string { return safe(f.Change) })
}

// subject words what a [[keep]] entry names, much as the policy will.
func subject(k rules.Keep) string {
	var parts []string
	for _, field := range [][2]string{
		{"path", k.Path}, {"process", k.Process}, {"unit", k.Unit},
		{"mount", k.Mount}, {"variable", k.Variable}, {"container", k.Container},
	} {
		if field[1] != "" {
			parts = append(parts, field[0]+` = "`+safe(field[1])+`"`)
		}
	}
	if len(k.Args) > 0 {
		parts = append(parts, `args = ["`+safe(strings.Join(k.Args, `", "`))+`"]`)
	}
	return strings.Join(parts, ", ")
}

// steps lists findings under a heading, or under the one before if it is empty.
func (s *sheet) steps(heading string, steps []triage.Step, verb func(*audit.Finding) string) {
	if len(steps) > 0 && heading != "" {
		s.heading(heading)
	}
	s.each(len(steps), func(i int) string {
		f, extent := steps[i].Finding, ""
		if f.Files > 1 {
			extent = count(f.Files, "file") + ", " + report.Size(f.Bytes) + "  "
		}
		right := s.faint.Render(extent) + s.severity(f.Severity).Render(fit(safe(f.Severity), 8))
		width := min(s.width, readingWidth)
		return spread("  "+s.faint.Render(fit(verb(f), 9))+shorten(label(f, ""), width-20-len(extent)), right, width)
	})
}

// readingWidth keeps a table's columns within a glance of each other.
const readingWidth = 110

func (s *sheet) skipped(heading string, steps []triage.Step) {
	if len(steps) > 0 {
		s.heading(heading)
	}
	for _, st := range steps {
		s.hang("  ", s.warn, label(st.Finding, ""))
		s.hang("    ", s.plain, safe(st.Note))
	}
}

// apply carries out the plan under review, and shows the proof.
func (m *model) apply(p *triage.Plan) tea.Cmd {
	m.review, m.applying = nil, true
	m.session.begin("applying")
	clear(m.residue.marks.actions)
	m.proof.show(nil, nil)
	return tea.Batch(m.goTo(m.proof), func() tea.Msg {
		done, err := m.session.apply(p)
		return update(func() tea.Cmd {
			m.applying, m.residue.moved = false, false
			m.proof.show(done, err)
			if done.Report == nil {
				m.report = nil
				return nil
			}
			return m.adopt(done.Report)
		})
	})
}
