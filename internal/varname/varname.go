// Package varname judges an environment variable by its name.
package varname

import (
	"slices"
	"strings"
)

// noise lists the variables that say how scrub was called, not what a task
// left. A final "*" matches any ending. PATH is not here: it differs between
// callers too, but it decides what the next task runs.
var noise = []string{
	// shells
	"_", "PWD", "OLDPWD", "SHLVL", "COLUMNS", "LINES",
	// login, su, sudo and doas
	"HOME", "USER", "USERNAME", "LOGNAME", "SHELL", "MAIL", "HUSHLOGIN", "MOTD_SHOWN", "SUDO_*", "DOAS_USER", "PKEXEC_UID",
	// ssh and desktop sessions
	"SSH_*", "DISPLAY", "WAYLAND_DISPLAY", "XAUTHORITY", "GPG_TTY", "DBUS_SESSION_BUS_ADDRESS",
	"XDG_SESSION_*", "XDG_RUNTIME_DIR", "XDG_SEAT", "XDG_VTNR",
	// terminals and their multiplexers
	"TERM", "TERMCAP", "TERMINFO", "TERMINFO_DIRS", "TERM_*", "TERMINAL_EMULATOR", "COLORTERM", "COLORFGBG", "LS_COLORS",
	"NO_COLOR", "FORCE_COLOR", "CLICOLOR", "CLICOLOR_FORCE", "VTE_VERSION", "WINDOWID", "TMUX", "TMUX_PANE", "STY", "WINDOW",
	// locale
	"LANG", "LANGUAGE", "LC_*",
	// systemd
	"INVOCATION_ID", "JOURNAL_STREAM", "SYSTEMD_EXEC_PID", "MANAGERPID", "MANAGERPIDFDID", "MAINPID", "MAINPIDFDID", "NOTIFY_SOCKET",
	"WATCHDOG_PID", "WATCHDOG_USEC", "MEMORY_PRESSURE_*", "SERVICE_RESULT", "EXIT_CODE", "EXIT_STATUS", "TRIGGER_UNIT", "TRIGGER_TIMER_*",
	"RUNTIME_DIRECTORY", "STATE_DIRECTORY", "CACHE_DIRECTORY", "LOGS_DIRECTORY", "CONFIGURATION_DIRECTORY",
	// container engines
	"HOSTNAME", "container",
	// scrub's own settings
	"SCRUB_*",
}

// Noise reports whether a variable differs between the callers of one machine
// (sudo, ssh, systemd, tmux, Ansible, docker exec) and so is never residue.
// A name that looks like a secret's, or that names a program to run, is not
// noise under any prefix: SSH_PRIVATE_KEY and SUDO_ASKPASS are not.
func Noise(variableName string) bool {
	listed := slices.ContainsFunc(noise, func(entry string) bool {
		prefix, open := strings.CutSuffix(entry, "*")
		return variableName == entry || open && strings.HasPrefix(variableName, prefix)
	})
	return listed && !Secret(variableName) && !slices.Contains([]string{"SSH_ASKPASS", "SSH_SK_HELPER", "SSH_SK_PROVIDER",
		"SSH_PKCS11_HELPER", "SUDO_ASKPASS", "SUDO_EDITOR", "SUDO_PS1"}, variableName)
}

// Secret reports whether a variable's name says that its value is a secret.
// It goes by words, so MONKEY, TOKENIZERS_PARALLELISM and TOKEN_FILE do not.
func Secret(name string) bool {
	words := strings.FieldsFunc(strings.ToUpper(name), func(r rune) bool { return r < 'A' || r > 'Z' })
	if len(words) == 0 || name == "SSH_USER_AUTH" {
		return false
	}
	switch words[len(words)-1] {
	case "FILE", "PATH", "DIR", "DIRECTORY", "SOCK", "HELPER", "TTL":
		return false
	case "AUTH", "DSN":
		return true
	}
	for i, word := range words {
		switch word {
		case "PASS", "PAT", "JWT", "CREDS", "COOKIE", "BEARER", "WEBHOOK", "AUTHORIZATION":
			return true
		case "KEY", "KEYS":
			if i == 0 || words[i-1] != "PUBLIC" && words[i-1] != "CACHE" {
				return true
			}
		case "PWD":
			if i > 0 {
				return true
			}
		}
		for _, ending := range []string{"TOKEN", "SECRET", "SECRETS", "PASSWORD", "PASSWD", "PASSPHRASE", "CREDENTIAL", "CREDENTIALS",
			"APIKEY", "ACCESSKEY", "SECRETKEY", "PRIVATEKEY", "SSHPASS"} {
			if strings.HasSuffix(word, ending) {
				return true
			}
		}
	}
	return false
}
