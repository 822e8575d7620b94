package dockerproxy

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"net/url"
	"sync"

	"github.com/scrub/scrub/internal/surface/container"
)

// mostReply bounds a reply that is held whole, such as a list of images.
const mostReply = 256 << 20

// daemon is the real daemon. It is first greeted when it is needed, so it may be down until then.
type daemon struct {
	socket     string
	http, grpc *http.Transport

	mu      sync.Mutex
	greeted bool
	container.Client
}

func newDaemon(socket string) *daemon {
	d := &daemon{socket: socket}
	// A kept connection could have been closed by the daemon, and a POST is not sent twice.
	d.http = &http.Transport{DialContext: d.dial, DisableCompression: true, DisableKeepAlives: true}
	d.grpc = &http.Transport{DisableCompression: true, Protocols: &http.Protocols{}, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return d.DialBuildKit(ctx)
	}}
	d.grpc.Protocols.SetUnencryptedHTTP2(true)
	return d
}

func (d *daemon) dial(ctx context.Context, _, _ string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "unix", d.socket)
}

// greet must succeed before Client is used.
func (d *daemon) greet(ctx context.Context) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.greeted {
		return nil
	}
	client, err := container.Connect(ctx, d.socket)
	if err != nil {
		return unreachable(err)
	}
	d.Client, d.greeted = client, true
	return nil
}

func (d *daemon) close() {
	d.grpc.CloseIdleConnections()
	if d.greeted {
		_ = d.Close() // only idle connections are closed
	}
}

func (d *daemon) isPodman() bool { return d.Libpod() != "" }

// native returns a path of Podman's own API.
func (d *daemon) native(path string) string { return "/v" + d.Libpod() + "/libpod" + path }

// call makes a request of the daemon's newest API. The daemon's refusal is an *apiError,
// which can be relayed as it came.
func (d *daemon) call(ctx context.Context, method, path string, query url.Values, in, out any) error {
	var body bytes.Buffer
	if in != nil {
		err := json.NewEncoder(&body).Encode(in)
		if err != nil {
			return err
		}
	}
	address := url.URL{Scheme: "http", Host: "daemon", Path: path, RawQuery: query.Encode()}
	request, err := http.NewRequestWithContext(ctx, method, address.String(), &body)
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := d.http.RoundTrip(request)
	if err != nil {
		return unreachable(err)
	}
	defer response.Body.Close()
	reply, err := readAtMost(response.Body, mostReply)
	switch {
	case err != nil:
		return err
	case response.StatusCode >= http.StatusMultipleChoices:
		return daemonError(response.StatusCode, reply)
	case out == nil:
		return nil
	}
	return json.Unmarshal(reply, out)
}

func (d *daemon) get(ctx context.Context, path string, query url.Values, out any) error {
	return d.call(ctx, http.MethodGet, path, query, nil, out)
}

func readAtMost(r io.Reader, most int64) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, most+1))
	if int64(len(data)) > most {
		return nil, failure(http.StatusRequestEntityTooLarge, "scrub: the message is over %d MiB; make it smaller", most>>20)
	}
	return data, err
}
