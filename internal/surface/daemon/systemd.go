package daemon

import (
	"context"
	"errors"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/state/aspect"
	"github.com/scrub/scrub/internal/surface"
	"github.com/scrub/scrub/internal/surface/ask"
	"github.com/scrub/scrub/internal/surface/process"
	"github.com/scrub/scrub/internal/surface/systemd"
	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/internal/varname"
	"github.com/scrub/scrub/rules"
)

// The ids of a user manager's items start with these.
const (
	unitPrefix = "systemd unit "
	envPrefix  = "systemd variable "
)

// withManager calls work if the user has a manager that a scrub leaves running.
// Any other ends with the task's processes, and takes its state along.
func (s Surface) withManager(ctx context.Context, work func(context.Context, systemd.Manager, []process.Resident) error) (found bool, err error) {
	return s.withManagerFor(ctx, ask.CallTime, work)
}

func (s Surface) withManagerFor(ctx context.Context, limit time.Duration, work func(context.Context, systemd.Manager, []process.Resident) error) (found bool, err error) {
	staying, err := s.roster.Staying(ctx)
	isManager := func(p process.Resident) bool {
		return p.Name == "systemd" && slices.Contains(process.Arguments(p.PID), "--user")
	}
	if err != nil || !slices.ContainsFunc(staying, isManager) {
		return false, err
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	socket, peer, err := ask.Converse(ctx, s.User, runtimeFolder(s.User)+"/systemd/private")
	if err != nil {
		return true, err
	}
	defer socket.Close()
	if !slices.ContainsFunc(staying, func(p process.Resident) bool { return p.PID == int(peer.Pid) }) {
		return true, errors.New("another process listens on its socket")
	}
	m, err := systemd.NewManager(ctx, socket, s.User.UID)
	if err == nil {
		err = socket.SetDeadline(time.Now().Add(limit))
	}
	if err == nil {
		err = m.Greet(ctx)
	}
	if err == nil {
		err = work(ctx, m, staying)
	}
	return true, err
}

func (s Surface) listManager(ctx context.Context, listing *surface.Listing) error {
	found, err := s.withManager(ctx, func(ctx context.Context, m systemd.Manager, staying []process.Resident) error {
		recorded := s.LookedAt(aspect.UserManager)
		listing.Looked = listing.Looked.With(aspect.UserManager)
		if s.Recording() && stands(s.Scope, staying) || s.RecordedIDs("service")[standingID] {
			listing.Items = append(listing.Items, surface.Item{ID: standingID, Name: systemd.ManagerUnit(s.Scope), Needed: true})
		}
		if err := s.listUnits(ctx, m, staying, recorded, listing); err != nil {
			return err
		}
		if recorded {
			return s.listManagerVariables(ctx, m, func(string) bool { return false }, listing)
		}
		if i := slices.IndexFunc(staying, func(p process.Resident) bool { return p.ServesLogin && p.Name == "systemd" }); i >= 0 {
			return s.listManagerVariables(ctx, m, s.startingEnvironment(ctx, staying[i]), listing)
		}
		listing.Gaps = append(listing.Gaps, surface.Note{Name: "systemd user manager's environment", Why: "the manager was not running at the baseline; run `scrub baseline update`"})
		return nil
	})
	if !found { // its state has gone with it, and only a standing one is missed
		missed := func(item surface.Item) bool { return item.ID == standingID && Revives(s.Scope) }
		listing.Items = append(listing.Items, slices.DeleteFunc(s.RecordedAs("service", "systemd "), missed)...)
	}
	return err
}

func (s Surface) listUnits(ctx context.Context, m systemd.Manager, staying []process.Resident, recorded bool, listing *surface.Listing) error {
	units, err := m.Units(ctx)
	if err != nil {
		return err
	}
	inhabited := map[string]string{}
	for _, p := range staying {
		if !s.Recording() {
			inhabited[systemd.UnitOf(proc.Cgroup(p.PID))] = "holds " + p.Label() + ", which is spared"
		}
	}
	standing, down := s.Recording() && stands(s.Scope, staying), servicesDown(s.Scope, staying)
	for _, u := range units {
		if u.Active == "inactive" && u.Job == 0 || slices.Contains(down, u.Name) {
			continue
		}
		file, err := systemd.Property[string](ctx, m, u.Path, "Unit", "FragmentPath")
		if err != nil {
			return err
		}
		// A service may end by itself, unless it is enabled and running; a trigger stays until it is stopped.
		item := surface.Item{ID: unitPrefix + u.Name, Name: "user unit " + u.Name, Value: strconv.Quote(file), Detail: u.Active}
		item.Needed = path.Ext(u.Name) != ".service" && u.Active == "active" && !pattern.Within("/run", file)
		if standing && path.Ext(u.Name) == ".service" && u.Sub == "running" {
			state, err := systemd.Property[string](ctx, m, u.Path, "Unit", "UnitFileState")
			if err != nil {
				return err
			}
			item.Needed = state == "enabled"
		}
		item.Spared = s.Kept(func(k rules.Keep) bool { return pattern.Text(k.Unit, u.Name) })
		if item.Spared == "" {
			item.Spared = inhabited[u.Name]
		}
		systemsOwn := pattern.Within("/usr", file) || pattern.Within("/lib", file) || pattern.Within("/etc", file)
		if item.Spared == "" && !recorded && u.Active != "failed" && systemsOwn {
			item.Spared = "the system starts it for every user"
		}
		listing.Items = append(listing.Items, item)
	}
	return nil
}

func (s Surface) listManagerVariables(ctx context.Context, m systemd.Manager, expected func(entry string) bool, listing *surface.Listing) error {
	environment, err := systemd.Property[[]string](ctx, m, "/org/freedesktop/systemd1", "Manager", "Environment")
	for _, entry := range environment {
		if name, _, _ := strings.Cut(entry, "="); !varname.Noise(name) && !expected(entry) {
			listing.Items = append(listing.Items, surface.Item{
				ID: envPrefix + name, Name: "user manager variable " + name, Value: s.Digest(entry), Saved: s.Seal(entry), Needed: true,
				Spared: s.Kept(func(k rules.Keep) bool { return pattern.Text(k.Variable, name) }),
			})
		}
	}
	return err
}

func (s Surface) undoManager(ctx context.Context, change surface.Change) error {
	if id := change.Item().ID; change.Now == nil && (id == standingID || strings.HasPrefix(id, unitPrefix) && path.Ext(id) == ".service") {
		return ErrLeftToRevive
	}
	_, err := s.withManager(ctx, func(ctx context.Context, m systemd.Manager, _ []process.Resident) error {
		name, isUnit := strings.CutPrefix(change.Item().ID, unitPrefix)
		switch {
		case isUnit && change.Now == nil:
			return m.Change(ctx, "StartUnit", name)
		case isUnit:
			if err := m.Change(ctx, "StopUnit", name); err != nil {
				return err
			}
			m.Call(ctx, "ResetFailedUnit", name) // fails if the unit has gone, which is the aim
			return nil
		case change.Was == nil:
			return m.Call(ctx, "UnsetEnvironment", []string{strings.TrimPrefix(name, envPrefix)}).Err
		}
		entry, err := s.Unseal(change.Was)
		if err != nil {
			return err
		}
		return m.Call(ctx, "SetEnvironment", []string{entry}).Err
	})
	return err
}

// reloadManager makes the manager forget unit files that the wipe has undone.
func (s Surface) reloadManager(ctx context.Context) error {
	_, err := s.withManager(ctx, func(ctx context.Context, m systemd.Manager, _ []process.Resident) error {
		units, err := m.Units(ctx)
		if err != nil {
			return err
		}
		if slices.ContainsFunc(units, func(u systemd.Unit) bool {
			stale, err := systemd.Property[bool](ctx, m, u.Path, "Unit", "NeedDaemonReload")
			return stale || err != nil
		}) {
			return m.Call(ctx, "Reload").Err
		}
		return nil
	})
	return err
}

// Named returns the unit or the variable of the user's manager that an item's ID stands for.
func Named(id string) (unit, variable string) {
	if name, ok := strings.CutPrefix(id, unitPrefix); ok {
		return name, ""
	}
	if name, ok := strings.CutPrefix(id, envPrefix); ok {
		return "", name
	}
	return "", ""
}
