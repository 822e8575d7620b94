package tui

import (
	"fmt"
	"slices"
	"strings"

	"charm.land/bubbles/v2/key"
	tea "charm.land/bubbletea/v2"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/triage"
)

// mostKeeps bounds the entries that one plan adds to the policy, which people read.
const mostKeeps = 200

// residueTab is the tree of findings, and the marks on them.
type residueTab struct {
	m *model
	tree
	marks marks
	about findingDetail

	findings []audit.Finding // the latest; the outline may be behind
	wanted   query
	stale    bool // findings changed since the last outline was begun
	building bool
	planning bool
	held     []tea.KeyPressMsg
}

func newResidueTab(m *model) *residueTab {
	r := &residueTab{m: m}
	r.show(newOutline(nil, query{}), nil)
	return r
}

func (r *residueTab) name() string { return "Residue" }

func (r *residueTab) enter(again bool) tea.Cmd {
	if again && r.m.session != nil {
		return r.m.audit()
	}
	return nil
}

func (r *residueTab) add(found []audit.Finding) {
	if len(found) > 0 {
		r.findings, r.stale = append(r.findings, found...), true
	}
}

func (r *residueTab) replace(findings []audit.Finding) {
	r.findings, r.stale = slices.Clip(findings), true
}

// behind reports whether the outline is not yet what the user has asked for.
// Findings that are still streaming in do not count.
func (r *residueTab) behind() bool {
	return r.wanted != r.query || (r.stale || r.building) && !r.m.auditing
}

// takesKeys reports whether a key would now do what the user meant. A prompt
// needs no outline, but a quick "/tmp", enter, "S" would mark what the filter was
// meant to leave out.
func (r *residueTab) takesKeys() bool {
	return r.m.prompt != nil || !r.behind() && !r.planning
}

// hold queues a key that cannot be taken yet, or that was typed after such a key.
func (r *residueTab) hold(msg tea.KeyPressMsg) bool {
	if len(r.held) == 0 && r.takesKeys() {
		return false
	}
	r.held = append(r.held, msg)
	return true
}

// catchUp starts whatever the last change made necessary: an outline, the keys
// held for it, or a look at the cursor's finding.
func (r *residueTab) catchUp() tea.Cmd {
	var cmds []tea.Cmd
	for len(r.held) > 0 && r.takesKeys() {
		next := r.held[0]
		r.held = r.held[1:]
		cmds = append(cmds, r.m.press(next))
	}
	if !r.building && (r.stale || r.wanted != r.query) {
		r.building, r.stale = true, false
		findings, wanted := r.findings, r.wanted
		cmds = append(cmds, func() tea.Msg {
			o := newOutline(findings, wanted)
			return update(func() tea.Cmd { r.adopt(o); return nil })
		})
	}
	return tea.Batch(append(cmds, r.inspect())...)
}

func (r *residueTab) adopt(o *outline) {
	var same *node
	if f := r.cursor.finding; f != nil {
		at := slices.IndexFunc(o.ids, func(id int32) bool {
			g := &o.findings[id]
			return g.Name == f.Name && g.Surface == f.Surface && g.Line == f.Line
		})
		if at >= 0 {
			same = &o.leaves[o.ids[at]]
		}
	}
	var lost int
	r.marks, lost = r.marks.carry(r.outline.findings, o)
	if lost > 0 {
		r.m.notice = count(lost, "mark") + " dropped: what was marked has changed or gone."
	}
	if o.query.order != r.query.order {
		r.moved = false
	}
	r.building = false
	r.show(o, same)
}

func (r *residueTab) scroll(rows int) {
	r.moved = true
	switch rows {
	case -allRows:
		r.cursor = r.root
	case allRows:
		r.cursor, r.line = r.last(r.root), allRows
	default:
		r.move(rows)
	}
}

func (r *residueTab) press(msg tea.KeyPressMsg) tea.Cmd {
	k := &r.m.keys
	switch {
	case key.Matches(msg, k.filter):
		r.askFilter()
	case key.Matches(msg, k.back):
		r.wanted.filter = ""
	case key.Matches(msg, k.order):
		r.wanted.order = (r.wanted.order + 1) % orders
	case key.Matches(msg, k.review):
		return r.m.startReview()
	case key.Matches(msg, k.unfold) && r.m.session != nil && isAddedFolder(r.cursor.finding):
		return r.m.openFolder(*r.cursor.finding)
	case key.Matches(msg, k.putBack):
		r.m.notice = "Press 6 for what is held, and can be put back."
	case key.Matches(msg, k.acting()...):
		r.moved = true
		r.mark(msg)
	default:
		r.moved = true
		r.navigate(msg)
	}
	return nil
}

