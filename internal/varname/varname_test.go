package varname

import (
	"strings"
	"testing"
)

func TestNoise(t *testing.T) {
	for _, name := range strings.Fields(`PWD OLDPWD SHLVL _ SSH_CONNECTION SSH_CLIENT SSH_TTY SSH_AUTH_SOCK SSH_USER_AUTH SUDO_USER
		SUDO_COMMAND TERM TERM_PROGRAM TERMINFO LANG LC_ALL XDG_SESSION_ID XDG_RUNTIME_DIR INVOCATION_ID JOURNAL_STREAM
		HOSTNAME HOME USER LOGNAME SHELL MAIL LS_COLORS NO_COLOR SCRUB_TEAM TMUX TMUX_PANE`) {
		if !Noise(name) {
			t.Errorf("%s is not noise", name)
		}
	}
	for _, name := range strings.Fields(`PATH LD_PRELOAD BASH_ENV XDG_CONFIG_HOME SSH_PRIVATE_KEY SSH_ASKPASS SUDO_ASKPASS
		SUDO_PASSWORD LC_TOKEN SCRUB_API_KEY TERMINATE_AFTER HOMEPAGE USER_ID __ pwd`) {
		if Noise(name) {
			t.Errorf("%s is noise", name)
		}
	}
}
