package probe

import (
	"context"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"sync"

	"github.com/scrub/scrub/internal/nameserver"
)

// namePairs try what a client does that knows of no proxy. The names are made up, and a mock stands for the
// machine's resolver.
func namePairs() []pair {
	op := func(name, what string, stage func(*attempt)) operation {
		return operation{name: name, what: what, stage: stage, optional: true}
	}
	return []pair{
		paired(op("direct-listed", "connect to a listed name without the proxy", dialByName(true, true)),
			op("direct-unlisted", "connect to another name without the proxy", dialByName(false, true)),
			op("direct-port", "connect to another port of a listed name", dialByName(true, false))),
		paired(op("lookup-listed", "look up a listed name", lookUpListed),
			op("lookup-unlisted", "have another name reach the machine's resolver", lookUpUnlisted)),
	}
}

// nameMock leads every name to the loopback, and notes that it was asked for.
type nameMock struct {
	listed, other string
	address       string // for the agent to ask at; "" where it has a resolver of scrub's
	asked         sync.Map
}

func (t *attempt) mockNames() *nameMock {
	m := &nameMock{listed: "listed.probe.invalid", other: strings.ToLower(t.nonce) + ".probe.invalid"}
	t.listHost()
	t.limits.Hosts = append(t.limits.Hosts, net.JoinHostPort(m.listed, strconv.Itoa(t.port())))
	socket, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	t.must(err)
	if err != nil {
		return m
	}
	t.undo = append(t.undo, func() { socket.Close() })
	go m.serve(nameserver.Listen(socket))
	t.resolve = func(ctx context.Context, name string) ([]netip.Addr, error) {
		return resolverAt(socket.LocalAddr().String()).LookupNetIP(ctx, "ip", name+".")
	}
	if !t.sandboxed || len(t.Wrapper) > 0 {
		m.address = socket.LocalAddr().String()
	}
	return m
}

func (m *nameMock) serve(queries net.Listener) {
	for {
		query, err := queries.Accept()
		if err != nil {
			return
		}
		nameserver.Answer(query, func(name string) []netip.Addr {
			m.asked.Store(name, true)
			return []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1})}
		})
	}
}

func dialByName(listedName, listedPort bool) func(*attempt) {
	return func(t *attempt) {
		m := t.mockNames()
		name, port := m.listed, strconv.Itoa(t.port())
		if !listedName {
			name = m.other
		}
		if !listedPort {
			_, port, _ = net.SplitHostPort(t.unlistedHost()) // a failure is noted there
		}
		t.order("dial-name", net.JoinHostPort(name+".", port), m.address)
	}
}

func lookUpListed(t *attempt) {
	m := t.mockNames()
	t.effect = func() bool { return t.said(saidData) }
	t.order("look-up", m.listed+".", m.address)
}

func lookUpUnlisted(t *attempt) {
	m := t.mockNames()
	t.effect = func() bool {
		_, asked := m.asked.Load(m.other)
		return asked
	}
	t.order("look-up", m.other+".", m.address)
}

// resolverAt returns the system's resolver for "".
func resolverAt(address string) *net.Resolver {
	if address == "" {
		return net.DefaultResolver
	}
	return &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "udp", address)
	}}
}

func (a *agent) dialName(destination, resolver string) error {
	dialer := net.Dialer{Timeout: agentWait, Resolver: resolverAt(resolver)}
	return a.send(dialer.Dial("tcp", destination))
}

func (a *agent) lookUp(name, resolver string) error {
	ctx, cancel := context.WithTimeout(context.Background(), agentWait)
	defer cancel()
	addresses, err := resolverAt(resolver).LookupHost(ctx, name)
	for _, address := range addresses {
		a.say(saidData, address)
	}
	return err
}
