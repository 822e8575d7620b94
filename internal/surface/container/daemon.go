package container

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/client"
	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/surface/ask"
	"github.com/scrub/scrub/internal/sys/peer"
)

const engineTime = 2 * time.Minute

// errDown means that nothing listens at a daemon's socket.
var errDown = errors.New("nothing listens there")

// engine is a connection to Docker or Podman.
type engine struct {
	*client.Client
	libpod string // the version of Podman's own API; Docker has none
	// outside says that it runs beyond scrub's container, so that its paths are not these.
	outside atomic.Bool
}

// socket returns the path of the policy's daemon.
func (s *Scope) socket() string {
	return s.User.Expand(strings.TrimPrefix(s.Policy.Containers.Socket, "unix://"))
}

// connect lends work the policy's daemon for engineTime.
func (s *Scope) connect(ctx context.Context, work func(context.Context, *engine) error) error {
	return s.connectFor(ctx, engineTime, work)
}

func (s *Scope) connectFor(ctx context.Context, limit time.Duration, work func(context.Context, *engine) error) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	d, err := s.greet(ctx, s.socket())
	if err != nil {
		return fault.New("start the daemon, or correct containers.socket in the policy", "no container daemon answers at %s: %w", s.socket(), err)
	}
	defer d.Close() //nolint:errcheck // only idle connections are closed
	return work(ctx, d)
}

// greet takes nothing from the environment: DOCKER_HOST may be the task's.
func (s *Scope) greet(ctx context.Context, path string) (*engine, error) {
	d := &engine{}
	var down atomic.Bool // the client's errors do not say why a connection failed
	var libpod atomic.Value
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		conn, err := s.dialDaemon(ctx, path)
		down.Store(errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ECONNREFUSED))
		if err == nil {
			d.outside.Store(peerIsOutside(conn))
		}
		return conn, err
	}
	note := func(r *http.Response) { libpod.Store(r.Header.Get("Libpod-Api-Version")) }
	var err error
	d.Client, err = client.New(client.WithHost("unix://"+path), client.WithDialContext(dial), client.WithHTTPResponseHook(note))
	if err != nil {
		return nil, err
	}
	_, err = d.Ping(ctx, client.PingOptions{NegotiateAPIVersion: true})
	if err != nil {
		_ = d.Close() // err says more
		if down.Load() {
			err = errDown
		}
		return nil, err
	}
	d.libpod, _ = libpod.Load().(string)
	return d, nil
}

func (s *Scope) dialDaemon(ctx context.Context, path string) (net.Conn, error) {
	if s.RootOf(path) != "" {
		return ask.Dial(ctx, s.User, path)
	}
	return new(net.Dialer).DialContext(ctx, "unix", path)
}

// peerIsOutside reports whether the other end has no pid in scrub's namespace.
func peerIsOutside(conn net.Conn) bool {
	who, err := peer.Of(conn)
	return err == nil && who.Pid == 0
}

func (d *engine) isPodman() bool { return d.libpod != "" }

// ask makes a request that the client has no method for, and hands read the answer.
func (d *engine) ask(ctx context.Context, method, path string, read func(*json.Decoder) error) error {
	request, err := http.NewRequestWithContext(ctx, method, "http://daemon"+path, http.NoBody)
	if err != nil {
		return err
	}
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) { return d.Dialer()(ctx) }
	response, err := (&http.Transport{DialContext: dial, DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	switch {
	case response.StatusCode == http.StatusNotFound:
		return errdefs.ErrNotFound
	case response.StatusCode >= http.StatusBadRequest:
		return fmt.Errorf("the daemon answered %s", response.Status)
	case read == nil:
		return nil
	}
	return read(json.NewDecoder(io.LimitReader(response.Body, ask.MostOutput)))
}

// persist repeats an attempt, for at most ask.CallTime, while its failure may pass.
func persist(ctx context.Context, passes func(error) bool, attempt func() error) error {
	for deadline := time.Now().Add(ask.CallTime); ; {
		err := attempt()
		if err == nil || !passes(err) || time.Now().After(deadline) {
			return err
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(250 * time.Millisecond):
		}
	}
}

func saying(text string) func(error) bool {
	return func(err error) bool { return strings.Contains(err.Error(), text) }
}
