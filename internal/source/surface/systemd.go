package surface

import (
	"context"
	"errors"
	"net"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/godbus/dbus/v5"
	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/pattern"
	"github.com/scrub/scrub/internal/sys/proc"
	"github.com/scrub/scrub/rules"
)

// The ids of a user manager's items start with these.
const (
	managerID  = "systemd manager"
	unitPrefix = "systemd unit "
	envPrefix  = "systemd variable "

	systemdName = "org.freedesktop.systemd1"
)

// manager is a connection to a systemd. The user's is reached on its private
// socket, which is there with or without a session bus.
type manager struct{ conn *dbus.Conn }

// unit is a row of ListUnits.
type unit struct {
	Name, Description, Load, Active, Sub, Following string
	Path                                            dbus.ObjectPath
	Job                                             uint32
	JobType                                         string
	JobPath                                         dbus.ObjectPath
}

// withManager calls work if the user has a manager that a scrub leaves running.
// Any other ends with the task's processes, and takes its state along.
func (s services) withManager(ctx context.Context, work func(context.Context, manager, []resident) error) (found bool, err error) {
	return s.withManagerFor(ctx, callTime, work)
}

func (s services) withManagerFor(ctx context.Context, limit time.Duration, work func(context.Context, manager, []resident) error) (found bool, err error) {
	staying, err := s.roster.staying(ctx)
	isManager := func(p resident) bool { return p.Name == "systemd" && slices.Contains(arguments(p.PID), "--user") }
	if err != nil || !slices.ContainsFunc(staying, isManager) {
		return false, err
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	socket, peer, err := converse(ctx, s.User, runtimeFolder(s.User)+"/systemd/private")
	if err != nil {
		return true, err
	}
	defer socket.Close() //nolint:errcheck // every call has had its answer
	if !slices.ContainsFunc(staying, func(p resident) bool { return p.PID == int(peer.Pid) }) {
		return true, errors.New("another process listens on its socket")
	}
	m, err := newManager(ctx, socket, s.User.UID)
	if err == nil {
		err = socket.SetDeadline(time.Now().Add(limit))
	}
	if err == nil {
		err = m.greet(ctx)
	}
	if err == nil {
		err = work(ctx, m, staying)
	}
	return true, err
}

// newManager says who has connected. The connection ends with ctx.
func newManager(ctx context.Context, socket net.Conn, uid uint32) (manager, error) {
	conn, err := dbus.NewConn(socket, dbus.WithContext(ctx))
	if err == nil {
		err = conn.Auth([]dbus.Auth{dbus.AuthExternal(itoa(uid))})
	}
	return manager{conn}, err
}

// greet pings until it has an answer. systemd overlooks a message that arrives
// together with the end of the handshake, until another one wakes it.
func (m manager) greet(ctx context.Context) error {
	for pause := 2 * time.Millisecond; ; pause *= 2 {
		brief, cancel := context.WithTimeout(ctx, pause)
		err := m.conn.Object(systemdName, "/").CallWithContext(brief, "org.freedesktop.DBus.Peer.Ping", 0).Err
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) || ctx.Err() != nil {
			return err
		}
	}
}

func (m manager) call(ctx context.Context, method string, args ...any) *dbus.Call {
	return m.conn.Object(systemdName, "/org/freedesktop/systemd1").CallWithContext(ctx, systemdName+".Manager."+method, 0, args...)
}

func property[T any](ctx context.Context, m manager, object dbus.ObjectPath, sort, name string) (value T, err error) {
	err = m.conn.Object(systemdName, object).CallWithContext(ctx, "org.freedesktop.DBus.Properties.Get", 0, systemdName+"."+sort, name).Store(&value)
	return value, err
}

// units returns the loaded units of the types that run a program, or start one.
func (m manager) units(ctx context.Context) (units []unit, err error) {
	err = m.call(ctx, "ListUnits").Store(&units)
	// Triggers come before services, which they would otherwise start again.
	var triggers, programs []unit
	for _, u := range units {
		switch path.Ext(u.Name) {
		case ".timer", ".socket", ".path":
			triggers = append(triggers, u)
		case ".service":
			programs = append(programs, u)
		}
	}
	return append(triggers, programs...), err
}

func (s services) listManager(ctx context.Context, listing *Listing) error {
	found, err := s.withManager(ctx, func(ctx context.Context, m manager, staying []resident) error {
		recorded := s.recording() || s.recorded("service")[managerID]
		if s.recording() {
			listing.Items = append(listing.Items, Item{ID: managerID, Name: "systemd user manager"})
		}
		if s.recording() && s.stands(staying) || s.recorded("service")[standingID] {
			listing.Items = append(listing.Items, Item{ID: standingID, Name: s.managerUnit(), Needed: true})
		}
		if err := s.listUnits(ctx, m, staying, recorded, listing); err != nil {
			return err
		}
		if recorded {
			return s.listManagerVariables(ctx, m, func(string) bool { return false }, listing)
		}
		if i := slices.IndexFunc(staying, func(p resident) bool { return p.spared == servesLogin && p.Name == "systemd" }); i >= 0 {
			return s.listManagerVariables(ctx, m, s.startingEnvironment(ctx, staying[i]), listing)
		}
		listing.Gaps = append(listing.Gaps, Note{"systemd user manager's environment", "the manager was not running at the baseline; run `scrub baseline update`"})
		return nil
	})
	if !found { // its state has gone with it, and only a standing one is missed
		missed := func(item Item) bool { return item.ID == standingID && s.Revives() }
		listing.Items = append(listing.Items, slices.DeleteFunc(s.recordedAs("service", "systemd "), missed)...)
	}
	return err
}

