package tui

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"charm.land/bubbles/v2/key"
	tea "charm.land/bubbletea/v2"

	"github.com/scrub/scrub/internal/report"
	"github.com/scrub/scrub/scrub"
)

// heldRun is a run with what it has set aside.
type heldRun struct {
	name    string
	at      time.Time
	entries []scrub.HeldEntry // those that are most surely not a task's come first
	bytes   int64
}

// heldTab lists the runs that hold files, the latest first.
type heldTab struct {
	m *model
	table[heldRun]
	open *heldFolder // the run or the folder that is shown in its place, if any
}

func (t *heldTab) name() string { return "Held" }

func (t *heldTab) hints() []key.Binding {
	return slices.Insert(t.m.tableHints(), 2, relabel(t.m.keys.unfold, "open"))
}

func (t *heldTab) enter(bool) tea.Cmd {
	session := t.m.session
	if session == nil || session.machine == nil {
		return nil
	}
	return t.load(func() ([]heldRun, error) {
		paths, err := session.held()
		return heldRuns(paths), err
	})
}

// heldRuns groups paths by run, and keeps the order of the runs.
func heldRuns(paths []scrub.HeldPath) (runs []heldRun) {
	index := map[string]int{}
	for _, p := range paths {
		if _, known := index[p.Run]; !known {
			index[p.Run] = len(runs)
			runs = append(runs, heldRun{name: p.Run, at: p.At})
		}
		r := &runs[index[p.Run]]
		r.entries = append(r.entries, scrub.HeldEntry{HeldPath: p, Folder: p.Files > 0 || p.Kind == heldAttributes})
		r.bytes += p.Bytes
	}
	for _, r := range runs {
		slices.SortStableFunc(r.entries, func(a, b scrub.HeldEntry) int {
			return cmp.Or(slices.Index(makers, a.Whose)-slices.Index(makers, b.Whose), strings.Compare(a.Path, b.Path))
		})
	}
	return runs
}

func (t *heldTab) press(msg tea.KeyPressMsg) tea.Cmd {
	switch k := &t.m.keys; {
	case len(t.rows) == 0:
	case key.Matches(msg, k.unfold):
		r := &t.rows[t.cursor]
		t.open = &heldFolder{m: t.m, run: r.name}
		t.open.fill(r.entries)
	case key.Matches(msg, k.putBack):
		t.m.notice = "Press → to open the run, and choose a path."
	}
	return nil
}

func (t *heldTab) panel(outer size) []string {
	th, empty := t.m.theme, "Nothing is held. A scrub sets aside what may not be a task's, and a failed task's files."
	if t.m.session == nil {
		empty = "What is held stays on the machine that made the report."
	}
	return t.draw(th, outer, th.strong.Render("Held")+th.faint.Render(" · what runs have set aside, latest first"), empty, func(r *heldRun, width int) string {
		left := safe(r.name) + "  " + th.faint.Render(r.at.Local().Format("Jan _2 15:04")) + "  " + th.maker(r.entries[0].Whose)
		return spread(left, th.faint.Render(count(len(r.entries), "path")+", "+report.Size(r.bytes)), width)
	})
}

func (t *heldTab) detail() *page {
	return t.about(func(r *heldRun) page {
		return page{title: "Run " + safe(r.name), write: func(s *sheet) {
			s.field("held", when(r.at))
			s.field("copy", "scrub undo "+safe(r.name)+" --to DIR")
			s.each(len(r.entries), func(i int) string { return s.heldRow(&r.entries[i], "", min(s.width, readingWidth)) })
		}}
	})
}

// The kinds of a scrub.HeldPath, beside whole.
const (
	heldAttributes = "attributes"
	heldAbsence    = "absence"
)

// makers are the values of a scrub.HeldPath's Whose.
var makers = []string{"another", "unknown", "task"}

func (t *theme) maker(whose string) string {
	if whose == "another" {
		return t.warn.Render(report.Whose(whose))
	}
	return report.Whose(whose)
}

// heldRow names an entry of a folder, or by its whole path if the folder is "".
func (t *theme) heldRow(e *scrub.HeldEntry, folder string, width int) string {
	name, extent := e.Path, report.Size(e.Bytes)
	if folder != "" {
		name = e.Path[len(folder)+1:]
	}
	if e.Folder {
		name += "/"
	}
	switch {
	case e.Kind == heldAbsence:
		extent = "deleted"
	case e.Kind == heldAttributes:
		extent = "attributes"
	case e.Files > 0:
		extent = count(e.Files, "file")
	case e.Folder:
		extent = ""
	}
	right := t.faint.Render(extent) + "  " + fit(t.maker(e.Whose), 20)
	return spread(shorten(safe(name), width-len(extent)-23), right, width)
}
