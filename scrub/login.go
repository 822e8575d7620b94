package scrub

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/scrub/scrub/internal/sys/spawn"
)

const askTime = 20 * time.Second

// loginEnv asks the user's login shell for its environment. If the shell fails,
// it is the one that login(1) starts from.
func (m *Machine) loginEnv(ctx context.Context) []string {
	const marker = "scrub-environment\x00"
	shell := m.user.Shell
	if !slices.Contains([]string{"bash", "zsh", "sh", "dash", "ash", "ksh", "mksh", "fish"}, filepath.Base(shell)) {
		shell = "/bin/sh"
	}
	ctx, cancel := context.WithTimeout(ctx, askTime)
	defer cancel()
	cmd := spawn.Command(ctx, m.user, shell, "-l", "-c", `printf 'scrub-environment\0'; exec /usr/bin/env -0`)
	// Only the output matters. An agent that the login files start must not join the baseline.
	out, _ := spawn.Output(cmd)
	_, out, _ = bytes.Cut(out, []byte(marker))
	env := slices.DeleteFunc(strings.Split(string(out), "\x00"), func(entry string) bool {
		name, _, ok := strings.Cut(entry, "=")
		return !ok || slices.Contains([]string{"_", "PWD", "OLDPWD", "SHLVL"}, name)
	})
	if len(env) == 0 {
		return spawn.BareEnv(m.user)
	}
	slices.Sort(env)
	return env
}

// hasSudo reports whether the user may run anything but scrub through sudo.
func (m *Machine) hasSudo(ctx context.Context) bool {
	if m.user.UID == 0 {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, askTime)
	defer cancel()
	args := []string{"-n", "-l"}
	if os.Geteuid() == 0 {
		args = append(args, "-U", m.user.Name)
	}
	out, _ := spawn.Command(ctx, nil, "sudo", args...).Output() // no sudo, or no rights, prints no rule
	for line := range strings.Lines(string(out)) {
		if _, commands, ok := strings.Cut(line, ") "); ok && strings.HasPrefix(strings.TrimSpace(line), "(") {
			for command := range strings.SplitSeq(commands, ", ") {
				if !strings.Contains(command, "scrub ") || !strings.Contains(command, " hook ") {
					return true
				}
			}
		}
	}
	return false
}

// onDesktop reports whether a person is logged in as the user, with a display.
func (m *Machine) onDesktop() bool {
	if m.user.IsCaller() && os.Getenv("XDG_CURRENT_DESKTOP") != "" {
		return true
	}
	// The patterns are valid, which is all that Glob can object to.
	if sockets, _ := filepath.Glob(fmt.Sprintf("/run/user/%d/wayland-*", m.user.UID)); len(sockets) > 0 {
		return true
	}
	sessions, _ := filepath.Glob("/run/systemd/sessions/*[0-9]")
	return slices.ContainsFunc(sessions, func(path string) bool {
		text, _ := os.ReadFile(path) // it may just have ended
		facts := strings.Fields(string(text))
		return slices.Contains(facts, fmt.Sprint("UID=", m.user.UID)) && (slices.Contains(facts, "TYPE=x11") || slices.Contains(facts, "TYPE=wayland"))
	})
}
