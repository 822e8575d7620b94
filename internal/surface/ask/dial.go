package ask

import (
	"context"
	"errors"
	"net"
	"time"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/sys/account"
	"github.com/scrub/scrub/internal/sys/peer"
	"github.com/scrub/scrub/internal/sys/spawn"
)

// Dial connects to a socket with the user's rights, so that a link left in
// its place leads nowhere that the task could not go itself.
func Dial(ctx context.Context, u *account.User, path string) (conn net.Conn, err error) {
	err = spawn.OnThread(u, func() (err error) {
		conn, err = (&net.Dialer{Timeout: CallTime}).DialContext(ctx, "unix", path)
		return err
	})
	return conn, err
}

// Converse is Dial for one short exchange, which may last CallTime. It also
// returns who began listening on the socket.
func Converse(ctx context.Context, u *account.User, path string) (net.Conn, *unix.Ucred, error) {
	conn, err := Dial(ctx, u, path)
	if err != nil {
		return nil, nil, err
	}
	listener, err := peer.Of(conn)
	if err == nil {
		err = conn.SetDeadline(time.Now().Add(CallTime))
	}
	if err != nil {
		return nil, nil, errors.Join(err, conn.Close())
	}
	return conn, listener, nil
}
