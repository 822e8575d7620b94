package e2e_test

import (
	"testing"

	"github.com/scrub/scrub/internal/box/boxtest"
)

func TestUninstallAsksAtATerminalBeforeItDestroysWhatIsHeld(t *testing.T) {
	asBoxRoot(t, func(m *boxtest.Machine) {
		m.Sh(enrolRunner + "; echo precious > /workspace/notes; scrub --verify")
		answer := func(text string, code int) {
			term := startTerminal(m, "exec scrub uninstall")
			term.await("/workspace/notes", "--to DIR", "Destroy what is held, and uninstall? [y/N]")
			term.press(text)
			term.exits(code)
		}
		answer("\r", 2)
		m.Exit(0, "scrub undo --list", "/workspace/notes")
		answer("y\r", 0)
		m.Sh("test ! -e /var/lib/scrub")
	})
}
