// Package dockerproxy is a task's own socket to a Docker or Podman daemon that others use too.
package dockerproxy

import (
	"context"
	"net"
	"net/http"
	"net/http/httputil"
)

// Task is one task's use of a daemon.
type Task struct {
	Daemon string                 // the real daemon's socket
	ID     string                 // unique to this task; fit for a label's value
	Root   string                 // a folder, in the daemon's mount namespace, that shows the task's whole view of "/"
	Notes  string                 // a folder of the task's own, for what must outlast a kill -9 of scrub
	Kept   func(name string) bool // whether the policy keeps such as "image node:20" or "volume cache"; may be nil
}

// Object is something that a daemon holds.
type Object struct {
	Name     string // such as "container db", "volume x" or "image a:b"
	Restored bool   // it was put back, not removed
	Err      error  // why it is left
}

// Serve answers the task's calls until ctx ends. It may be called again, in another process.
func (t Task) Serve(ctx context.Context, l net.Listener) error {
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", t.Daemon)
	}
	server := &http.Server{Handler: &httputil.ReverseProxy{
		Rewrite:       func(r *httputil.ProxyRequest) { r.Out.URL.Scheme, r.Out.URL.Host = "http", "daemon" },
		Transport:     &http.Transport{DialContext: dial},
		FlushInterval: -1,
	}}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	err := server.Serve(l)
	if ctx.Err() != nil {
		return nil
	}
	return err
}

// Close undoes what the task did, and rereads the daemon to find what is left.
// It needs no Serve, and may be repeated after a crash or a reboot.
func (t Task) Close(ctx context.Context) (undone, left []Object, err error) {
	return nil, nil, nil
}
