package tui

import (
	"math"

	"charm.land/bubbles/v2/key"
	"charm.land/bubbles/v2/textinput"
	tea "charm.land/bubbletea/v2"
)

// receive acts on a key, or holds it back until its turn. Only an interrupt overtakes.
func (m *model) receive(msg tea.KeyPressMsg) tea.Cmd {
	switch {
	case key.Matches(msg, m.keys.interrupt):
		return tea.Quit
	case m.residue.hold(msg):
		return nil
	}
	return m.press(msg)
}

// press hands a key to whatever is in front.
func (m *model) press(msg tea.KeyPressMsg) tea.Cmd {
	if m.prompt != nil {
		return m.answer(msg)
	}
	k := &m.keys
	wasLeaving := m.leaving
	m.notice, m.leaving = "", false
	if p := m.front(); p != nil {
		return m.pressPage(p, msg)
	}
	switch {
	case key.Matches(msg, k.quit):
		return m.quit(wasLeaving)
	case key.Matches(msg, k.help):
		m.help = m.helpPage()
	case key.Matches(msg, k.nextTab):
		return m.goTo(m.tabs[(m.current+1)%len(m.tabs)])
	case key.Matches(msg, k.prevTab):
		return m.goTo(m.tabs[(m.current+len(m.tabs)-1)%len(m.tabs)])
	case key.Matches(msg, k.goTab):
		return m.goTo(m.tabs[msg.String()[0]-'1'])
	case key.Matches(msg, k.refresh):
		return m.tab().enter(true)
	case m.refuses(msg):
	default:
		return m.pressTab(msg)
	}
	return nil
}

func (m *model) pressTab(msg tea.KeyPressMsg) tea.Cmd {
	k, detail := &m.keys, m.tab().detail()
	listSize, detailSize := m.layout()
	switch rows := m.motion(msg, listSize); {
	case rows != 0:
		m.tab().scroll(rows)
	case detail != nil && key.Matches(msg, k.open):
		m.zoomed = true
	case detail != nil && key.Matches(msg, k.detailDown):
		detail.top += max(detailSize.inside().height/2, 1)
	case detail != nil && key.Matches(msg, k.detailUp):
		detail.top -= max(detailSize.inside().height/2, 1)
	default:
		return m.tab().press(msg)
	}
	return nil
}

// front returns the page that covers the tabs, or nil.
func (m *model) front() *page {
	switch {
	case m.help != nil:
		return m.help
	case m.review != nil:
		return &m.review.page
	case m.zoomed:
		return m.tab().detail()
	}
	return nil
}

func (m *model) pressPage(p *page, msg tea.KeyPressMsg) tea.Cmd {
	k := &m.keys
	closes := key.Matches(msg, k.back, k.quit, k.fold)
	switch rows := m.motion(msg, m.body()); {
	case rows != 0:
		p.top += rows
	case m.help != nil:
		if closes || key.Matches(msg, k.help) {
			m.help = nil
		}
	case key.Matches(msg, k.help):
		m.help = m.helpPage()
	case m.review != nil && closes:
		m.review = nil
	case m.review != nil:
		if key.Matches(msg, m.review.key) {
			return m.review.act()
		}
	case closes || key.Matches(msg, k.open):
		m.zoomed = false
	case m.refuses(msg):
	case key.Matches(msg, k.scrub, k.keep, k.accept, k.unmark, k.putBack):
		m.zoomed = false
		return m.tab().press(msg)
	}
	return nil
}

// motion returns how many rows a key moves down in a panel, or 0.
func (m *model) motion(msg tea.KeyPressMsg, outer size) int {
	switch k := &m.keys; {
	case key.Matches(msg, k.up):
		return -1
	case key.Matches(msg, k.down):
		return 1
	case key.Matches(msg, k.pageUp):
		return -outer.inside().height
	case key.Matches(msg, k.pageDown):
		return outer.inside().height
	case key.Matches(msg, k.top):
		return -allRows
	case key.Matches(msg, k.bottom):
		return allRows
	}
	return 0
}

// allRows is a motion to the very end.
const allRows = math.MaxInt32

// refuses says why, if the key is one that this session has turned off.
func (m *model) refuses(msg tea.KeyPressMsg) bool {
	if m.locked == "" {
		return false
	}
	for _, b := range m.keys.acting() {
		b.SetEnabled(true)
		if key.Matches(msg, b) {
			m.notice = "Nothing can be changed: " + m.locked + "."
			return true
		}
	}
	return false
}

func (m *model) quit(insisted bool) tea.Cmd {
	switch pending := tallyOf(m.residue.marks.actions).decided(); {
	case m.applying:
		m.notice = "The machine is being changed. Press ctrl+c to stop it and quit."
	case pending > 0 && !insisted:
		m.notice, m.leaving = count(pending, "mark")+" not applied. Press r to review, or q again to quit.", true
	default:
		return tea.Quit
	}
	return nil
}

// prompt is a question in the footer.
type prompt struct {
	input  textinput.Model
	typed  func(text string)      // after every edit; may be nil
	submit func(text string) bool // reports whether the answer will do
	cancel func()                 // may be nil
}

func (m *model) ask(question, placeholder, text string, p prompt) {
	p.input = textinput.New()
	p.input.Prompt, p.input.Placeholder, p.input.CharLimit = question, placeholder, 300
	p.input.KeyMap.Paste.SetEnabled(false) // it would run xclip from a PATH that a task may have reached
	p.input.SetVirtualCursor(false)
	p.input.SetStyles(textinput.Styles{Focused: textinput.StyleState{Prompt: m.theme.accent, Placeholder: m.theme.faint}})
	p.input.SetValue(text)
	p.input.Focus()
	m.prompt = &p
}

func (m *model) answer(msg tea.KeyPressMsg) tea.Cmd {
	switch p := m.prompt; {
	case key.Matches(msg, m.keys.submit):
		if p.submit(p.input.Value()) {
			m.prompt = nil
		}
	case key.Matches(msg, m.keys.back):
		m.prompt = nil
		if p.cancel != nil {
			p.cancel()
		}
	default:
		return m.edit(msg)
	}
	return nil
}

func (m *model) edit(msg tea.Msg) (cmd tea.Cmd) {
	p := m.prompt
	p.input, cmd = p.input.Update(msg)
	if p.typed != nil {
		p.typed(p.input.Value())
	}
	return cmd
}
