// Package dockerproxy is a task's own socket to a Docker or Podman daemon that others use too.
//
// Bind mounts are pointed into the task's view. What the task makes is labelled, or noted
// before the call that makes it, and only that can be changed or removed. This guards against
// accidents: a privileged container is still root of the machine.
package dockerproxy

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"net"
	"net/http"
	"sync"
	"time"
)

// Task is one task's use of a daemon.
type Task struct {
	Daemon string                 // the real daemon's socket
	ID     string                 // unique to this task; fit for a label's value
	Root   string                 // a folder, in the daemon's mount namespace, that shows the task's whole view of "/"
	Notes  string                 // a folder of the task's own, for what must outlast a kill -9 of scrub
	Kept   func(name string) bool // whether the policy keeps such as "image node:20" or "volume cache"; may be nil
	// Stock, if set, is asked at each pull, since a task's labels may be known only after its socket is made. It may return nil.
	Stock func() Stock
}

// Object is something that a daemon holds.
type Object struct {
	Name     string // such as "container db", "volume x" or "image a:b"
	Restored bool   // it was put back, not removed
	Err      error  // why it is left
}

// ErrInUse is in the error of an object that is left because someone else has come to use it.
var ErrInUse = errors.New("something that is not the task's uses it")

const (
	ownerLabel = "scrub.task"  // holds Task.ID
	pathsLabel = "scrub.paths" // holds, as JSON, the paths that the task gave, by what the daemon was given
)

func (t Task) check() error {
	if t.ID == "" || t.Notes == "" {
		return errors.New("a task's Docker socket needs an id and a folder for notes")
	}
	return nil
}

func (t Task) keeps(sort, name string) bool { return t.Kept != nil && t.Kept(sort+" "+name) }

// digest stands for a text within the name of a volume or an image.
func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:8])
}

// proxy is a Task that is being served or closed.
type proxy struct {
	Task
	daemon  *daemon
	began   time.Time
	life    context.Context // outlasts a client that hangs up
	server  *http.Server
	serving sync.RWMutex // each call holds it to read
}

func (t Task) open(ctx context.Context) *proxy {
	return &proxy{Task: t, daemon: newDaemon(t.Daemon), began: time.Now(), life: ctx}
}

// Serve answers the task's calls until ctx ends, and returns when none is under way.
// It may be called again, in another process.
func (t Task) Serve(ctx context.Context, l net.Listener) error {
	err := t.check()
	if err != nil {
		return err
	}
	life, end := context.WithCancel(ctx)
	p := t.open(life)
	defer p.daemon.close()
	p.server = &http.Server{Handler: p, ErrorLog: silent, Protocols: &http.Protocols{}, BaseContext: func(net.Listener) context.Context { return life }}
	p.server.Protocols.SetHTTP1(true)
	p.server.Protocols.SetUnencryptedHTTP2(true)
	context.AfterFunc(life, func() { _ = p.server.Close() }) // Serve's error says more
	err = p.server.Serve(l)
	end()
	p.serving.Lock()
	defer p.serving.Unlock()
	if errors.Is(err, http.ErrServerClosed) {
		return nil
	}
	return err
}
