package daemon

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/scrub/scrub/internal/surface"
	"github.com/scrub/scrub/internal/surface/ask"
	"github.com/scrub/scrub/internal/surface/process"
	"github.com/scrub/scrub/internal/surface/systemd"
	"github.com/scrub/scrub/internal/sys/proc"
)

const (
	// logoutTime is the longest UserStopDelaySec that a wipe waits out. The default is 10 s.
	logoutTime = 30 * time.Second
	// logind leaves the IPC objects of accounts up to this one alone.
	lastSystemUID = 999
)

// AwaitLogout waits until logind has done with the user's ended logins. Some seconds after
// the last one, it removes the user's IPC objects and files in /dev/shm, whichever task
// has made them by then, and nothing can make it hurry. Flush warns if that is still to come.
func AwaitLogout(ctx context.Context, s *surface.Scope) {
	delay, due := removalDue(ctx, s)
	if !due || delay > logoutTime {
		return
	}
	began := time.Now()
	for systemd.KnownToLogind(s) && ctx.Err() == nil && time.Since(began) < delay+process.DeathTime {
		if time.Since(began) > process.ChaseTime && loginHasProcesses(s) {
			return // another user's process keeps a login open
		}
		time.Sleep(100 * time.Millisecond)
	}
}

// checkLogout fails if logind has yet to remove the user's IPC objects for a login that has ended.
func checkLogout(ctx context.Context, s *surface.Scope) error {
	if _, due := removalDue(ctx, s); due && !loginHasProcesses(s) {
		return errors.New("it may remove the next task's IPC objects and files in /dev/shm; set RemoveIPC=no or UserStopDelaySec=0 in logind.conf")
	}
	return nil
}

// removalDue reports whether logind will remove the user's IPC objects although no
// process that a scrub spares ends, and how long after the last login.
func removalDue(ctx context.Context, s *surface.Scope) (delay time.Duration, due bool) {
	if s.User.UID <= lastSystemUID || !systemd.KnownToLogind(s) || systemd.Lingers(s) || !proc.UnderSystemd() {
		return 0, false
	}
	if stays, err := process.LoginStays(ctx, s); stays || err != nil { // the process surface reports a failure
		return 0, false
	}
	const logind = "org.freedesktop.login1"
	answer, err := ask.Run(ctx, nil, nil, "busctl", "get-property", logind, "/org/freedesktop/login1", logind+".Manager", "RemoveIPC", "UserStopDelayUSec")
	if err != nil { // it does not run, or is too old to delay anything
		return 0, false
	}
	var microseconds uint64
	if _, err := fmt.Sscanf(string(answer), "b %t\nt %d", &due, &microseconds); err != nil || microseconds == math.MaxUint64 {
		return 0, false
	}
	return time.Duration(microseconds) * time.Microsecond, due
}

func loginHasProcesses(s *surface.Scope) bool {
	pids, _ := proc.PIDs() // the process surface reports a failure
	return slices.ContainsFunc(pids, func(pid int) bool { return systemd.InLogin(s, pid) })
}
