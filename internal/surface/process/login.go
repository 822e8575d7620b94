package process

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/surface"
	"github.com/scrub/scrub/internal/surface/ask"
	"github.com/scrub/scrub/internal/surface/systemd"
	"github.com/scrub/scrub/internal/sys/proc"
)

// IsManager reports whether p is the manager that systemd runs for the user, or
// the child of it that closes its PAM session. Units get sessions of their own.
func IsManager(s *surface.Scope, p *Info) bool {
	isHelper := p.Name == "(sd-pam)" && p.Session == p.Parent
	if !isHelper && p.Name != "systemd" || !systemd.UnderManager(s, p.PID) {
		return false
	}
	main, err := systemd.ServiceProperty[uint32](systemd.ManagerUnit(s), "MainPID")
	if err != nil || main == 0 {
		return false
	}
	return p.PID == int(main) || isHelper && p.Parent == int(main)
}

// hasLiveLogin reports whether scrub's caller, or the job that it spares, is logged in as the user.
func (j *judge) hasLiveLogin() bool {
	return systemd.InLogin(j.Scope, j.self) || slices.ContainsFunc(j.Spare, func(pid int) bool { return systemd.InLogin(j.Scope, pid) }) ||
		slices.ContainsFunc(j.ancestors, func(p proc.Process) bool { return systemd.InLogin(j.Scope, p.PID) })
}

// LoginStays reports whether a scrub spares a process of one of the user's logins.
func LoginStays(ctx context.Context, s *surface.Scope) (bool, error) {
	if newJudge(s).hasLiveLogin() {
		return true, nil
	}
	staying, err := (&Roster{Scope: s}).Staying(ctx)
	if err != nil {
		return false, err
	}
	return slices.ContainsFunc(staying, func(p Resident) bool { return systemd.InLogin(s, p.PID) }), nil
}

// dismissManager ends the user's manager as systemd would, since one that is
// killed leaves its unit failed. Its units' processes are dead by now, but the
// task wrote their ExecStop, so it gets only so long.
func dismissManager(ctx context.Context, s *surface.Scope, own []Resident) []Swept {
	if len(own) == 0 {
		return nil
	}
	// Whatever fails here, finish kills what is left and reports on that.
	asked := systemd.WithSystem(ctx, ask.CallTime, func(ctx context.Context, m systemd.Manager) error {
		return m.Call(ctx, "StopUnit", systemd.ManagerUnit(s), "replace").Err
	})
	for _, r := range own {
		if asked != nil && r.Name == "systemd" { // only root may ask; this is the signal that systemd sends
			_ = r.Signal(unix.SIGTERM)
		}
		_ = r.Signal(unix.SIGCONT)
	}
	deadline := time.Now().Add(DeathTime)
	for _, r := range own {
		_ = await(ctx, r.Process, deadline)
	}
	swept := finish(ctx, own)
	for i := range swept {
		swept[i].Now.Detail = "part of " + systemd.ManagerUnit(s)
	}
	_ = tidyManagerUnits(ctx, s) // Flush warns of a unit that stays failed
	return swept
}

// tidyManagerUnits waits for systemd to take the manager's leave, so that the
// runtime folder does not vanish in the middle of the wipe.
func tidyManagerUnits(ctx context.Context, s *surface.Scope) error {
	folderInUse, err := LoginStays(ctx, s)
	if err != nil {
		return err
	}
	return systemd.WithSystem(ctx, systemd.UnitTime, func(ctx context.Context, m systemd.Manager) error {
		if err := m.FinishJobs(ctx, systemd.ManagerUnit(s)); err != nil {
			return err
		}
		m.Call(ctx, "ResetFailedUnit", systemd.ManagerUnit(s)) // fails if the unit has gone, which is the aim
		if folderInUse {
			return nil
		}
		return m.Order(ctx, "StopUnit", systemd.RuntimeUnit(s))
	})
}