func (s services) listUnits(ctx context.Context, m manager, staying []resident, recorded bool, listing *Listing) error {
	units, err := m.units(ctx)
	if err != nil {
		return err
	}
	inhabited := map[string]string{}
	for _, p := range staying {
		if !s.recording() {
			inhabited[unitOf(proc.Cgroup(p.PID))] = "holds " + p.label() + ", which is spared"
		}
	}
	standing, down := s.recording() && s.stands(staying), s.servicesDown(staying)
	for _, u := range units {
		if u.Active == "inactive" && u.Job == 0 || slices.Contains(down, u.Name) {
			continue
		}
		file, err := property[string](ctx, m, u.Path, "Unit", "FragmentPath")
		if err != nil {
			return err
		}
		// A service may end by itself, unless it is enabled and running; a trigger stays until it is stopped.
		item := Item{ID: unitPrefix + u.Name, Name: "user unit " + u.Name, Value: strconv.Quote(file), Detail: u.Active}
		item.Needed = path.Ext(u.Name) != ".service" && u.Active == "active" && !pattern.Within("/run", file)
		if standing && path.Ext(u.Name) == ".service" && u.Sub == "running" {
			state, err := property[string](ctx, m, u.Path, "Unit", "UnitFileState")
			if err != nil {
				return err
			}
			item.Needed = state == "enabled"
		}
		item.Spared = s.kept(func(k rules.Keep) bool { return pattern.Text(k.Unit, u.Name) })
		if item.Spared == "" {
			item.Spared = inhabited[u.Name]
		}
		if item.Spared == "" && !recorded && u.Active != "failed" && (pattern.Within("/usr", file) || pattern.Within("/lib", file) || pattern.Within("/etc", file)) {
			item.Spared = "the system starts it for every user"
		}
		listing.Items = append(listing.Items, item)
	}
	return nil
}

func (s services) listManagerVariables(ctx context.Context, m manager, expected func(entry string) bool, listing *Listing) error {
	environment, err := property[[]string](ctx, m, "/org/freedesktop/systemd1", "Manager", "Environment")
	for _, entry := range environment {
		if name, _, _ := strings.Cut(entry, "="); !rules.Noise(name) && !expected(entry) {
			listing.Items = append(listing.Items, Item{
				ID: envPrefix + name, Name: "user manager variable " + name, Value: s.digest(entry), Saved: s.seal(entry), Needed: true,
				Spared: s.kept(func(k rules.Keep) bool { return pattern.Text(k.Variable, name) }),
			})
		}
	}
	return err
}

func (s services) undoManager(ctx context.Context, change Change) error {
	if id := change.Item().ID; change.Now == nil && (id == standingID || strings.HasPrefix(id, unitPrefix) && path.Ext(id) == ".service") {
		return ErrAfterFiles
	}
	_, err := s.withManager(ctx, func(ctx context.Context, m manager, _ []resident) error {
		name, isUnit := strings.CutPrefix(change.Item().ID, unitPrefix)
		switch {
		case isUnit && change.Now == nil:
			return m.change(ctx, "StartUnit", name)
		case isUnit:
			if err := m.change(ctx, "StopUnit", name); err != nil {
				return err
			}
			m.call(ctx, "ResetFailedUnit", name) // fails if the unit has gone, which is the aim
			return nil
		case change.Was == nil:
			return m.call(ctx, "UnsetEnvironment", []string{strings.TrimPrefix(name, envPrefix)}).Err
		}
		entry, err := s.unseal(change.Was)
		if err != nil {
			return err
		}
		return m.call(ctx, "SetEnvironment", []string{entry}).Err
	})
	return err
}

// change starts or stops a unit, and waits for the job.
func (m manager) change(ctx context.Context, method, name string) error {
	err := m.call(ctx, method, name, "replace").Err
	if refusal, ok := errors.AsType[dbus.Error](err); ok && method == "StopUnit" && refusal.Name == systemdName+".NoSuchUnit" {
		return nil
	}
	for err == nil {
		var units []unit
		if units, err = m.units(ctx); err == nil && !slices.ContainsFunc(units, func(u unit) bool { return u.Name == name && u.Job != 0 }) {
			return nil
		}
		if method == "StopUnit" {
			// The task wrote its ExecStop and its time-outs. This fails if nothing is left to kill.
			m.call(ctx, "KillUnit", name, "all", int32(unix.SIGKILL))
		}
		time.Sleep(10 * time.Millisecond)
	}
	return fault.New("restart the user's manager: systemctl restart user@UID.service", "%s: %w", method, err)
}

// reloadManager makes the manager forget unit files that the wipe has undone.
func (s services) reloadManager(ctx context.Context) error {
	_, err := s.withManager(ctx, func(ctx context.Context, m manager, _ []resident) error {
		units, err := m.units(ctx)
		if err != nil {
			return err
		}
		if slices.ContainsFunc(units, func(u unit) bool {
			stale, err := property[bool](ctx, m, u.Path, "Unit", "NeedDaemonReload")
			return stale || err != nil
		}) {
			return m.call(ctx, "Reload").Err
		}
		return nil
	})
	return err
}
