package egress

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/scrub/scrub/internal/endpoint"
	"github.com/scrub/scrub/internal/nameserver"
)

// proxyAddress is on the task's own loopback, above the ports that the kernel hands out.
const proxyAddress = "127.0.0.1:61080"

// Env announces the proxy to a command that has hosts. Its usual names for itself are exempt.
func (g *Gate) Env() []string {
	if !g.open() {
		return nil
	}
	env, own := []string{"NODE_USE_ENV_PROXY=1"}, "localhost,127.0.0.1,::1,0.0.0.0"
	if g.names.hostname != "" && !g.listsName(g.names.hostname) {
		own += "," + g.names.hostname
	}
	for _, setting := range [][2]string{{"http_proxy", "http://" + proxyAddress}, {"https_proxy", "http://" + proxyAddress}, {"no_proxy", own}} {
		env = append(env, setting[0]+"="+setting[1], strings.ToUpper(setting[0])+"="+setting[1])
	}
	return env
}

// service is what answers at one address of the task's loopback.
type service struct {
	address string
	serve   func(net.Conn)
}

// services are the nameserver, the proxy, and each listed port of the machine's loopback.
func (g *Gate) services() []service {
	all := []service{{nameserver.Address, func(query net.Conn) { nameserver.Answer(query, g.lookup) }}}
	if g.open() {
		all = append(all, service{proxyAddress, func(client net.Conn) { g.serveHTTP(client.(stream), "") }})
	}
	for _, h := range g.Hosts {
		address, ok := local(h.Name)
		inside := netip.AddrPortFrom(address, h.Port).String()
		if ok && !slices.ContainsFunc(all, func(s service) bool { return s.address == inside }) {
			all = append(all, service{inside, func(client net.Conn) { g.forward(client.(stream), h) }})
		}
	}
	return all
}

// Addresses returns where to listen on the task's network.
func (g *Gate) Addresses() (all []string) {
	for _, s := range g.services() {
		all = append(all, s.address)
	}
	return all
}

// Serve answers on a listener for each of the Addresses, until Close.
func (g *Gate) Serve(listeners []net.Listener) {
	for i, s := range g.services() {
		context.AfterFunc(g.ctx, func() { listeners[i].Close() })
		go accept(listeners[i], s.serve)
	}
}

func accept(listener net.Listener, serve func(net.Conn)) {
	slots := make(chan struct{}, mostConnections)
	for {
		client, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(10 * time.Millisecond)
			continue
		}
		slots <- struct{}{}
		go func() {
			defer func() { <-slots }()
			defer client.Close()
			serve(client)
		}()
	}
}

func (g *Gate) forward(client stream, to endpoint.Host) {
	sent := g.sending()
	defer sent()
	server, err := g.dial(to.String(), false)
	if err != nil {
		reset(client)
		return
	}
	relay(client, server, sent)
}
