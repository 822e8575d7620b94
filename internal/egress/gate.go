package egress

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/endpoint"
	"github.com/scrub/scrub/internal/redact"
)

const (
	mostDestinations = 1000
	mostConnections  = 512 // at once, on each listener
	dialTime         = 30 * time.Second
)

var errRefused = errors.New("scrub has refused")

// errUnreachable is the failure of a connection that was allowed.
var errUnreachable = errors.New("it could not be reached")

// Gate carries one command's connections, and totals them.
type Gate struct {
	Rules
	ctx    context.Context
	cancel func()
	busy   sync.WaitGroup

	asking  sync.Mutex
	answers map[endpoint.Host]bool

	mu     sync.Mutex
	totals map[string]*total
}

type total struct {
	audit.Connection
	sent, received atomic.Int64
}

// New returns a gate that is open until Close.
func New(r Rules) *Gate {
	if r.Resolve == nil {
		r.Resolve = func(ctx context.Context, name string) ([]netip.Addr, error) {
			return net.DefaultResolver.LookupNetIP(ctx, "ip", name)
		}
	}
	g := &Gate{Rules: r, answers: map[endpoint.Host]bool{}, totals: map[string]*total{}}
	g.ctx, g.cancel = context.WithCancel(context.Background())
	return g
}

// dial decides on a destination as the task wrote it, counts the attempt, and connects to
// the very addresses that were judged.
func (g *Gate) dial(destination string) (net.Conn, error) {
	g.mu.Lock()
	if err := g.ctx.Err(); err != nil {
		g.mu.Unlock()
		return nil, err
	}
	g.busy.Add(1)
	g.mu.Unlock()
	defer g.busy.Done()
	to, err := endpoint.Parse(destination)
	if err != nil || to.Wildcard() {
		return nil, g.refuse(destination, errors.New("it names no host and port"))
	}
	addresses, err := g.decide(g.ctx, to)
	if masked := redact.Name(destination); masked == destination { // a token in lower case would not be known
		destination = to.String()
	}
	if err != nil && !errors.Is(err, errUnreachable) {
		return nil, g.refuse(destination, err)
	}
	sum := g.count(destination, nil)
	for _, address := range addresses {
		dialer := net.Dialer{Timeout: dialTime / time.Duration(min(len(addresses), 4))}
		if conn, failure := dialer.DialContext(g.ctx, "tcp", netip.AddrPortFrom(address.Unmap(), to.Port).String()); failure == nil {
			return &counted{conn.(*net.TCPConn), sum, context.AfterFunc(g.ctx, func() { _ = conn.Close() })}, nil
		}
		err = errUnreachable
	}
	return nil, fmt.Errorf("scrub allows %s, but %w", to, err)
}

func (g *Gate) refuse(destination string, why error) error {
	return fmt.Errorf("%w %s: %w", errRefused, g.count(destination, why).Destination, why)
}

func (g *Gate) count(destination string, refusal error) *total {
	const longest = 300
	to, err := endpoint.Parse(destination)
	destination = redact.Name(destination)
	destination = destination[:min(len(destination), longest)]
	g.Heard(destination, refusal)
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.totals[destination] == nil && len(g.totals) >= mostDestinations {
		destination = "others"
	}
	if g.totals[destination] == nil {
		first := audit.Connection{Destination: destination, Unlisted: err != nil || !g.lists(to), Wildcard: g.wildcardFor(to)}
		g.totals[destination] = &total{Connection: first}
	}
	sum := g.totals[destination]
	if refusal != nil {
		sum.Refused, sum.Why = sum.Refused+1, refusal.Error()
	} else {
		sum.Allowed++
	}
	return sum
}

// Close ends every connection, and returns the totals in order of destination.
func (g *Gate) Close() (all []audit.Connection) {
	g.mu.Lock()
	g.cancel()
	g.mu.Unlock()
	g.busy.Wait()
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, destination := range slices.Sorted(maps.Keys(g.totals)) {
		sum := g.totals[destination]
		sum.Sent, sum.Received = sum.sent.Load(), sum.received.Load()
		all = append(all, sum.Connection)
	}
	return all
}

// counted is a connection to a destination.
type counted struct {
	halfCloser
	sum    *total
	forget func() bool
}

// halfCloser hides the methods by which a copy would pass the count by.
type halfCloser interface {
	net.Conn
	CloseRead() error
	CloseWrite() error
}

func (c *counted) Read(p []byte) (int, error) {
	n, err := c.halfCloser.Read(p)
	c.sum.received.Add(int64(n))
	return n, err
}

func (c *counted) Write(p []byte) (int, error) {
	c.sum.sent.Add(int64(len(p)))
	return c.halfCloser.Write(p)
}

func (c *counted) Close() error {
	c.forget()
	return c.halfCloser.Close()
}
