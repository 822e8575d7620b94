package tui

import (
	"time"

	"charm.land/bubbles/v2/key"
	tea "charm.land/bubbletea/v2"

	"github.com/scrub/scrub/audit"
)

// tab is one of the screens named in the top line.
type tab interface {
	name() string
	// enter is called whenever the tab comes on screen, or is to be refreshed.
	enter(again bool) tea.Cmd
	// scroll moves the cursor by that many rows.
	scroll(rows int)
	press(msg tea.KeyPressMsg) tea.Cmd
	// panel draws the list, or the whole screen if there is no detail.
	panel(outer size) []string
	// detail returns the page about the cursor's row, or nil if the tab has none.
	detail() *page
	hints() []key.Binding
}

// model is the whole interface. Slow work runs in a tea.Cmd and ends in an
// update; nothing else changes the model.
type model struct {
	folder  *folderTab // the added folder that is open, if any
	session *session   // nil for a saved report
	source  string     // what is being looked at, for the top line
	locked  string     // why nothing may be changed, if so

	keys  keyMap
	theme *theme
	size  size

	residue   *residueTab
	survivors *survivorsTab
	journal   *journalTab
	runs      *runsTab
	proof     *proofTab
	held      *heldTab
	tabs      []tab
	current   int

	zoomed bool    // the detail has the whole screen
	help   *page   // over everything, if set
	review *review // over the tabs, if set
	prompt *prompt // in the footer, if set
	notice string  // in the footer, until the next key

	report   *audit.Report // the latest that is complete
	verdict  audit.Verdict // its verdict, which takes a pass over the findings
	auditing bool
	outdated bool // the machine has changed since the audit in hand began
	applying bool
	leaving  bool // q was pressed with marks pending
	ticking  bool
	frame    int
}

// update is the end of a piece of slow work. It runs on the interface's goroutine.
type update func() tea.Cmd

const frameTime = 100 * time.Millisecond

func newModel(s *session, source, locked string) *model {
	m := &model{session: s, source: source, locked: locked, keys: newKeyMap(locked != ""), theme: newTheme(true)}
	m.residue, m.survivors, m.journal, m.proof = newResidueTab(m), &survivorsTab{m: m}, &journalTab{m: m}, newProofTab(m)
	m.runs, m.held = &runsTab{m: m}, &heldTab{m: m}
	m.tabs = []tab{m.residue, m.survivors, m.journal, m.runs, m.proof, m.held}
	return m
}

func (m *model) tab() tab {
	switch t := m.tabs[m.current]; {
	case t == m.residue && m.folder != nil:
		return m.folder
	case t == m.held && m.held.open != nil:
		return m.held.open
	default:
		return t
	}
}

func (m *model) Init() tea.Cmd {
	if m.session == nil {
		return tea.Batch(tea.RequestBackgroundColor, m.adopt(m.report))
	}
	return tea.Batch(tea.RequestBackgroundColor, m.audit(), m.tick())
}

func (m *model) Update(msg tea.Msg) (tea.Model, tea.Cmd) {
	var cmd tea.Cmd
	switch msg := msg.(type) {
	case tea.WindowSizeMsg:
		m.size = size{msg.Width, msg.Height}
	case tea.BackgroundColorMsg:
		m.theme = newTheme(msg.IsDark())
	case tea.KeyPressMsg:
		cmd = m.receive(msg)
	case tea.PasteMsg:
		if m.prompt != nil {
			cmd = m.edit(msg)
		}
	case update:
		cmd = msg()
	}
	return m, tea.Batch(cmd, m.residue.catchUp(), m.runs.catchUp(), m.folder.catchUp(), m.held.open.catchUp(), m.tick())
}

// tick collects what the machine has said meanwhile, for as long as it is working.
func (m *model) tick() tea.Cmd {
	if m.ticking || !m.auditing && !m.applying && !m.journal.watching {
		return nil
	}
	m.ticking = true
	return tea.Tick(frameTime, func(time.Time) tea.Msg {
		return update(func() tea.Cmd {
			m.ticking = false
			m.frame++
			if m.auditing {
				m.residue.add(m.session.found.drain())
			}
			m.journal.collect()
			return nil
		})
	})
}

// audit looks at the machine again. The first audit fills the tree as it goes;
// a later one replaces it at the end, so that marks and the cursor stay put.
func (m *model) audit() tea.Cmd {
	if m.auditing || m.applying {
		return nil
	}
	m.auditing = true
	m.session.begin("auditing")
	stream := len(m.residue.findings) == 0
	return func() tea.Msg {
		report, err := m.session.audit(stream)
		return update(func() tea.Cmd {
			m.auditing = false
			m.session.found.drain()
			if m.outdated {
				m.outdated = false
				return m.audit()
			}
			m.proof.show(nil, err)
			if err != nil {
				m.report = nil
				return m.goTo(m.proof)
			}
			return m.adopt(report)
		})
	}
}

// auditAgain follows a change, which an audit in hand may have missed.
func (m *model) auditAgain() tea.Cmd {
	m.outdated = m.auditing
	return m.audit()
}

// adopt makes a report the one that every tab shows.
func (m *model) adopt(report *audit.Report) tea.Cmd {
	m.report, m.verdict = report, report.Verdict()
	m.residue.replace(report.Findings)
	m.survivors.forget()
	m.proof.page.redo()
	return m.tab().enter(false)
}

func (m *model) goTo(t tab) tea.Cmd {
	for i := range m.tabs {
		if m.tabs[i] == t {
			m.current, m.zoomed = i, false
		}
	}
	return t.enter(false)
}
