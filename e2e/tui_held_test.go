package e2e_test

import (
	"strings"
	"testing"

	"github.com/scrub/scrub/internal/box/boxtest"
)

// movedAndSealed runs a test with scrub as root, which moves what it holds, and as the task
// user, which seals it.
func movedAndSealed(t *testing.T, body func(scrub *boxtest.Machine)) {
	boxtest.Parallel(t)
	t.Run("moved", func(t *testing.T) { asBoxRoot(t, body) })
	t.Run("sealed", func(t *testing.T) {
		asBoxRoot(t, func(m *boxtest.Machine) { body(m.As("runner")) })
	})
}

// tuiOpenHeld starts the interface on a clean machine, and opens the latest run that holds files.
func tuiOpenHeld(m *boxtest.Machine, flags string) *terminal {
	m.T.Helper()
	term := startTerminal(m, "exec scrub tui "+flags)
	term.await("clean")
	term.press("6", "what runs have set aside", "scrub undo 0")
	term.press("l", "Held by run")
	return term
}

func TestTUIBrowsesALargeHeldFolderAndPutsOneFileBack(t *testing.T) {
	movedAndSealed(t, func(m *boxtest.Machine) {
		m.Sh(tuiEnrol)
		m.Task(`mkdir -p build/many build/none; cd build/many; touch f{1000..4000}
			echo precious > zz; chmod 640 zz; touch -d 2020-02-03 zz`)
		const attributes = "stat -c '%U %a %y' /workspace/build/many/zz"
		before := m.Sh(attributes)
		m.Sh("scrub --verify; test ! -e /workspace/build")

		term := tuiOpenHeld(m, "")
		term.await("/workspace/build/", "3,002 files", "many/", "none/")
		term.press("l", "in /workspace/build ")
		term.press("l", "in /workspace/build/many", "1 of 3,002")
		term.press("/f3999\r", "1 of 1", "an empty file")
		term.press("/\x15\rG", "3,002 of 3,002", "mode 0640", "2020-02-03", "precious")
		term.press("b", "nothing has happened yet", "/workspace/build/many/zz", "It may be a task's work")
		term.press("q", "Held by run")
		m.Sh("test ! -e /workspace/build")
		term.press("b", "y put it back")
		term.press("y", "Brought back from run 000001", "To make it last", "dirty")
		if got := m.Sh("find /workspace -type f; " + attributes); got != "/workspace/build/many/zz\n"+before {
			m.T.Errorf("what came back is\n%s", got)
		}

		term.press("q1", "+ /workspace/build")
		term.press("gar", "nothing has happened yet")
		term.press("y", "verdict  clean")
		term.press("q")
		term.exits(0)
		m.Exit(0, "scrub --verify; cat /workspace/build/many/zz", "precious")
	})
}

func TestTUIReplacesNothingNewerUnasked(t *testing.T) {
	movedAndSealed(t, func(m *boxtest.Machine) {
		m.Sh(tuiEnrol + "; echo first > /workspace/notes; scrub --verify")
		term := tuiOpenHeld(m, "")
		m.Sh("echo second > /workspace/notes")
		term.press("byyy", "Something newer is in the way", "Nothing was brought back", "Y replace")
		term.press("yq", "Held by run")
		m.Sh("grep -x second /workspace/notes")

		term.press("by", "Y replace")
		term.press("Y", "Brought back", "What lay in the way is held by run 000002", "dirty")
		m.Sh("grep -x first /workspace/notes")
		term.press("qh", "scrub undo 000002")
		term.press("gl", "Held by run 000002", "second")
		term.press("q")
		term.exits(1)
	})
}

func TestTUIPutsBackAnEditAndADeletion(t *testing.T) {
	movedAndSealed(t, func(m *boxtest.Machine) {
		m.Task("echo old > edited; touch gone")
		m.Sh(tuiEnrol)
		m.Task("echo new > edited; rm gone")
		m.Sh("scrub --verify; grep -x old /workspace/edited; test -e /workspace/gone")
		term := tuiOpenHeld(m, "")
		term.press("by", "Brought back", "/workspace/edited")
		term.press("qj", "It had been deleted")
		term.press("b", "It is deleted again")
		term.press("y", "Brought back", "/workspace/gone", "dirty")
		term.press("qq")
		term.exits(1)
		m.Sh("grep -x new /workspace/edited; test ! -e /workspace/gone")
	})
}

func TestTUIReadOnlyShowsHeldFilesAsTextAndPutsNothingBack(t *testing.T) {
	asBoxRoot(t, func(m *boxtest.Machine) {
		m.Sh(tuiEnrol + `; echo 'machine example.test login ci password plum-jam' > ~runner/.netrc
			mkdir /workspace/d; cd /workspace/d; ln -s /etc link; mkfifo pipe
			printf 'made by ` + tuiToken() + `\n\033]0;owned\007' > "$(printf 'a\033]0;owned\007\n\377')"
			touch ` + tuiToken() + `; cd /; scrub --verify`)
		before := m.Files("/workspace")
		term := tuiOpenHeld(m, "--read-only")
		term.await("6 Held]", "not a task's", "machine example.test [redacted]")
		term.press("j", "pipe")
		term.press("l", `a\x1b]0;owned\x07\n\xff`, "made by [redacted]")
		term.press("byY")
		term.press("b", "Nothing can be changed")
		term.press("G", "a named pipe")
		term.press("k", "a link to /etc")
		term.press("l\rq")
		output := term.exits(0)
		for _, never := range []string{tuiToken()[4:20], "plum-jam", "\x1b]0;owned", "passwd"} {
			if strings.Contains(output, never) {
				t.Errorf("%q reached the terminal", never)
			}
		}
		m.Same("browsing", before, m.Files("/workspace"))
	})
}

func TestTUIScrubSetsAsideAndSaysHowItComesBack(t *testing.T) {
	boxtest.Parallel(t)
	for name, filter := range map[string]string{"all": "", "a part": "/notes\r"} {
		t.Run(name, func(t *testing.T) {
			asBoxRoot(t, func(m *boxtest.Machine) {
				m.Sh(tuiEnrol + "; echo precious > /workspace/notes; touch /workspace/other")
				term := tuiOpen(m, "")
				term.press(filter+"Sr", "Files are set aside")
				term.press("y", "verdict", "set aside, not destroyed", "000001` brings them back")
				m.Sh("test ! -e /workspace/notes")
				term.press("6", "000001", "/workspace/notes")
				term.press("q")
				term.exits(min(len(filter), 1))
				m.Exit(0, "scrub undo 000001; cat /workspace/notes", "precious")
			})
		})
	}
}

func TestTUIShowsNoCredentialThatATaskLeftInALargeTree(t *testing.T) {
	movedAndSealed(t, func(m *boxtest.Machine) {
		m.Sh(tuiEnrol)
		m.Task("mkdir -p build/many; touch build/many/{1..3000}; echo " + tuiToken() + " > build/leaked")
		m.Sh("scrub --verify")
		term := tuiOpenHeld(m, "")
		term.await("many/")
		term.press("l", "in /workspace/build", "1 of 1 ")
		term.press("q")
		if strings.Contains(term.exits(0), "leaked") {
			m.T.Error("the file was listed")
		}
	})
}
