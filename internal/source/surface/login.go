package surface

import (
	"context"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/sys/proc"
)

// servesLogin is why a user manager may stay although the baseline lacks it.
const servesLogin = "the user manager of the login that tasks run in"

// What logind starts for the task user, and where.
func (s *Scope) managerUnit() string  { return "user@" + itoa(s.User.UID) + ".service" }
func (s *Scope) runtimeUnit() string  { return "user-runtime-dir@" + itoa(s.User.UID) + ".service" }
func (s *Scope) userSlice() string    { return "/user.slice/user-" + itoa(s.User.UID) + ".slice" }
func (s *Scope) managerGroup() string { return s.userSlice() + "/" + s.managerUnit() }

// inLogin reports whether a process belongs to a login of the user, or to its manager.
func (s *Scope) inLogin(pid int) bool { return pattern.Within(s.userSlice(), proc.Cgroup(pid)) }

// underManager reports whether a process is the user's manager, or one of its units'.
func (s *Scope) underManager(pid int) bool { return pattern.Within(s.managerGroup(), proc.Cgroup(pid)) }

// isManager reports whether p is the manager that systemd runs for the user, or
// the child of it that closes its PAM session. Units get sessions of their own.
func (s *Scope) isManager(p *process) bool {
	isHelper := p.Name == "(sd-pam)" && p.Session == p.Parent
	if !isHelper && p.Name != "systemd" || !s.underManager(p.PID) {
		return false
	}
	main, err := serviceProperty[uint32](s.managerUnit(), "MainPID")
	return err == nil && main != 0 && (p.PID == int(main) || isHelper && p.Parent == int(main))
}

// hasLiveLogin reports whether scrub's caller, or the job that it spares, is logged in as the user.
func (j *judge) hasLiveLogin() bool {
	return j.inLogin(j.self) || slices.ContainsFunc(j.Spare, j.inLogin) ||
		slices.ContainsFunc(j.ancestors, func(p proc.Process) bool { return j.inLogin(p.PID) })
}

// loginStays reports whether a scrub spares a process of one of the user's logins.
func (s *Scope) loginStays(ctx context.Context) (bool, error) {
	if newJudge(s).hasLiveLogin() {
		return true, nil
	}
	staying, err := (&roster{Scope: s}).staying(ctx)
	if err != nil {
		return false, err
	}
	return slices.ContainsFunc(staying, func(p resident) bool { return s.inLogin(p.PID) }), nil
}

// dismissManager ends the user's manager as systemd would, since one that is
// killed leaves its unit failed. Its units' processes are dead by now, but the
// task wrote their ExecStop, so it gets only so long.
func (s *Scope) dismissManager(ctx context.Context, own []resident) []Swept {
	if len(own) == 0 {
		return nil
	}
	// Whatever fails here, finish kills what is left and reports on that.
	asked := withSystem(ctx, callTime, func(ctx context.Context, m manager) error {
		return m.call(ctx, "StopUnit", s.managerUnit(), "replace").Err
	})
	for _, r := range own {
		if asked != nil && r.Name == "systemd" { // only root may ask; this is the signal that systemd sends
			_ = r.Signal(unix.SIGTERM)
		}
		_ = r.Signal(unix.SIGCONT)
	}
	deadline := time.Now().Add(deathTime)
	for _, r := range own {
		_ = await(ctx, r.Process, deadline)
	}
	swept := finish(ctx, own)
	for i := range swept {
		swept[i].Now.Detail = "part of " + s.managerUnit()
	}
	_ = s.tidyManagerUnits(ctx) // Flush warns of a unit that stays failed
	return swept
}

// tidyManagerUnits waits for systemd to take the manager's leave, so that the
// runtime folder does not vanish in the middle of the wipe.
func (s *Scope) tidyManagerUnits(ctx context.Context) error {
	folderInUse, err := s.loginStays(ctx)
	if err != nil {
		return err
	}
	return withSystem(ctx, unitTime, func(ctx context.Context, m manager) error {
		if err := m.finishJobs(ctx, s.managerUnit()); err != nil {
			return err
		}
		m.call(ctx, "ResetFailedUnit", s.managerUnit()) // fails if the unit has gone, which is the aim
		if folderInUse {
			return nil
		}
		return m.order(ctx, "StopUnit", s.runtimeUnit())
	})
}

// clearManagerFailure is for a manager that the task has killed, or that would not stop.
func (s *Scope) clearManagerFailure(ctx context.Context) error {
	if _, used := os.Lstat("/run/systemd/users"); used != nil || !proc.UnderSystemd() {
		return nil //nolint:nilerr // without logind, nothing starts a manager
	}
	return withSystem(ctx, callTime, func(ctx context.Context, m manager) error {
		state, err := unitProperty[string](ctx, m, s.managerUnit(), "Unit", "ActiveState")
		if err != nil || state != "failed" {
			return err
		}
		return m.call(ctx, "ResetFailedUnit", s.managerUnit()).Err
	})
}
