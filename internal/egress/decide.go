// Package egress is a confined task's only way out: an HTTP proxy for the hosts that it
// may reach, and forwarded ports for those on the machine's loopback. It opens no TLS.
package egress

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/scrub/scrub/internal/endpoint"
)

// Rules say where a task may connect.
type Rules struct {
	Hosts []endpoint.Host
	// PublicOnly are those of the Hosts that stand in for a wildcard, and so lead to no private address.
	PublicOnly []endpoint.Host
	Observe    bool // any public address is allowed too
	// Approve, if set, is asked once about each destination that is not listed.
	Approve func(ctx context.Context, destination string) bool
	Resolve func(ctx context.Context, name string) ([]netip.Addr, error)
	// Heard is told of each attempt, with why it was refused if it was.
	Heard func(destination string, refusal error)
}

var (
	errUnlisted = errors.New("it is not listed")
	errPrivate  = errors.New("it leads to a loopback, private or link-local address, which must be listed by its exact name")
)

// decide returns the addresses at which a destination may be dialled. An unlisted name
// is never looked up, since that would carry it out.
func (g *Gate) decide(ctx context.Context, to endpoint.Host) (addresses []netip.Addr, err error) {
	literal, notLiteral := netip.ParseAddr(to.Name)
	loopback, isLocal := local(to.Name)
	exact := slices.ContainsFunc(g.Hosts, func(h endpoint.Host) bool {
		address, ok := local(h.Name)
		sameLoopback := ok && isLocal && address == loopback
		return h == to || sameLoopback && h.Port == to.Port
	}) && !slices.Contains(g.PublicOnly, to)
	switch {
	case exact, g.lists(to), g.Observe:
	case !g.approved(ctx, to):
		return nil, errUnlisted
	default:
		exact = notLiteral == nil || isLocal // the approver has seen where it leads
	}
	switch {
	case to.Name == "localhost":
		addresses = []netip.Addr{loopback, netip.IPv6Loopback()}
	case notLiteral == nil:
		addresses = []netip.Addr{literal}
	default:
		addresses, err = g.Resolve(ctx, to.Name)
		if err != nil || len(addresses) == 0 {
			return nil, fmt.Errorf("%w: its name could not be resolved", errUnreachable)
		}
	}
	if !exact && slices.ContainsFunc(addresses, func(a netip.Addr) bool { return !public(a) }) {
		return nil, errPrivate
	}
	return addresses, nil
}

func (g *Gate) lists(to endpoint.Host) bool {
	return slices.ContainsFunc(g.Hosts, func(h endpoint.Host) bool { return h.Covers(to) })
}

// wildcardFor returns the listed host that covers a destination which is not listed itself, or "".
func (g *Gate) wildcardFor(to endpoint.Host) string {
	i := slices.IndexFunc(g.Hosts, func(h endpoint.Host) bool { return h.Covers(to) })
	if i < 0 || slices.Contains(g.Hosts, to) {
		return ""
	}
	return g.Hosts[i].String()
}

// approved asks one question at a time, and no more than mostDestinations.
func (g *Gate) approved(ctx context.Context, to endpoint.Host) bool {
	if g.Approve == nil {
		return false
	}
	g.asking.Lock()
	defer g.asking.Unlock()
	answer, asked := g.answers[to]
	if !asked && len(g.answers) < mostDestinations {
		answer = g.Approve(ctx, to.String())
		g.answers[to] = answer
	}
	return answer
}
