package unit

import (
	"context"
	"path"
	"slices"

	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/surface"
	"github.com/scrub/scrub/internal/surface/ask"
	"github.com/scrub/scrub/internal/surface/systemd"
)

// onDemand are the units that logind and the manager start for a login, a console or a module.
const onDemand = "{user,user-runtime-dir,getty,autovt,serial-getty,modprobe}@*.service"

// causes tells the units that the system has started by itself.
type causes struct {
	*surface.Scope
	manager  systemd.Manager
	recorded map[string]bool
	judged   map[string]bool
}

func newCauses(s *surface.Scope, m systemd.Manager) *causes {
	return &causes{s, m, s.RecordedIDs("unit"), map[string]bool{}}
}

// ordinary reports whether a unit that the record lacks is one that starts on demand: by a
// recorded timer, socket or path, by the bus, by a device, or for another such unit.
func (c *causes) ordinary(ctx context.Context, name string) (is bool, err error) {
	if is, known := c.judged[name]; known {
		return is, nil
	}
	c.judged[name] = false // dependencies can form a loop
	c.judged[name], err = c.decide(ctx, name)
	return c.judged[name], err
}

func (c *causes) decide(ctx context.Context, name string) (bool, error) {
	triggers, err := c.related(ctx, name, "TriggeredBy")
	recordedTrigger := slices.ContainsFunc(triggers, func(trigger string) bool { return c.recorded[unitPrefix+trigger] })
	if err != nil || recordedTrigger || isTransient(name) {
		return recordedTrigger, err
	}
	if pattern.Text(onDemand, name) {
		return true, nil
	}
	if path.Ext(name) == ".service" {
		busName, err := systemd.UnitProperty[string](ctx, c.manager, name, "Service", "BusName")
		if err != nil || busName != "" && activatable(busName) {
			return err == nil, err
		}
	}
	dependents, err := c.related(ctx, name, "RequiredBy", "WantedBy", "BoundBy")
	for i := 0; err == nil && i < len(dependents); i++ {
		var is bool
		is, err = c.pullsIn(ctx, dependents[i])
		if is {
			return true, nil
		}
	}
	return false, err
}

// pullsIn reports whether a unit is an ordinary cause of those that it wants.
func (c *causes) pullsIn(ctx context.Context, name string) (bool, error) {
	switch path.Ext(name) {
	case ".device", ".mount", ".swap":
		return true, nil
	case ".target": // a boot may have gone on after it was recorded, but not after a task has opened
		return !c.Opened["unit"], nil
	}
	if c.recorded[unitPrefix+name] {
		return false, nil
	}
	started, err := systemd.UnitProperty[uint64](ctx, c.manager, name, "Unit", "InactiveExitTimestampMonotonic")
	if err != nil || started == 0 {
		return false, err
	}
	return c.ordinary(ctx, name)
}

func (c *causes) related(ctx context.Context, name string, relations ...string) (units []string, err error) {
	for _, relation := range relations {
		more, err := systemd.UnitProperty[[]string](ctx, c.manager, name, "Unit", relation)
		if err != nil && !systemd.LacksProperty(err) {
			return nil, err
		}
		units = append(units, more...)
	}
	return units, nil
}

// activatable reports whether the system bus starts a name's service when somebody asks for it.
func activatable(busName string) bool {
	return ask.Exists("/usr/share/dbus-1/system-services/" + busName + ".service")
}
