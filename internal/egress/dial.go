package egress

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"net/url"
	"sync"
	"syscall"
	"time"

	"github.com/scrub/scrub/internal/endpoint"
)

const (
	dialTime = 30 * time.Second
	// headStart is how long one address of a name is tried alone (RFC 8305).
	headStart = 250 * time.Millisecond
)

// dial decides on a destination as the task wrote it, connects, and counts the attempt. With plain, the
// caller speaks HTTP, and to the outlet's proxy if it has one.
func (g *Gate) dial(destination string, plain bool) (*outlet, error) {
	if !g.enter() {
		return nil, errEnded
	}
	defer g.busy.Done()
	to, err := endpoint.Parse(destination)
	if err != nil || to.Wildcard() {
		g.count(destination, errNoHost)
		return nil, worded(destination, errNoHost)
	}
	destination, to = spelling(destination, to.String()), g.forwardedAs(to)
	if own := g.dialOwn(to); own != nil {
		return g.newOutlet(own, &total{}, nil), nil
	}
	via := g.upstreamFor(to, plain)
	addresses, err := g.decide(g.ctx, to, via != nil)
	var conn stream
	switch {
	case err != nil:
	case via != nil:
		conn, err = dialUpstream(g.ctx, via, to, plain)
	default:
		conn, err = dialAny(g.ctx, addresses, to.Port)
	}
	if err != nil && !refused(err) && g.ctx.Err() != nil {
		err = errEnded
	}
	if err != nil {
		g.count(destination, err)
		return nil, worded(destination, err)
	}
	return g.newOutlet(conn, g.count(destination, nil), via), nil
}

// dialAny connects to one of the very addresses that were judged. One that is silent delays the next only a little.
func dialAny(ctx context.Context, addresses []netip.Addr, port uint16) (stream, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTime)
	defer cancel()
	won, lost := make(chan net.Conn), make(chan error, len(addresses))
	try := func(address netip.Addr) {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", netip.AddrPortFrom(address.Unmap(), port).String())
		if err == nil {
			select {
			case won <- conn:
				return
			case <-ctx.Done():
				conn.Close()
			}
		}
		lost <- errors.Join(err, ctx.Err())
	}
	var failures []error
	for started := 0; len(failures) < len(addresses); {
		if started < len(addresses) {
			go try(addresses[started])
			started++
		}
		select {
		case conn := <-won:
			return conn.(stream), nil
		case err := <-lost:
			failures = append(failures, err)
		case <-time.After(headStart):
		}
	}
	return nil, fmt.Errorf("it could not be reached: %w", cause(failures[0]))
}

// cause leaves names and addresses out of a network's error, since a receipt may have to go without them.
func cause(err error) error {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno
	}
	if lookup, ok := errors.AsType[*net.DNSError](err); ok && lookup.IsNotFound {
		return errors.New("no such host")
	} else if ok {
		return errors.New("the machine's resolver failed")
	}
	if late, ok := errors.AsType[net.Error](err); ok && late.Timeout() {
		return syscall.ETIMEDOUT
	}
	if operation, ok := errors.AsType[*net.OpError](err); ok {
		return operation.Err
	}
	return err
}

// outlet is a connection to a destination, whose bytes are counted.
type outlet struct {
	stream
	via    *url.URL // the upstream proxy, if any
	sum    *total
	totals *sync.Mutex
	forget func() bool
}

func (g *Gate) newOutlet(conn stream, sum *total, via *url.URL) *outlet {
	return &outlet{conn, via, sum, &g.mu, context.AfterFunc(g.ctx, func() { conn.Close() })}
}

// explain notes what went wrong with a connection that was made.
func (o *outlet) explain(why error) {
	o.totals.Lock()
	defer o.totals.Unlock()
	o.sum.Why = why.Error()
}

func (o *outlet) Read(p []byte) (int, error) {
	n, err := o.stream.Read(p)
	o.sum.received.Add(int64(n))
	if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, net.ErrClosed) {
		o.explain(fmt.Errorf("it broke off: %w", cause(err)))
	}
	return n, err
}

func (o *outlet) Write(p []byte) (int, error) {
	o.sum.sent.Add(int64(len(p)))
	return o.stream.Write(p)
}

func (o *outlet) Close() error {
	o.forget()
	return o.stream.Close()
}

func (o *outlet) NetConn() net.Conn { return o.stream }
