package task

import (
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/internal/sys/spawn"
)

// isTaskUser reports whether As asks for nothing but confinement. Root asks for its capabilities too.
func (o RunOptions) isTaskUser(u *account.User) bool {
	return u.UID != 0 && (o.As == u.Name || o.As == strconv.Itoa(int(u.UID)))
}

func (r *command) readAccount() {
	if r.isTaskUser(r.e.User) {
		r.As, r.Confine = "", true
	}
}

// login returns the recorded login's variables. Another account gets them without those that
// name the task user, and finds the same programs, and the system's after them.
func (r *command) login() (env []string) {
	if r.As == "" {
		return slices.Clone(r.e.Baseline.Login)
	}
	var path []string
	for _, entry := range r.e.Baseline.Login {
		switch name, value, _ := strings.Cut(entry, "="); name {
		case "HOME", "USER", "LOGNAME", "SHELL", "MAIL", "XDG_RUNTIME_DIR":
		case "PATH":
			path = filepath.SplitList(value)
		default:
			env = append(env, entry)
		}
	}
	for _, folder := range filepath.SplitList(spawn.SystemPath) {
		if !slices.Contains(path, folder) {
			path = append(path, folder)
		}
	}
	return append(env, "PATH="+strings.Join(path, ":"))
}
