package tui

import (
	"image/color"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"

	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/x/ansi"
	"pgregory.net/rapid"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/rules"
	"github.com/scrub/scrub/watch"
)

func TestKeysShapeTheTree(t *testing.T) {
	for keys, want := range map[string]string{
		"":                     "credential >/h/.netrc history /h/.history temp /tmp/a /tmp/b",
		"j down k":             "credential /h/.netrc >history /h/.history temp /tmp/a /tmp/b",
		"G h left":             "credential /h/.netrc history /h/.history >temp",
		"- ] ] l l":            "credential history temp >/tmp/a /tmp/b",
		"G [ [ space":          "credential /h/.netrc >history temp /tmp/a /tmp/b",
		"o":                    "temp >/tmp/b /tmp/a history /h/.history credential /h/.netrc",
		"/TMP space !/a enter": "temp >/tmp/b",
		"/critical enter":      "credential >/h/.netrc",
		"/tmp/b enter esc":     "credential /h/.netrc history /h/.history temp /tmp/a >/tmp/b",
		"/tmp esc":             "credential >/h/.netrc history /h/.history temp /tmp/a /tmp/b",
	} {
		d := drive(t, fewFindings()...)
		d.keys(keys)
		if d.outlineRows() != want {
			t.Errorf("after %q:\n got %s\nwant %s", keys, d.outlineRows(), want)
		}
	}
}

func TestMarks(t *testing.T) {
	for keys, want := range map[string]map[string]string{
		"s s":                      {"/h/.netrc": "scrub", "/h/.history": "scrub"},
		"G h a j u":                {"/tmp/b": "accept"},
		"p enter ours enter S":     {"/h/.netrc": "keep ours", "/h/.history": "scrub", "/tmp/a": "scrub", "/tmp/b": "scrub"},
		"p ours esc":               {},
		"g s U":                    {},
		"/tmp enter S esc":         {"/tmp/a": "scrub", "/tmp/b": "scrub"}, // typed ahead of the filter
		"p ours enter /zz enter o": {"/h/.netrc": "keep ours"},
	} {
		d := drive(t, fewFindings()...)
		d.keys(keys)
		if !maps.Equal(d.marked(), want) {
			t.Errorf("after %q: got %v, want %v", keys, d.marked(), want)
		}
	}
}

func TestAMarkDoesNotPassToWhatChanged(t *testing.T) {
	d := drive(t, fewFindings()...)
	d.keys("S")
	later := append(fewFindings(), file("/tmp/new", rules.Temp, rules.Low, 1))
	later[0].Identity = "2"
	slices.Reverse(later)
	d.send(update(func() tea.Cmd { return d.adopt(&audit.Report{Findings: later}) }))
	d.settle()
	if want := map[string]string{"/h/.netrc": "scrub", "/h/.history": "scrub", "/tmp/a": "scrub"}; !maps.Equal(d.marked(), want) {
		t.Errorf("got %v, want %v", d.marked(), want)
	}
	d.sees("1 mark dropped")
}

func TestFindingsThatStreamInLeaveTheCursorAndGetNoMark(t *testing.T) {
	d := drive(t, fewFindings()[2])
	d.keys("h s j")
	d.send(update(func() tea.Cmd { d.residue.add(fewFindings()[:2]); return nil }))
	d.settle()
	if got := d.outlineRows(); got != "credential /h/.netrc temp >/tmp/a /tmp/b" || !maps.Equal(d.marked(), map[string]string{"/tmp/a": "scrub"}) {
		t.Errorf("rows %s, marks %v", got, d.marked())
	}
}

func TestATreeAndItsPartsAreSizedOnce(t *testing.T) {
	tree, part := file("/h/.aws", rules.Home, rules.Low, 1000), file("/h/.aws/credentials", rules.Credential, rules.Critical, 400)
	tree.Files, part.Within = 2, tree.Name
	if d := drive(t, tree, part); d.residue.root.bytes != 1000 {
		t.Errorf("the total is %d bytes", d.residue.root.bytes)
	}
}

