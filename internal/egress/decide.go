// Package egress is a confined task's only way out. Its gate answers the task's look-ups, and carries
// its connections to the hosts that it may reach: plain ones, those through an HTTP proxy, and those to
// forwarded ports of the machine's loopback. It opens no TLS.
package egress

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/scrub/scrub/audit"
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
	// Upstream, if set, returns the proxy that the machine must use for a URL, or nil.
	Upstream func(*url.URL) (*url.URL, error)
	// Heard is told of each attempt, as a total of one.
	Heard func(audit.Connection)
}

// refusal is why the rules let an attempt go no further.
type refusal string

func (r refusal) Error() string { return string(r) }

const (
	errUnlisted     refusal = "it is not listed"
	errPrivate      refusal = "it leads to a loopback, private or link-local address, which must be listed by its exact name"
	errProxyOnly    refusal = "the machine resolves its domain but not this name, which may be private, and must be listed by its exact name"
	errNoHost       refusal = "it names no host and port"
	errNotTCP       refusal = "only TCP is carried"
	errNoTLS        refusal = "scrub opens no TLS, so the client must use CONNECT"
	errTooManyNames refusal = "the command has looked up too many names"
)

func refused(err error) bool { return errors.As(err, new(refusal)) }

// proxiedLookupTime bounds the wait for a resolver that, behind a proxy, may know no outside name.
const proxiedLookupTime = 3 * time.Second

// open reports whether any destination could be allowed.
func (r Rules) open() bool { return len(r.Hosts) > 0 || r.Observe || r.Approve != nil }

// mayReach reports whether this one could.
func (g *Gate) mayReach(to endpoint.Host) bool { return g.lists(to) || g.Observe || g.Approve != nil }

// decide returns the addresses at which a destination may be dialled. An unlisted name
// is never looked up, since that would carry it out. One that goes to an upstream proxy may have none.
func (g *Gate) decide(ctx context.Context, to endpoint.Host, proxied bool) (addresses []netip.Addr, err error) {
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
	case proxied && exact:
	case proxied && disguised(to.Name):
		return nil, errPrivate
	case proxied:
		addresses, err = g.resolveForProxy(ctx, to)
		if err != nil {
			return nil, err
		}
	default:
		addresses, err = g.Resolve(ctx, to.Name)
		if err != nil || len(addresses) == 0 {
			return nil, fmt.Errorf("its name could not be resolved: %w", cause(cmp.Or[error](err, &net.DNSError{IsNotFound: true})))
		}
	}
	if !exact && slices.ContainsFunc(addresses, func(a netip.Addr) bool { return !public(a) }) {
		return nil, errPrivate
	}
	return addresses, nil
}

// resolveForProxy returns no address for a name that is the proxy's to judge, since the machine cannot
// see its domain. If the wildcard's own domain is public here, a name below it that only the proxy
// knows is one of the proxy's network. That look-up carries nothing of the task's.
func (g *Gate) resolveForProxy(ctx context.Context, to endpoint.Host) ([]netip.Addr, error) {
	ctx, cancel := context.WithTimeout(ctx, proxiedLookupTime)
	defer cancel()
	addresses, _ := g.Resolve(ctx, to.Name) // a failure gives none
	if len(addresses) > 0 {
		return addresses, nil
	}
	if seemsPrivate(to.Name) {
		return nil, errPrivate
	}
	for _, h := range g.Hosts {
		if !h.Wildcard() || !h.Covers(to) {
			continue
		}
		domain, _ := g.Resolve(ctx, strings.TrimPrefix(h.Name, "*.")) // likewise
		if slices.ContainsFunc(domain, public) {
			return nil, errProxyOnly
		}
	}
	return nil, nil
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
