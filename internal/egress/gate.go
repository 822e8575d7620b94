package egress

import (
	"cmp"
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
	"github.com/scrub/scrub/internal/intercept"
	"github.com/scrub/scrub/internal/redact"
)

const (
	mostDestinations = 1000
	mostConnections  = 512 // at once: plain ones, and on each listener
	// drainTime is how long Close waits for what the command has sent to be passed on.
	drainTime = time.Second
)

// The failures of a connection that was allowed, beside the network's own.
var (
	errEnded   = errors.New("the command ended before it was reached")
	errTooMany = fmt.Errorf("the command had %d connections open already", mostConnections)
)

// Gate carries one command's connections, and totals them.
type Gate struct {
	Rules
	ctx     context.Context
	cancel  func()
	busy    sync.WaitGroup // those that may yet count an attempt
	senders atomic.Int32
	names   *names

	link    atomic.Pointer[intercept.Link]
	blind   atomic.Pointer[string]
	carried chan struct{} // a slot for each plain connection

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
	g := &Gate{Rules: r, names: readNames(), carried: make(chan struct{}, mostConnections), answers: map[endpoint.Host]bool{}, totals: map[string]*total{}}
	g.ctx, g.cancel = context.WithCancel(context.Background())
	for _, h := range r.Hosts { // an earlier command of the task may have looked it up
		g.names.standIn(h.Name)
	}
	return g
}

// enter reports whether the gate is open. If so, Close waits for g.busy.Done.
func (g *Gate) enter() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.ctx.Err() != nil {
		return false
	}
	g.busy.Add(1)
	return true
}

// sending has Close wait a little, until sent is called.
func (g *Gate) sending() (sent func()) {
	g.senders.Add(1)
	return sync.OnceFunc(func() { g.senders.Add(-1) })
}

// note counts an attempt that made no connection, unless the gate is closed.
func (g *Gate) note(destination string, why error) {
	if g.enter() {
		defer g.busy.Done()
		g.count(destination, why)
	}
}

// worded says why there is no connection, for the task.
func worded(destination string, why error) error {
	if refused(why) {
		return fmt.Errorf("scrub has refused %s: %w", shown(destination), why)
	}
	return fmt.Errorf("scrub allows %s, but %w", shown(destination), why)
}

// spelling returns the usual one, unless what the task wrote holds a token: in lower case that would not be known.
func spelling(written, usual string) string {
	if redact.Name(written) != written {
		return written
	}
	return usual
}

func shown(destination string) string {
	const longest = 300
	destination = redact.Name(destination)
	return destination[:min(len(destination), longest)]
}

func (g *Gate) count(destination string, why error) *total {
	to, err := endpoint.Parse(destination)
	one := audit.Connection{Destination: shown(destination), Unlisted: err != nil || !g.lists(to), Wildcard: g.wildcardFor(to)}
	switch {
	case why == nil:
		one.Allowed = 1
	case refused(why):
		one.Refused, one.Why = 1, why.Error()
	default:
		one.Failed, one.Why = 1, why.Error()
	}
	g.Heard(one)
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.totals[one.Destination] == nil && len(g.totals) >= mostDestinations {
		one.Destination = "others"
	}
	sum := g.totals[one.Destination]
	if sum == nil {
		sum = &total{Connection: audit.Connection{Destination: one.Destination, Unlisted: one.Unlisted, Wildcard: one.Wildcard}}
		g.totals[one.Destination] = sum
	}
	sum.Allowed, sum.Refused, sum.Failed = sum.Allowed+one.Allowed, sum.Refused+one.Refused, sum.Failed+one.Failed
	sum.Why = cmp.Or(one.Why, sum.Why)
	return sum
}

// Close ends every connection, and returns the totals in order of destination.
func (g *Gate) Close() (all []audit.Connection) {
	deadline := time.Now().Add(drainTime)
	for g.senders.Load() > 0 && time.Now().Before(deadline) {
		time.Sleep(time.Millisecond)
	}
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
