package daemon

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/scrub/scrub/internal/state/aspect"
	"github.com/scrub/scrub/internal/surface"
	"github.com/scrub/scrub/internal/surface/process"
	"github.com/scrub/scrub/internal/surface/systemd"
	"github.com/scrub/scrub/internal/sys/proc"
)

// ErrLeftToRevive is Undo's answer for what only Revive puts right.
var ErrLeftToRevive = errors.New("it may be started only on a wiped machine; `scrub --verify` does that")

// standingID marks a user manager that runs for its own sake, and not for a login.
const standingID = "systemd standing"

// stands reports whether the manager among the processes would outlast every login.
func stands(s *surface.Scope, staying []process.Resident) bool {
	startedByLogind := systemd.KnownToLogind(s)
	return (systemd.Lingers(s) || !startedByLogind) && slices.ContainsFunc(staying, func(p process.Resident) bool { return process.IsManager(s, p.Info) })
}

// Revives reports whether the baseline ran a standing manager, which a wipe has to leave running.
func Revives(s *surface.Scope) bool {
	// Where the baseline does not say, a manager that it ran stands if its user lingers now.
	presumed := !s.LookedAt(aspect.Lingering) && s.LookedAt(aspect.UserManager) && systemd.Lingers(s) && os.Geteuid() == 0
	return proc.UnderSystemd() && (s.RecordedIDs("service")[standingID] || presumed)
}

// AwaitManager lets a lingering user's manager finish starting, so that a boot's record has it.
func AwaitManager(ctx context.Context, s *surface.Scope) error {
	if !Revives(s) || !systemd.Lingers(s) || os.Geteuid() != 0 {
		return nil
	}
	err := systemd.WithSystem(ctx, systemd.UnitTime, func(ctx context.Context, m systemd.Manager) error {
		return m.Order(ctx, "StartUnit", systemd.ManagerUnit(s))
	})
	if err != nil {
		return err
	}
	_, err = settle(ctx, s)
	return err
}

// Revive starts again the user manager and the enabled user services that the
// baseline ran, and adds them to s.Revived. Call it only when no residue is
// left, since whatever they then start is believed.
func Revive(ctx context.Context, s *surface.Scope) (started bool, err error) {
	if !Revives(s) {
		return false, nil
	}
	staying, err := (&process.Roster{Scope: s}).Staying(ctx)
	if err != nil {
		return false, err
	}
	staying = slices.DeleteFunc(staying, func(p process.Resident) bool { return !systemd.UnderManager(s, p.PID) })
	before, down := runtimeStamps(s), servicesDown(s, staying)
	whole := !slices.ContainsFunc(staying, func(p process.Resident) bool { return process.IsManager(s, p.Info) })
	switch {
	case whole:
		err = systemd.WithSystem(ctx, systemd.UnitTime, func(ctx context.Context, m systemd.Manager) error {
			return m.Order(ctx, "RestartUnit", systemd.ManagerUnit(s))
		})
	case len(down) > 0:
		err = restartServices(ctx, s, down)
	default:
		return false, nil
	}
	if err != nil {
		return false, err
	}
	running, err := settle(ctx, s)
	if err != nil {
		return false, err
	}
	if whole {
		s.Revived = surface.Revival{}
	}
	s.Revived.Processes = slices.DeleteFunc(s.Revived.Processes, func(id string) bool { return running[id] == "" })
	for id, unit := range running {
		if whole || slices.Contains(down, unit) {
			s.Revived.Processes = append(s.Revived.Processes, id)
		}
	}
	for file, stamp := range runtimeStamps(s) {
		if stamp != before[file] && !strings.HasPrefix(file, runtimeFolder(s.User)+"/systemd/") && !slices.Contains(s.Revived.Files, file) {
			s.Revived.Files = append(s.Revived.Files, file)
		}
	}
	return true, nil
}

// servicesDown returns the services that the baseline needs, and that none of the processes belongs to.
func servicesDown(s *surface.Scope, staying []process.Resident) (down []string) {
	for _, item := range s.RecordedAs("service", unitPrefix) {
		name := strings.TrimPrefix(item.ID, unitPrefix)
		runs := slices.ContainsFunc(staying, func(p process.Resident) bool { return systemd.UnitOf(proc.Cgroup(p.PID)) == name })
		if item.Needed && path.Ext(name) == ".service" && !runs {
			down = append(down, name)
		}
	}
	return down
}

// restartServices first ends whatever the manager has started of them since the
// sweep, when their files were still the task's.
func restartServices(ctx context.Context, s *surface.Scope, units []string) error {
	_, err := New(&process.Roster{Scope: s}).withManagerFor(ctx, systemd.UnitTime, func(ctx context.Context, m systemd.Manager, _ []process.Resident) error {
		err := m.Call(ctx, "Reload").Err
		for _, name := range units {
			err = errors.Join(err, m.Change(ctx, "StopUnit", name))
			m.Call(ctx, "ResetFailedUnit", name) // lifts the limit on starts; fails if the unit is not loaded
		}
		for _, name := range units {
			err = errors.Join(err, m.Order(ctx, "StartUnit", name))
		}
		return err
	})
	return err
}

// settle waits until the manager's units have started all that they are going
// to, and returns the unit of each of its processes, by id.
func settle(ctx context.Context, s *surface.Scope) (map[string]string, error) {
	const quiet, patience = time.Second, 15
	// As if for a record, so that the manager is believed.
	trusting := &surface.Scope{User: s.User, Policy: s.Policy}
	_, err := New(&process.Roster{Scope: trusting}).withManagerFor(ctx, systemd.UnitTime, func(ctx context.Context, m systemd.Manager, _ []process.Resident) error {
		return m.FinishJobs(ctx, "")
	})
	running := managed(s)
	for i := 0; i < patience && err == nil && ctx.Err() == nil; i++ {
		time.Sleep(quiet)
		before := running
		running = managed(s)
		if maps.Equal(before, running) {
			break
		}
	}
	return running, errors.Join(err, ctx.Err())
}

func managed(s *surface.Scope) map[string]string {
	units := map[string]string{}
	all, _ := proc.All() // one that is missed is residue
	for _, p := range all {
		if !p.Dead && systemd.UnderManager(s, p.PID) {
			units[process.ID(p.Process)] = systemd.UnitOf(proc.Cgroup(p.PID))
		}
	}
	return units
}

// runtimeStamps returns the time of each file in the runtime folder.
func runtimeStamps(s *surface.Scope) map[string]int64 {
	stamps := map[string]int64{}
	_ = filepath.WalkDir(runtimeFolder(s.User), func(path string, entry fs.DirEntry, err error) error { // a file that is missed is residue
		if err == nil && !entry.IsDir() {
			if info, err := entry.Info(); err == nil {
				stamps[path] = info.ModTime().UnixNano()
			}
		}
		return nil
	})
	return stamps
}
