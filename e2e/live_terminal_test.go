package e2e_test

import (
	"bufio"
	"strings"
	"testing"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/box/boxtest"
)

func TestACommandInATaskHasATerminalOfItsOwn(t *testing.T) {
	asBoxRoot(t, func(m *boxtest.Machine) {
		m.Sh(enrolRunner + `; cat > /opt/ask <<'END'
stty size < /dev/tty; echo ready; read -r word; echo "got $word" > /dev/stderr
trap 'echo interrupted; exit 7' INT; setsid cat < /dev/tty > /tmp/stolen & sleep 60 & echo waiting; wait $!
END`)
		cmd := m.Command(m.T.Context(), `scrub begin --fresh --confine > /dev/null 2>&1; scrub exec -- sh /opt/ask || echo "code $?"
			read -r word; echo "the caller got $word"; scrub end > /dev/null 2>&1`)
		cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = nil, nil, nil, nil
		terminal, err := pty.StartWithSize(cmd, &pty.Winsize{Rows: 31, Cols: 97})
		if err != nil {
			m.T.Fatal(err)
		}
		defer terminal.Close()
		lines := bufio.NewReader(terminal)
		for _, turn := range [][2]string{{"31 97\r\n", ""}, {"ready\r\n", "one\r"}, {"got one\r\n", ""}, {"waiting\r\n", "\x03"}, {"interrupted\r\n", ""}, {"code 7\r\n", "two\r"}, {"the caller got two\r\n", ""}} {
			for seen := ""; !strings.HasSuffix(seen, turn[0]); {
				line, err := lines.ReadString('\n')
				seen += line
				if err != nil {
					m.T.Fatalf("no %q after %q", turn[0], seen)
				}
			}
			if _, err := terminal.WriteString(turn[1]); err != nil {
				m.T.Fatal(err)
			}
		}
		modes, err := unix.IoctlGetTermios(int(terminal.Fd()), unix.TCGETS)
		if err != nil || modes.Lflag&unix.ECHO == 0 {
			m.T.Errorf("the terminal was not put back: %v", err)
		}
		if err := cmd.Wait(); err != nil {
			m.T.Error(err)
		}
	})
}
