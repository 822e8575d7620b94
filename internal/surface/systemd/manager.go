package systemd

import (
	"context"
	"errors"
	"net"
	"path"
	"slices"
	"time"

	"github.com/godbus/dbus/v5"
	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/surface"
)

const systemdName = "org.freedesktop.systemd1"

// Manager is a connection to a systemd. The user's is reached on its private
// socket, which is there with or without a session bus.
type Manager struct{ conn *dbus.Conn }

// Unit is a row of ListUnits.
type Unit struct {
	Name, Description, Load, Active, Sub, Following string
	Path                                            dbus.ObjectPath
	Job                                             uint32
	JobType                                         string
	JobPath                                         dbus.ObjectPath
}

// NewManager says who has connected. The connection ends with ctx.
func NewManager(ctx context.Context, socket net.Conn, uid uint32) (Manager, error) {
	conn, err := dbus.NewConn(socket, dbus.WithContext(ctx))
	if err == nil {
		err = conn.Auth([]dbus.Auth{dbus.AuthExternal(surface.Decimal(uid))})
	}
	return Manager{conn}, err
}

// Greet pings until it has an answer. systemd overlooks a message that arrives
// together with the end of the handshake, until another one wakes it.
func (m Manager) Greet(ctx context.Context) error {
	for pause := 2 * time.Millisecond; ; pause *= 2 {
		brief, cancel := context.WithTimeout(ctx, pause)
		err := m.conn.Object(systemdName, "/").CallWithContext(brief, "org.freedesktop.DBus.Peer.Ping", 0).Err
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) || ctx.Err() != nil {
			return err
		}
	}
}

// Call calls a method of systemd's Manager interface.
func (m Manager) Call(ctx context.Context, method string, args ...any) *dbus.Call {
	return m.conn.Object(systemdName, "/org/freedesktop/systemd1").CallWithContext(ctx, systemdName+".Manager."+method, 0, args...)
}

// Property reads one of an object, from the interface of a sort such as "Service".
func Property[T any](ctx context.Context, m Manager, object dbus.ObjectPath, sort, name string) (value T, err error) {
	err = m.conn.Object(systemdName, object).CallWithContext(ctx, "org.freedesktop.DBus.Properties.Get", 0, systemdName+"."+sort, name).Store(&value)
	return value, err
}

// LacksProperty reports whether an error says that this systemd is too old to have a property.
func LacksProperty(err error) bool {
	refusal, ok := errors.AsType[dbus.Error](err)
	return ok && refusal.Name == "org.freedesktop.DBus.Error.UnknownProperty"
}

// Units returns the loaded units of the types that run a program, or start one.
func (m Manager) Units(ctx context.Context) (units []Unit, err error) {
	err = m.Call(ctx, "ListUnits").Store(&units)
	// Triggers come before services, which they would otherwise start again.
	var triggers, programs []Unit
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

// Change starts or stops a unit, and waits for the job.
func (m Manager) Change(ctx context.Context, method, name string) error {
	err := m.Call(ctx, method, name, "replace").Err
	if refusal, ok := errors.AsType[dbus.Error](err); ok && method == "StopUnit" && refusal.Name == systemdName+".NoSuchUnit" {
		return nil
	}
	for err == nil {
		var units []Unit
		units, err = m.Units(ctx)
		if err == nil && !slices.ContainsFunc(units, func(u Unit) bool { return u.Name == name && u.Job != 0 }) {
			return nil
		}
		if method == "StopUnit" {
			// The task wrote its ExecStop and its time-outs. This fails if nothing is left to kill.
			m.Call(ctx, "KillUnit", name, "all", int32(unix.SIGKILL))
		}
		time.Sleep(10 * time.Millisecond)
	}
	return fault.New("see `systemctl status "+name+"`; a user's manager restarts with `systemctl restart user@UID.service`", "%s: %w", method, err)
}
