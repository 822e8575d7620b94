package tui

import (
	"path"
	"strings"

	"charm.land/bubbles/v2/key"
	tea "charm.land/bubbletea/v2"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/scrub"
)

// folderTab shows the entries of an added folder in place of the residue, in which the
// folder is one finding.
type folderTab struct {
	m      *model
	folder audit.Finding
	outer  *folderTab
	table[folderEntry]
	looking bool
}

type folderEntry struct {
	name       string // a folder's ends in a slash
	asked      bool
	inspection *scrub.Inspection
	err        error
}

func (m *model) openFolder(f audit.Finding) tea.Cmd {
	t := &folderTab{m: m, folder: f, outer: m.folder}
	m.folder = t
	return t.enter(true)
}

func (t *folderTab) name() string { return t.m.residue.name() }

func (t *folderTab) hints() []key.Binding {
	k := &t.m.keys
	return []key.Binding{k.down, k.up, k.unfold, k.open, k.back}
}

func (t *folderTab) enter(bool) tea.Cmd {
	session, folder := t.m.session, t.folder
	return t.load(func() (entries []folderEntry, err error) {
		listing, err := session.inspect(folder)
		for i := 0; err == nil && i < len(listing.Lines); i++ {
			entries = append(entries, folderEntry{name: listing.Lines[i]})
		}
		return entries, err
	})
}

// findingOf returns an entry's own finding, or else one like the folder's. Its kind decides what is masked.
func (t *folderTab) findingOf(e *folderEntry) audit.Finding {
	f := t.folder
	f.Name = path.Join(f.Name, e.name)
	for _, own := range t.m.residue.outline.findings {
		if own.Surface == audit.File && own.Name == f.Name && own.Fingerprint == "" {
			return own
		}
	}
	return f
}

func (t *folderTab) press(msg tea.KeyPressMsg) tea.Cmd {
	switch k := &t.m.keys; {
	case key.Matches(msg, k.back, k.fold):
		t.m.folder = t.outer
	case key.Matches(msg, k.acting()...):
		t.m.notice = "An added folder is scrubbed or kept whole. Press esc to go back to it."
	case !key.Matches(msg, k.unfold) || len(t.rows) == 0:
	case strings.HasSuffix(t.rows[t.cursor].name, "/"):
		return t.m.openFolder(t.findingOf(&t.rows[t.cursor]))
	default:
		t.m.zoomed = true
	}
	return nil
}

// catchUp looks at the cursor's entry. It may be called on nil.
func (t *folderTab) catchUp() tea.Cmd {
	if t == nil || len(t.rows) == 0 || t.looking || t.rows[t.cursor].asked {
		return nil
	}
	e := &t.rows[t.cursor]
	e.asked, t.looking = true, true
	session, f := t.m.session, t.findingOf(e)
	return func() tea.Msg {
		inspection, err := session.inspect(f)
		return update(func() tea.Cmd {
			e.inspection, e.err, t.looking = inspection, err, false
			t.page.redo()
			return nil
		})
	}
}

func (t *folderTab) panel(outer size) []string {
	th := t.m.theme
	title := th.strong.Render("In " + shorten(safe(t.folder.Name), max(outer.inside().width-8, 1)))
	return t.draw(th, outer, title, "It is empty, or has gone.", func(e *folderEntry, width int) string { return shorten(safe(e.name), width) })
}

func (t *folderTab) detail() *page {
	return t.about(func(e *folderEntry) page {
		return page{title: safe(e.name), write: func(s *sheet) {
			if e.err != nil {
				s.say(s.warn, "Cannot show it: "+safe(e.err.Error()))
			} else if e.inspection != nil {
				s.inspection(e.inspection)
			}
		}}
	})
}

func isAddedFolder(f *audit.Finding) bool {
	return f != nil && f.Change == audit.Added && f.Files > 0 && strings.HasPrefix(f.Name, "/")
}
