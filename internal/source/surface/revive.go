package surface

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

	"github.com/scrub/scrub/internal/sys/proc"
)

// standingID marks a user manager that runs for its own sake, and not for a login.
const standingID = "systemd standing"

// ErrAfterFiles is Undo's answer for what only Revive puts right.
var ErrAfterFiles = errors.New("it may be started only on a wiped machine; `scrub --verify` does that")

// Revival is what scrub has started in this boot in place of the baseline's own.
// It comes from a wiped machine's files, so it may stay as the baseline's would.
type Revival struct {
	Processes []string `json:"processes"`
	Files     []string `json:"files,omitempty"` // that they made in the runtime folder
}

// stands reports whether the manager among the processes would outlast every login.
func (s *Scope) stands(staying []resident) bool {
	startedByLogind := s.knownToLogind()
	return (s.lingers() || !startedByLogind) && slices.ContainsFunc(staying, func(p resident) bool { return s.isManager(p.process) })
}

// Revives reports whether the baseline ran a standing manager, which a wipe has to leave running.
func (s *Scope) Revives() bool {
	recorded := s.recorded("service")
	return proc.UnderSystemd() && (recorded[standingID] || s.firstRelease() && recorded[managerID] && s.lingers() && os.Geteuid() == 0)
}

// AwaitManager lets a lingering user's manager finish starting, so that a boot's record has it.
func AwaitManager(ctx context.Context, s *Scope) error {
	if !s.Revives() || !s.lingers() || os.Geteuid() != 0 {
		return nil
	}
	err := withSystem(ctx, unitTime, func(ctx context.Context, m manager) error { return m.order(ctx, "StartUnit", s.managerUnit()) })
	if err != nil {
		return err
	}
	_, err = s.settle(ctx)
	return err
}

// Revive starts again the user manager and the enabled user services that the
// baseline ran, and adds them to s.Revived. Call it only when no residue is
// left, since whatever they then start is believed.
func Revive(ctx context.Context, s *Scope) (started bool, err error) {
	if !s.Revives() {
		return false, nil
	}
	staying, err := (&roster{Scope: s}).staying(ctx)
	if err != nil {
		return false, err
	}
	staying = slices.DeleteFunc(staying, func(p resident) bool { return !s.underManager(p.PID) })
	before, down := s.runtimeStamps(), s.servicesDown(staying)
	whole := !slices.ContainsFunc(staying, func(p resident) bool { return s.isManager(p.process) })
	switch {
	case whole:
		err = withSystem(ctx, unitTime, func(ctx context.Context, m manager) error { return m.order(ctx, "RestartUnit", s.managerUnit()) })
	case len(down) > 0:
		err = s.restartServices(ctx, down)
	default:
		return false, nil
	}
	if err != nil {
		return false, err
	}
	running, err := s.settle(ctx)
	if err != nil {
		return false, err
	}
	if whole {
		s.Revived = Revival{}
	}
	s.Revived.Processes = slices.DeleteFunc(s.Revived.Processes, func(id string) bool { return running[id] == "" })
	for id, unit := range running {
		if whole || slices.Contains(down, unit) {
			s.Revived.Processes = append(s.Revived.Processes, id)
		}
	}
	for file, stamp := range s.runtimeStamps() {
		if stamp != before[file] && !strings.HasPrefix(file, runtimeFolder(s.User)+"/systemd/") && !slices.Contains(s.Revived.Files, file) {
			s.Revived.Files = append(s.Revived.Files, file)
		}
	}
	return true, nil
}

// servicesDown returns the services that the baseline needs, and that none of the processes belongs to.
func (s *Scope) servicesDown(staying []resident) (down []string) {
	for _, item := range s.recordedAs("service", unitPrefix) {
		name := strings.TrimPrefix(item.ID, unitPrefix)
		runs := slices.ContainsFunc(staying, func(p resident) bool { return unitOf(proc.Cgroup(p.PID)) == name })
		if item.Needed && path.Ext(name) == ".service" && !runs {
			down = append(down, name)
		}
	}
	return down
}

// restartServices first ends whatever the manager has started of them since the
// sweep, when their files were still the task's.
func (s *Scope) restartServices(ctx context.Context, units []string) error {
	_, err := services{s, &roster{Scope: s}}.withManagerFor(ctx, unitTime, func(ctx context.Context, m manager, _ []resident) error {
		err := m.call(ctx, "Reload").Err
		for _, name := range units {
			err = errors.Join(err, m.change(ctx, "StopUnit", name))
			m.call(ctx, "ResetFailedUnit", name) // lifts the limit on starts; fails if the unit is not loaded
		}
		for _, name := range units {
			err = errors.Join(err, m.order(ctx, "StartUnit", name))
		}
		return err
	})
	return err
}

// settle waits until the manager's units have started all that they are going
// to, and returns the unit of each of its processes, by id.
func (s *Scope) settle(ctx context.Context) (map[string]string, error) {
	const quiet, patience = time.Second, 15
	// As if for a record, so that the manager is believed.
	trusting := &Scope{User: s.User, Policy: s.Policy}
	_, err := services{trusting, &roster{Scope: trusting}}.withManagerFor(ctx, unitTime, func(ctx context.Context, m manager, _ []resident) error {
		return m.finishJobs(ctx, "")
	})
	running := s.managed()
	for i := 0; i < patience && err == nil && ctx.Err() == nil; i++ {
		time.Sleep(quiet)
		before := running
		if running = s.managed(); maps.Equal(before, running) {
			break
		}
	}
	return running, errors.Join(err, ctx.Err())
}

func (s *Scope) managed() map[string]string {
	units := map[string]string{}
	all, _ := proc.All() // one that is missed is residue
	for _, p := range all {
		if !p.Dead && s.underManager(p.PID) {
			units[processID(p.Process)] = unitOf(proc.Cgroup(p.PID))
		}
	}
	return units
}

// runtimeStamps returns the time of each file in the runtime folder.
func (s *Scope) runtimeStamps() map[string]int64 {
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
