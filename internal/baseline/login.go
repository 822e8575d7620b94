package baseline

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/internal/sys/spawn"
)

const askTime = 20 * time.Second

// loginEnv asks the user's login shell for its environment. If the shell fails,
// it is the one that login(1) starts from.
func loginEnv(ctx context.Context, user *account.User) []string {
	const marker = "scrub-environment\x00"
	shell := user.Shell
	if !slices.Contains([]string{"bash", "zsh", "sh", "dash", "ash", "ksh", "mksh", "fish"}, filepath.Base(shell)) {
		shell = "/bin/sh"
	}
	ctx, cancel := context.WithTimeout(ctx, askTime)
	defer cancel()
	cmd := spawn.Command(ctx, user, shell, "-l", "-c", `printf 'scrub-environment\0'; exec /usr/bin/env -0`)
	// Only the output matters. An agent that the login files start must not join the baseline.
	out, _ := spawn.Output(cmd)
	_, out, _ = bytes.Cut(out, []byte(marker))
	env := slices.DeleteFunc(strings.Split(string(out), "\x00"), func(entry string) bool {
		name, _, ok := strings.Cut(entry, "=")
		return !ok || slices.Contains([]string{"_", "PWD", "OLDPWD", "SHLVL"}, name)
	})
	if len(env) == 0 {
		return spawn.BareEnv(user)
	}
	slices.Sort(env)
	return env
}

// onDesktop reports whether a person is logged in as the user, with a display.
func onDesktop(user *account.User) bool {
	if user.IsCaller() && os.Getenv("XDG_CURRENT_DESKTOP") != "" {
		return true
	}
	// The patterns are valid, which is all that Glob can object to.
	if sockets, _ := filepath.Glob(fmt.Sprintf("/run/user/%d/wayland-*", user.UID)); len(sockets) > 0 {
		return true
	}
	sessions, _ := filepath.Glob("/run/systemd/sessions/*[0-9]")
	return slices.ContainsFunc(sessions, func(path string) bool {
		text, _ := os.ReadFile(path) // it may just have ended
		facts := strings.Fields(string(text))
		return slices.Contains(facts, fmt.Sprint("UID=", user.UID)) && (slices.Contains(facts, "TYPE=x11") || slices.Contains(facts, "TYPE=wayland"))
	})
}
