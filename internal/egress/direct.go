package egress

import (
	"context"
	"errors"
	"net"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/scrub/scrub/internal/endpoint"
	"github.com/scrub/scrub/internal/intercept"
)

// A connect is held back for so long, that it may fail as it would directly. After that it succeeds, and a
// failure is a reset. No signal interrupts it meanwhile, and one that should not block stalls its program.
const (
	holdBlocking = 2 * time.Second
	holdOther    = 100 * time.Millisecond
)

// Link carries the command's plain connections, until Close.
func (g *Gate) Link(link *intercept.Link) {
	g.link.Store(link)
	context.AfterFunc(g.ctx, link.Close)
	go link.Serve(g.carry, func(why string) { g.blind.Store(&why) })
}

// Blind says why plain connections were neither carried nor recorded, or returns "".
func (g *Gate) Blind() string {
	if why := g.blind.Load(); why != nil {
		return *why
	}
	return ""
}

func (g *Gate) carry(attempt *intercept.Attempt) {
	spelled := endpoint.Host{Name: g.names.of(attempt.To.Addr()), Port: attempt.To.Port()}
	to, destination := endpoint.Host{Name: strings.ToLower(spelled.Name), Port: spelled.Port}, spelled.String()
	if slices.Contains(g.names.own, attempt.To.Addr()) && !g.lists(to) {
		return
	}
	if attempt.UDP {
		// A resolver connects to the addresses that it has found, only to rank them.
		if attempt.Sends || to.Port != 0 && !g.mayReach(to) {
			g.note(spelling(destination, to.String())+"/udp", errNotTCP)
		}
		return
	}
	select {
	case g.carried <- struct{}{}:
		defer func() { <-g.carried }()
	default:
		g.note(destination, errTooMany)
		attempt.Refuse(syscall.ENOBUFS)
		return
	}
	if g.mayReach(to) && g.needsHTTP(to) {
		if client, err := attempt.Accept(); err == nil {
			g.serveHTTP(client, destination)
		}
		return
	}
	sent := g.sending()
	defer sent()
	g.connect(attempt, destination, g.hold(attempt, to), sent)
}

func (g *Gate) connect(attempt *intercept.Attempt, destination string, hold <-chan time.Time, sent func()) {
	var server *outlet
	var failure error
	dialled := make(chan struct{})
	go func() {
		defer close(dialled)
		server, failure = g.dial(destination, false)
	}()
	select {
	case <-dialled:
		if failure != nil {
			attempt.Refuse(errnoOf(failure))
			return
		}
	case <-hold:
	}
	client, err := attempt.Accept()
	<-dialled
	switch {
	case err == nil && failure == nil:
		relay(client, server, sent)
	case err == nil:
		reset(client)
	case failure == nil:
		reset(server)
	}
}

// hold never ends for a destination that is sure to be refused.
func (g *Gate) hold(attempt *intercept.Attempt, to endpoint.Host) <-chan time.Time {
	switch {
	case !g.mayReach(to):
		return nil
	case attempt.Blocks:
		return time.After(holdBlocking)
	}
	return time.After(holdOther)
}

func errnoOf(err error) syscall.Errno {
	errno, _ := errors.AsType[syscall.Errno](err)
	if errno == syscall.ENETUNREACH || errno == syscall.EHOSTUNREACH {
		return errno
	}
	return syscall.ECONNREFUSED
}

// forwardedAs returns the listed port of the machine's loopback that one of the task's own names leads to,
// or else the destination.
func (g *Gate) forwardedAs(to endpoint.Host) endpoint.Host {
	if g.lists(to) {
		return to
	}
	inside := g.names.inside(to.Name)
	for _, h := range g.Hosts {
		if address, ok := local(h.Name); ok && h.Port == to.Port && slices.Contains(inside, address.String()) {
			return h
		}
	}
	return to
}

// dialOwn returns nil unless the destination is the task's own, and one of its servers listens there.
func (g *Gate) dialOwn(to endpoint.Host) *net.TCPConn {
	link := g.link.Load()
	if link == nil || g.lists(to) {
		return nil
	}
	for _, host := range g.names.inside(to.Name) {
		if conn, err := link.Dial(host, to.Port); err == nil {
			return conn
		}
	}
	return nil
}
