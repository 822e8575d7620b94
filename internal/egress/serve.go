package egress

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/elazarl/goproxy"
	"golang.org/x/net/netutil"

	"github.com/scrub/scrub/internal/endpoint"
)

// proxyAddress is on the task's own loopback, above the ports that the kernel hands out.
const proxyAddress = "127.0.0.1:61080"

// Env announces the proxy. The task's own loopback is exempt, so its tests can start servers.
func Env() []string {
	env := []string{"NODE_USE_ENV_PROXY=1"}
	for _, setting := range [][2]string{{"http_proxy", "http://" + proxyAddress}, {"https_proxy", "http://" + proxyAddress}, {"no_proxy", "localhost,127.0.0.1,::1"}} {
		env = append(env, setting[0]+"="+setting[1], strings.ToUpper(setting[0])+"="+setting[1])
	}
	return env
}

// forwards returns the listed services of the machine's loopback, each with the same
// address on the task's. Clients do not ask a proxy for those.
func (g *Gate) forwards() (hosts []endpoint.Host, addresses []string) {
	for _, h := range g.Hosts {
		address, ok := local(h.Name)
		if inside := netip.AddrPortFrom(address, h.Port).String(); ok && !slices.Contains(addresses, inside) {
			hosts, addresses = append(hosts, h), append(addresses, inside)
		}
	}
	return hosts, addresses
}

// Addresses returns where to listen on the task's network.
func (g *Gate) Addresses() []string {
	_, addresses := g.forwards()
	return append([]string{proxyAddress}, addresses...)
}

// Serve answers on a listener for each of the Addresses, until Close.
func (g *Gate) Serve(listeners []net.Listener) {
	quiet := log.New(io.Discard, "", 0)
	server := &http.Server{Handler: g.proxy(quiet), ErrorLog: quiet, ReadHeaderTimeout: time.Minute, MaxHeaderBytes: 64 << 10}
	go server.Serve(netutil.LimitListener(listeners[0], mostConnections)) //nolint:errcheck // it ends with Close
	context.AfterFunc(g.ctx, func() { _ = server.Close() })
	hosts, _ := g.forwards()
	for i, listener := range listeners[1:] {
		context.AfterFunc(g.ctx, func() { _ = listener.Close() })
		go g.forward(listener, hosts[i])
	}
}

func (g *Gate) proxy(quiet *log.Logger) http.Handler {
	proxy := goproxy.NewProxyHttpServer()
	proxy.Logger, proxy.KeepAcceptEncoding = quiet, true
	proxy.ConnectDial = func(_, destination string) (net.Conn, error) { return g.dial(destination) }
	proxy.Tr = &http.Transport{
		DisableKeepAlives: true, DisableCompression: true, // each request is then one connection, and is passed on as it is
		DialContext: func(_ context.Context, _, destination string) (net.Conn, error) { return g.dial(destination) },
	}
	proxy.ConnectionErrHandler = func(client io.Writer, ctx *goproxy.ProxyCtx, err error) {
		if errors.Is(err, errRefused) || errors.Is(err, errUnreachable) { // not one from within a tunnel
			_ = complaint(ctx.Req, err).Write(client) //nolint:bodyclose // it is in memory
		}
	}
	proxy.OnRequest().DoFunc(func(r *http.Request, _ *goproxy.ProxyCtx) (*http.Request, *http.Response) {
		if r.URL.Scheme != "http" {
			return r, complaint(r, g.refuse(r.URL.Host, errors.New("scrub opens no TLS, so the client must use CONNECT")))
		}
		return r, nil
	})
	proxy.OnResponse().DoFunc(func(response *http.Response, ctx *goproxy.ProxyCtx) *http.Response {
		if response == nil && ctx.Error != nil {
			return complaint(ctx.Req, ctx.Error)
		}
		return response
	})
	return proxy
}

func complaint(r *http.Request, err error) *http.Response {
	status := http.StatusBadGateway
	if errors.Is(err, errRefused) {
		status = http.StatusForbidden
	}
	response := goproxy.NewResponse(r, goproxy.ContentTypeText, status, fmt.Sprintln(err))
	response.ProtoMajor, response.ProtoMinor = 1, 1
	return response
}

func (g *Gate) forward(listener net.Listener, to endpoint.Host) {
	slots := make(chan struct{}, mostConnections)
	for g.ctx.Err() == nil {
		client, err := listener.Accept()
		if err != nil {
			time.Sleep(10 * time.Millisecond)
			continue
		}
		slots <- struct{}{}
		go func() {
			defer func() { <-slots }()
			g.join(client.(halfCloser), to)
		}()
	}
}

// join copies each way until that way ends. Its errors are the two ends' to notice.
func (g *Gate) join(client halfCloser, to endpoint.Host) {
	defer io.Closer(client).Close()
	conn, err := g.dial(to.String())
	if err != nil {
		return
	}
	server, sent := conn.(halfCloser), make(chan struct{})
	defer io.Closer(server).Close()
	go func() {
		defer close(sent)
		_, _ = io.Copy(server, client)
		_ = server.CloseWrite()
	}()
	_, _ = io.Copy(client, server)
	_ = client.CloseWrite()
	<-sent
}
