package surface

import (
	"context"
	"errors"
	"net"
	"os"
	"time"

	"github.com/godbus/dbus/v5"

	"github.com/scrub/scrub/internal/sys/proc"
)

// unitTime is how long systemd gives a unit to start.
const unitTime = 90 * time.Second

// withSystem calls work with the system's manager. Root has a socket that needs no bus.
func withSystem(ctx context.Context, limit time.Duration, work func(context.Context, manager) error) error {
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
	defer socket.Close() //nolint:errcheck // every call has had its answer
	m, err := newManager(ctx, socket, uint32(os.Geteuid()))
	switch {
	case err != nil:
	case direct:
		err = m.greet(ctx)
	default:
		err = m.conn.Hello()
	}
	if err != nil {
		return err
	}
	return work(ctx, m)
}

// unitProperty reads a property of the named unit.
func unitProperty[T any](ctx context.Context, m manager, unit, sort, name string) (value T, err error) {
	var object dbus.ObjectPath
	if err := m.call(ctx, "LoadUnit", unit).Store(&object); err != nil {
		return value, err
	}
	return property[T](ctx, m, object, sort, name)
}

// serviceProperty reads a property of one of the system's services.
func serviceProperty[T any](service, name string) (value T, err error) {
	err = withSystem(context.Background(), callTime, func(ctx context.Context, m manager) (err error) {
		value, err = unitProperty[T](ctx, m, service, "Service", name)
		return err
	})
	return value, err
}

// finishJobs waits until the manager has nothing queued for a unit, or for any if the name is "".
func (m manager) finishJobs(ctx context.Context, name string) error {
	for pause := 2 * time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		var jobs []struct {
			ID                uint32
			Unit, Type, State string
			Path, UnitPath    dbus.ObjectPath
		}
		if err := m.call(ctx, "ListJobs").Store(&jobs); err != nil {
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

// order has the manager start or stop a unit at the unit's own pace, and waits for that.
func (m manager) order(ctx context.Context, method, name string) error {
	if err := m.call(ctx, method, name, "replace").Err; err != nil {
		return err
	}
	return m.finishJobs(ctx, name)
}