func TestDetailSaysWhatItIsAndWhoMadeIt(t *testing.T) {
	f := fewFindings()[1]
	f.At, f.By, f.Within = time.Now().Add(-5*time.Minute), "/usr/bin/curl (pid 7)", "/h"
	drive(t, f).sees("rule credential", f.Risk, "inside   /h", "(5 min ago) · /usr/bin/curl (pid 7)")
}

func TestTheJournalFollowsOnlyFromItsLastRow(t *testing.T) {
	j := drive(t).journal
	j.add([]watch.Event{{Path: "a"}, {Path: "b"}, {Path: "c"}})
	j.scroll(-1)
	j.add(make([]watch.Event, mostEvents-2))
	if len(j.rows) != mostEvents || j.rows[j.cursor].Path != "b" {
		t.Fatalf("%d rows, cursor on %d", len(j.rows), j.cursor)
	}
	j.scroll(allRows)
	j.add([]watch.Event{{Path: "last"}})
	if j.rows[j.cursor].Path != "last" {
		t.Errorf("cursor on %d", j.cursor)
	}
}

func TestTheJournalIsFilteredByEveryWord(t *testing.T) {
	d := drive(t)
	d.journal.add([]watch.Event{{Op: watch.Write, Path: "/a/one"}, {Op: watch.Delete, Path: "/a/two"}, {Op: watch.Delete, Path: "/b/three"}})
	d.keys("3 / d e l space / a enter")
	d.journal.add([]watch.Event{{Op: watch.Delete, Path: "/a/four"}, {Op: watch.Write, Path: "/a/five"}})
	if len(d.journal.rows) != 2 {
		t.Fatal(d.journal.rows)
	}
	d.sees("/a/two", "/a/four")
	d.keys("esc")
	d.sees("/a/one", "/b/three", "/a/five")
}

func TestTooManyKeepsAreRefused(t *testing.T) {
	d := drive(t, manyFindings(mostKeeps+1)...)
	d.keys("g p")
	d.sees("keeps at most 200")
}

func TestReadOnlyMarksNothingAndSaysWhy(t *testing.T) {
	for _, keys := range []string{"s", "p", "a", "S", "r", "y", "enter s"} {
		d := driveReport(t, "this is a saved report", &audit.Report{Findings: fewFindings()})
		d.keys(keys)
		d.sees("Nothing can be changed: this is a saved report")
		if len(d.marked()) > 0 {
			t.Errorf("%q marked %v", keys, d.marked())
		}
	}
}

func TestQuittingWithMarksTakesTwoPresses(t *testing.T) {
	d := drive(t, fewFindings()...)
	d.keys("s q j q")
	if d.exited {
		t.Fatal("it quit")
	}
	d.keys("q")
	if !d.exited {
		t.Fatal("it did not quit")
	}
}

func TestNoFindingsIsNotCalledCleanUnlessItIs(t *testing.T) {
	d := driveReport(t, "saved", &audit.Report{Gaps: []audit.Gap{{Name: "hidden processes", Why: "hidepid"}}})
	d.sees("the verdict is unproven")
	d.keys("2")
	d.sees("hidden processes", "cannot call the machine clean")
	d.keys("5")
	d.sees("gap      hidden processes: hidepid")
}

func TestHelpListsEveryKeyOnOneSmallScreen(t *testing.T) {
	d := drive(t)
	d.keys("?")
	for _, group := range d.model.keys.groups() {
		for _, b := range group.keys {
			d.sees(b.Help().Key, b.Help().Desc)
		}
	}
	d.sees("accept adds to the baseline")
}

func TestALightTerminalGetsOtherColours(t *testing.T) {
	d := drive(t, fewFindings()...)
	dark := d.View().Content
	d.send(tea.BackgroundColorMsg{Color: color.White})
	if light := d.View().Content; light == dark || ansi.Strip(light) != ansi.Strip(dark) {
		t.Errorf("dark:\n%s\nlight:\n%s", dark, light)
	}
}

