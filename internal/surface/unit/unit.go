// Package unit is the surface of what the system's own systemd runs, for tasks that can be root.
package unit

import (
	"context"
	"os"
	"path"
	"strings"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/surface"
	"github.com/scrub/scrub/internal/surface/ask"
	"github.com/scrub/scrub/internal/surface/systemd"
	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/internal/varname"
	"github.com/scrub/scrub/rules"
)

// The ids of items start with these.
const (
	unitPrefix     = "unit "
	variablePrefix = "variable "
	runtimePrefix  = "runtime "
)

// Surface is the surface of the system manager's units and variables.
type Surface struct {
	*surface.Scope
	stopped map[string]bool // the units that it has stopped, without their types
}

// New returns the surface.
func New(s *surface.Scope) Surface { return Surface{s, map[string]bool{}} }

func stem(name string) string { return strings.TrimSuffix(name, path.Ext(name)) }

// Applies reports whether a scope's tasks can start the system's units.
func Applies(s *surface.Scope) bool { return (s.Privileged || s.User.UID == 0) && proc.UnderSystemd() }

// Name implements surface.Surface.
func (Surface) Name() string { return "unit" }

// List implements surface.Surface.
func (s Surface) List(ctx context.Context) (listing surface.Listing, err error) {
	if !s.Recording() && len(s.Baseline["unit"]) == 0 { // a manager always has some
		listing.Survivors = []surface.Note{{Name: "the system's units", Why: surface.NotLookedAt}}
		return listing, nil
	}
	err = systemd.WithSystem(ctx, systemd.UnitTime, func(ctx context.Context, m systemd.Manager) error {
		listing.Items, err = s.listUnits(ctx, m)
		if err != nil {
			return err
		}
		return s.listVariables(ctx, m, &listing)
	})
	s.listRuntimeFiles(&listing)
	return listing, err
}

func (s Surface) listUnits(ctx context.Context, m systemd.Manager) (items []surface.Item, err error) {
	units, err := m.Units(ctx)
	if err != nil {
		return nil, err
	}
	causes, held := newCauses(s.Scope, m), s.unitsOfJob()
	for _, u := range units {
		item := surface.Item{ID: unitPrefix + u.Name, Name: "system unit " + u.Name, Detail: u.Active}
		// One that has failed runs nothing, but a transient one still shows its command and variables.
		if u.Active == "inactive" && u.Job == 0 || u.Active == "failed" && !isTransient(u.Name) {
			continue
		}
		item.Spared = s.Kept(func(k rules.Keep) bool { return pattern.Text(k.Unit, u.Name) })
		if item.Spared == "" && !s.Recording() && !causes.recorded[item.ID] && !s.IsAdmins("unit", item) {
			ordinary, err := causes.ordinary(ctx, u.Name)
			if err != nil {
				return nil, err
			}
			if ordinary || held[u.Name] {
				continue
			}
			item.Detail += "; `systemctl stop " + u.Name + "` ends it"
		}
		items = append(items, item)
	}
	return items, nil
}

// unitsOfJob returns those in which scrub, its runner and its job run.
func (s Surface) unitsOfJob() map[string]bool {
	units := map[string]bool{systemd.UnitOf(proc.Cgroup(os.Getpid())): true}
	for _, pids := range [][]int{s.Runner, s.Spare} {
		for _, pid := range pids {
			units[systemd.UnitOf(proc.Cgroup(pid))] = true
		}
	}
	return units
}

func isTransient(name string) bool { return ask.Exists("/run/systemd/transient/" + name) }

// listVariables lists what every unit that starts later inherits.
func (s Surface) listVariables(ctx context.Context, m systemd.Manager, listing *surface.Listing) error {
	environment, err := systemd.Property[[]string](ctx, m, "/org/freedesktop/systemd1", "Manager", "Environment")
	for _, entry := range environment {
		if name, _, _ := strings.Cut(entry, "="); !varname.Noise(name) {
			listing.Items = append(listing.Items, surface.Item{
				ID: variablePrefix + name, Name: "system manager variable " + name, Value: s.Digest(entry), Saved: s.Seal(entry), Needed: true,
				Spared: s.Kept(func(k rules.Keep) bool { return pattern.Text(k.Variable, name) }),
			})
		}
	}
	return err
}

// listRuntimeFiles lists what `systemctl enable --runtime` and its like make. The same in
// /etc are among the system's files.
func (s Surface) listRuntimeFiles(listing *surface.Listing) {
	for _, path := range ask.Glob("/run/systemd/system/{*.service,*.timer,*.socket,*.path,*/*}") {
		info, err := os.Lstat(path)
		if err == nil && !s.Wipes(path) {
			path = strings.ToValidUTF8(path, "?")
			item := surface.Item{ID: runtimePrefix + path, Name: path, Detail: "sets up a unit until the next boot", Spared: s.KeptFile(path)}
			if info.Mode().IsRegular() {
				text, _ := proc.ReadFile(path) // one that cannot be read differs
				item.Value = s.Digest(string(text))
			}
			listing.Items = append(listing.Items, item)
		}
	}
}

// Undo implements surface.Surface.
func (s Surface) Undo(ctx context.Context, change surface.Change) error {
	unit, variable := Named(change.Item().ID)
	if unit == "" && variable == "" {
		return fault.New("remove it and run `systemctl daemon-reload`; if it is meant, "+s.Acceptance(), "the system's files are reported, not repaired")
	}
	return systemd.WithSystem(ctx, 2*systemd.UnitTime, func(ctx context.Context, m systemd.Manager) error {
		switch {
		case unit != "":
			return s.stop(ctx, m, unit)
		case change.Was == nil:
			return m.Call(ctx, "UnsetEnvironment", []string{variable}).Err
		}
		entry, err := s.Unseal(change.Was)
		if err != nil {
			return err
		}
		return m.Call(ctx, "SetEnvironment", []string{entry}).Err
	})
}

// stop gives a unit the time to save its data, and then kills it.
func (s Surface) stop(ctx context.Context, m systemd.Manager, name string) error {
	if !s.Policy.WholeSystem && !s.surelyTasks(ctx, m, name) {
		return fault.New("run `systemctl stop "+name+"`; if it is meant, "+s.Acceptance()+"; whole_system in the policy stops every such unit",
			"it may be the admin's, so it was left running")
	}
	patience, cancel := context.WithTimeout(ctx, 2*ask.CallTime)
	defer cancel()
	if m.Order(patience, "StopUnit", name) != nil {
		if err := m.Change(ctx, "StopUnit", name); err != nil {
			return err
		}
	}
	s.stopped[stem(name)] = true
	m.Call(ctx, "ResetFailedUnit", name) // fails if the unit has gone, which is the aim
	return nil
}

// Named returns the unit or the variable that an item's ID stands for.
func Named(id string) (unit, variable string) {
	if name, ok := strings.CutPrefix(id, unitPrefix); ok {
		return name, ""
	}
	if name, ok := strings.CutPrefix(id, variablePrefix); ok {
		return "", name
	}
	return "", ""
}