func (r *residueTab) height() int {
	outer, _ := r.m.layout()
	return outer.inside().height
}

func (r *residueTab) navigate(msg tea.KeyPressMsg) {
	k, n := &r.m.keys, r.cursor
	switch {
	case key.Matches(msg, k.fold) && n.level != findingLevel && !r.folded(n):
		r.setFolded(n, true)
	case key.Matches(msg, k.fold):
		r.jump(n.parent, r.height())
	case key.Matches(msg, k.unfold) && n.level == findingLevel:
		r.m.zoomed = true
	case key.Matches(msg, k.unfold) && !r.folded(n):
		r.move(1)
	case key.Matches(msg, k.toggle) && n.level == findingLevel:
		r.jump(n.parent, r.height())
		r.setFolded(n.parent, true)
	case key.Matches(msg, k.unfold, k.toggle):
		r.setFolded(n, !r.folded(n))
	case key.Matches(msg, k.foldAll, k.unfoldAll):
		r.setAllFolded(key.Matches(msg, k.foldAll))
	case key.Matches(msg, k.nextKind):
		r.jumpKind(1, r.height())
	case key.Matches(msg, k.prevKind):
		r.jumpKind(-1, r.height())
	}
}

func (r *residueTab) mark(msg tea.KeyPressMsg) {
	switch k := &r.m.keys; {
	case r.m.applying:
		r.m.notice = "The plan is being applied."
	case key.Matches(msg, k.scrub):
		r.decide(triage.Scrub)
	case key.Matches(msg, k.accept):
		r.decide(triage.Accept)
	case key.Matches(msg, k.unmark):
		r.decide(triage.Undecided)
	case key.Matches(msg, k.keep):
		r.askWhy()
	case key.Matches(msg, k.scrubRest):
		r.marks.setRest(r.root, triage.Scrub)
	case key.Matches(msg, k.unmarkAll):
		clear(r.marks.actions)
	}
	r.about.page.redo()
}

func (r *residueTab) decide(a triage.Action) {
	r.marks.set(r.cursor, a)
	r.advance()
}

// advance moves on from a finding that was just marked.
func (r *residueTab) advance() {
	if r.cursor.level != findingLevel {
		return
	}
	for rows, n := 1, r.next(r.cursor); n != nil; rows, n = rows+1, r.next(n) {
		if n.level == findingLevel || r.folded(n) { // not a heading, which a repeated key would mark whole
			r.move(rows)
			return
		}
	}
}

func (r *residueTab) askFilter() {
	before := r.wanted.filter
	r.m.ask("Filter: ", "words in a name, kind, severity or rule; !word hides", before, prompt{
		typed:  func(text string) { r.wanted.filter = strings.TrimSpace(text) },
		submit: func(string) bool { return true },
		cancel: func() { r.wanted.filter = before },
	})
}

func (r *residueTab) askWhy() {
	n := r.cursor
	switch others := tallyOf(r.marks.actions)[triage.Keep] - r.marks.under(n)[triage.Keep]; {
	case n.size() == 0:
		return
	case r.m.auditing: // the row could stand for something else by the time of the answer
		r.m.notice = "Wait for the audit to end before keeping."
		return
	case others+n.size() > mostKeeps:
		r.m.notice = fmt.Sprintf("A plan keeps at most %d. Accept these, or put a [[keep]] glob in the policy.", mostKeeps)
		return
	}
	question := "Why keep it? "
	if n.size() > 1 {
		question = fmt.Sprintf("Why keep these %d? ", n.size())
	}
	r.m.ask(question, "the reason goes into the policy", "", prompt{submit: func(why string) bool {
		why = strings.TrimSpace(why)
		if why != "" {
			r.marks.keep(r.cursor, why)
			r.about.page.redo()
			r.advance()
		}
		return why != ""
	}})
}

func (r *residueTab) hints() []key.Binding {
	k := &r.m.keys
	switch {
	case len(r.findings) == 0:
		return []key.Binding{r.m.refreshKey(), k.nextTab}
	case r.m.locked != "":
		return []key.Binding{k.open, k.filter, k.order, k.toggle, k.nextTab}
	}
	return []key.Binding{k.scrub, k.keep, k.accept, k.review, k.open, k.filter, k.order, k.scrubRest, k.unmark, k.toggle}
}
