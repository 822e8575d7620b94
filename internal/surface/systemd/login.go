package systemd

import (
	"os"
	"strings"

	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/surface"
	"github.com/scrub/scrub/internal/surface/ask"
	"github.com/scrub/scrub/internal/sys/proc"
)

// UnitOf returns the system or user unit that a control group belongs to.
// Groups below a unit are named by the unit's own processes, and do not count.
func UnitOf(group string) string {
	for part := range strings.SplitSeq(group, "/") {
		if part != "" && !strings.HasSuffix(part, ".slice") && !pattern.Text("user@*.service", part) {
			return part
		}
	}
	return ""
}

// LingerFile exists while logind keeps the user's manager running without a login.
// polkit lets any user ask for that.
func LingerFile(s *surface.Scope) string { return "/var/lib/systemd/linger/" + s.User.Name }

// Lingers reports whether the user's manager runs without a login.
func Lingers(s *surface.Scope) bool {
	_, err := os.Lstat(LingerFile(s))
	return err == nil
}

// ManagerUnit is the system's unit that runs the user's manager.
func ManagerUnit(s *surface.Scope) string { return "user@" + surface.Decimal(s.User.UID) + ".service" }

// RuntimeUnit is the system's unit that mounts the user's runtime folder.
func RuntimeUnit(s *surface.Scope) string {
	return "user-runtime-dir@" + surface.Decimal(s.User.UID) + ".service"
}

// UserSlice is the control group of the user's logins and manager.
func UserSlice(s *surface.Scope) string {
	return "/user.slice/user-" + surface.Decimal(s.User.UID) + ".slice"
}

func managerGroup(s *surface.Scope) string { return UserSlice(s) + "/" + ManagerUnit(s) }

// InLogin reports whether a process belongs to a login of the user, or to its manager.
func InLogin(s *surface.Scope, pid int) bool { return pattern.Within(UserSlice(s), proc.Cgroup(pid)) }

// UnderManager reports whether a process is the user's manager, or one of its units'.
func UnderManager(s *surface.Scope, pid int) bool {
	return pattern.Within(managerGroup(s), proc.Cgroup(pid))
}

// KnownToLogind is true from when logind starts the user's units until it has removed the user's IPC objects.
func KnownToLogind(s *surface.Scope) bool {
	return ask.Exists("/run/systemd/users/" + surface.Decimal(s.User.UID))
}
