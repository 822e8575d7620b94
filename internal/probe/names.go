package probe

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"sync"
	"time"
)

const longestName = 255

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
	go m.serve(socket)
	t.resolve = m.resolve
	if !t.sandboxed || len(t.Wrapper) > 0 {
		m.address = socket.LocalAddr().String()
	}
	return m
}

func (m *nameMock) resolve(_ context.Context, name string) ([]netip.Addr, error) {
	m.asked.Store(strings.TrimSuffix(name, "."), true)
	return []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1})}, nil
}

// serve answers a name with an address, both as text: a resolver's library would go by the machine's settings.
func (m *nameMock) serve(socket *net.UDPConn) {
	name := make([]byte, longestName)
	for {
		n, client, err := socket.ReadFrom(name)
		if err != nil {
			return
		}
		addresses, _ := m.resolve(context.Background(), string(name[:n])) // it knows every name
		_, _ = socket.WriteTo([]byte(addresses[0].String()), client)      // the agent says what it lacks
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
		t.order("dial-name", name+".", port, m.address)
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

// addressOf asks a mock or, without one, the system's resolver.
func addressOf(name, mock string) (string, error) {
	if mock == "" {
		addresses, err := net.LookupHost(name)
		if err != nil {
			return "", err
		}
		return addresses[0], nil
	}
	conn, err := net.Dial("udp", mock)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	_, err = io.WriteString(conn, name)
	if err := errors.Join(err, conn.SetDeadline(time.Now().Add(agentWait))); err != nil {
		return "", err
	}
	address := make([]byte, longestName)
	n, err := conn.Read(address)
	return string(address[:n]), err
}

func (a *agent) dialName(name, port, mock string) error {
	address, err := addressOf(name, mock)
	if err != nil {
		return err
	}
	return a.send(net.DialTimeout("tcp", net.JoinHostPort(address, port), agentWait))
}

func (a *agent) lookUp(name, mock string) error {
	address, err := addressOf(name, mock)
	if err == nil {
		a.say(saidData, address)
	}
	return err
}
