package spawn

import (
	"path/filepath"
	"slices"

	"github.com/scrub/scrub/internal/sys/account"
)

// LoginShell returns the user's shell if it speaks POSIX. Service accounts
// have nologin, and runners start their jobs with bash or sh regardless.
func LoginShell(u *account.User) string {
	posix := []string{"bash", "zsh", "sh", "dash", "ash", "ksh", "mksh"}
	if _, err := Find(u.Shell); err == nil && slices.Contains(posix, filepath.Base(u.Shell)) {
		return u.Shell
	}
	if bash, err := Find("bash"); err == nil {
		return bash
	}
	return "/bin/sh"
}