// Whatever a report holds, whatever is pressed and however the window is
// resized, the screen is exactly filled and no control byte of a task's is on it.
func TestEveryScreenFitsAndIsInert(t *testing.T) {
	hostile := "\x1b]0;title\x07\x1b[2J\n\r\u202e\xff世界" + strings.Repeat("long", 60)
	bad := audit.Finding{
		Surface: audit.Surface(hostile), Name: hostile, Change: audit.Change(hostile), Kind: rules.Kind(hostile),
		Severity: rules.Severity(hostile), Rule: hostile, Outcome: audit.Outcome(hostile), Risk: hostile, Detail: hostile,
		Error: hostile, Within: hostile, Fingerprint: hostile, By: hostile, Bytes: -1,
	}
	report := &audit.Report{
		Command: hostile, User: hostile, Digest: hostile, Retired: hostile, Next: hostile, Warnings: []string{hostile},
		Findings:  append(manyFindings(60), bad),
		Survivors: []audit.Survivor{{Name: hostile, Why: hostile}},
		Gaps:      []audit.Gap{{Name: hostile, Why: hostile}},
		Checks:    []audit.Check{{Name: hostile, Result: audit.Result(hostile), Detail: hostile, Rows: []audit.Row{{Name: hostile, Detail: hostile}}}},
	}
	for i := range folderFrom {
		report.Findings = append(report.Findings, file("/"+hostile+"/"+hostile[i:], rules.Credential, rules.Critical, 1))
	}
	words := strings.Fields("j k g G h l [ ] - + space enter esc tab pgup pgdown J K o / ! long ? s p a u S U R 1 2 3 4 5")
	rapid.Check(t, func(rt *rapid.T) {
		d := driveReport(t, "", report)
		for range 12 {
			if rapid.IntRange(0, 5).Draw(rt, "resize") == 0 {
				d.send(tea.WindowSizeMsg{Width: rapid.IntRange(leastWidth, 170).Draw(rt, "width"), Height: rapid.IntRange(leastHeight, 50).Draw(rt, "height")})
			}
			d.keys(rapid.SampledFrom(words).Draw(rt, "key"))
			content := d.View().Content
			lines := strings.Split(ansi.Strip(content), "\n")
			if len(lines) != d.size.height || strings.Contains(content, "\x1b]") || strings.Contains(content, "\x1b[2J") {
				rt.Fatalf("%d lines of %d:\n%q", len(lines), d.size.height, content)
			}
			for _, line := range lines {
				if ansi.StringWidth(line) != d.size.width || strings.ContainsFunc(line, func(r rune) bool { return !unicode.IsPrint(r) }) {
					rt.Fatalf("at width %d: %q", d.size.width, line)
				}
			}
		}
	})
}

func TestATinyWindowSaysWhatItNeeds(t *testing.T) {
	d := drive(t, fewFindings()...)
	d.send(tea.WindowSizeMsg{Width: 1, Height: 1})
	d.keys("pgdown ] enter G esc")
	d.send(tea.WindowSizeMsg{Width: 45, Height: 5})
	d.sees("at least 50x12")
}

func TestKeysThatAreTypedAheadKeepTheirOrder(t *testing.T) {
	keys := presses("/ tmp/a enter a esc / netrc enter p why enter")
	want := map[string]string{"/tmp/a": "accept", "/h/.netrc": "keep why"}
	// Any number of the keys arrive, then any amount of background work ends, and then the rest arrive.
	for early := range keys {
		for work := range 5 {
			d := drive(t, fewFindings()...)
			for _, k := range keys[:early] {
				d.send(k)
			}
			for range work {
				d.step()
			}
			for _, k := range keys[early:] {
				d.send(k)
			}
			d.settle()
			if got := d.marked(); !maps.Equal(got, want) {
				t.Fatalf("%d keys, then %d pieces of work: %v", early, work, got)
			}
		}
	}
}
