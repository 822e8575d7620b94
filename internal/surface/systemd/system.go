// Package systemd speaks to systemd's managers, and knows what logind makes for a user.
package systemd

import (
	"context"
	"errors"
	"net"
	"os"
	"time"

	"github.com/godbus/dbus/v5"

	"github.com/scrub/scrub/internal/surface/ask"
	"github.com/scrub/scrub/internal/sys/proc"
)

// UnitTime is how long systemd gives a unit to start.
const UnitTime = 90 * time.Second

// WithSystem calls work with the system's manager. Root has a socket that needs no bus.
func WithSystem(ctx context.Context, limit time.Duration, work func(context.Context, Manager) error) error {
	if !proc.UnderSystemd() {
		return errors.New("systemd does not run this machine")
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	path, direct := "/run/dbus/system_bus_socket", os.Geteuid() == 0
	if direct {
		path = "/run/systemd/private"
	}
	socket, err := new(net.Dialer).DialContext(ctx, "unix", path)
	if err != nil {
		return err
	}
	defer socket.Close()
	m, err := NewManager(ctx, socket, uint32(os.Geteuid()))
	switch {
	case err != nil:
	case direct:
		err = m.Greet(ctx)
	default:
		err = m.conn.Hello()
	}
	if err != nil {
		return err
	}
	return work(ctx, m)
}

// UnitProperty reads a property of the named unit.
func UnitProperty[T any](ctx context.Context, m Manager, unit, sort, name string) (value T, err error) {
	var object dbus.ObjectPath
	if err := m.Call(ctx, "LoadUnit", unit).Store(&object); err != nil {
		return value, err
	}
	return Property[T](ctx, m, object, sort, name)
}

// ServiceProperty reads a property of one of the system's services.
func ServiceProperty[T any](service, name string) (value T, err error) {
	err = WithSystem(context.Background(), ask.CallTime, func(ctx context.Context, m Manager) (err error) {
		value, err = UnitProperty[T](ctx, m, service, "Service", name)
		return err
	})
	return value, err
}

// FinishJobs waits until the manager has nothing queued for a unit, or for any if the name is "".
func (m Manager) FinishJobs(ctx context.Context, name string) error {
	for pause := 2 * time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		var jobs []struct {
			ID                uint32
			Unit, Type, State string
			Path, UnitPath    dbus.ObjectPath
		}
		if err := m.Call(ctx, "ListJobs").Store(&jobs); err != nil {
			return err
		}
		busy := false
		for _, job := range jobs {
			busy = busy || name == "" || job.Unit == name
		}
		if !busy {
			return nil
		}
		time.Sleep(pause)
	}
}

// Order has the manager start or stop a unit at the unit's own pace, and waits for that.
func (m Manager) Order(ctx context.Context, method, name string) error {
	if err := m.Call(ctx, method, name, "replace").Err; err != nil {
		return err
	}
	return m.FinishJobs(ctx, name)
}
