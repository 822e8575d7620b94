package e2e_test

import (
	"bytes"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/charmbracelet/x/vt"
	"github.com/creack/pty"

	"github.com/scrub/scrub/internal/box/boxtest"
)

const terminalPatience = 60 * time.Second

// terminal is a script on an 80x24 pty, and the screen that its output draws.
// It never answers a query.
type terminal struct {
	t     testing.TB
	cmd   *exec.Cmd
	pty   *os.File
	ended chan struct{}

	lock   sync.Mutex
	screen *vt.Emulator
	output bytes.Buffer
}

func startTerminal(m *boxtest.Machine, script string) *terminal {
	m.T.Helper()
	term := &terminal{t: m.T, screen: vt.NewEmulator(80, 24), ended: make(chan struct{})}
	term.cmd = m.Command(m.T.Context(), "export TERM=xterm-256color\n"+script)
	var err error
	if term.pty, err = pty.StartWithSize(term.cmd, &pty.Winsize{Cols: 80, Rows: 24}); err != nil {
		m.T.Fatal(err)
	}
	go func() { _, _ = io.Copy(io.Discard, term.screen) }() // its answers
	go func() {
		_, _ = io.Copy(term, term.pty) // a pty ends with an error
		close(term.ended)
	}()
	return term
}

func (term *terminal) Write(p []byte) (int, error) {
	term.lock.Lock()
	defer term.lock.Unlock()
	term.output.Write(p)
	return term.screen.Write(p)
}

func (term *terminal) text() string {
	term.lock.Lock()
	defer term.lock.Unlock()
	return term.screen.String()
}

// press types keys, and waits until the screen has all of the texts.
func (term *terminal) press(keys string, texts ...string) {
	term.t.Helper()
	if _, err := term.pty.WriteString(keys); err != nil {
		term.t.Fatal(err)
	}
	term.await(texts...)
}

func (term *terminal) await(texts ...string) {
	term.t.Helper()
	for deadline := time.Now().Add(terminalPatience); ; time.Sleep(10 * time.Millisecond) {
		screen, missing := term.text(), ""
		for _, text := range texts {
			if !strings.Contains(screen, text) {
				missing = text
			}
		}
		if missing == "" {
			return
		}
		if time.Now().After(deadline) {
			term.t.Fatalf("no %q on\n%s", missing, screen)
		}
	}
}

func (term *terminal) resize(columns, rows uint16) {
	term.t.Helper()
	term.lock.Lock()
	defer term.lock.Unlock()
	term.screen.Resize(int(columns), int(rows))
	if err := pty.Setsize(term.pty, &pty.Winsize{Cols: columns, Rows: rows}); err != nil {
		term.t.Fatal(err)
	}
}

// exits waits for the script to end with the code, and returns every byte that it wrote.
func (term *terminal) exits(code int) string {
	term.t.Helper()
	select {
	case <-term.ended:
	case <-time.After(terminalPatience):
		term.t.Fatalf("still running:\n%s", term.text())
	}
	if err := term.cmd.Wait(); term.cmd.ProcessState.ExitCode() != code {
		term.t.Fatalf("%v, not exit %d:\n%s", err, code, term.text())
	}
	if term.screen.IsAltScreen() {
		term.t.Error("the terminal was left on the alternate screen")
	}
	term.pty.Close()
	return term.output.String()
}
