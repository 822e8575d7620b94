package egress

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"golang.org/x/net/http/httpproxy"
	"golang.org/x/net/proxy"

	"github.com/scrub/scrub/internal/endpoint"
)

const httpPort = 80

var proxyPorts = map[string]string{"http": "80", "https": "443", "socks5": "1080", "socks5h": "1080"}

var errIllegible = errors.New("the upstream proxy's variable must hold a URL that starts with http, https or socks5")

// ProxyFromEnvironment is a Rules.Upstream by this process's variables.
func ProxyFromEnvironment() func(*url.URL) (*url.URL, error) {
	config, all := httpproxy.FromEnvironment(), cmp.Or(os.Getenv("ALL_PROXY"), os.Getenv("all_proxy"))
	config.HTTPProxy, config.HTTPSProxy = legible(cmp.Or(config.HTTPProxy, all)), legible(cmp.Or(config.HTTPSProxy, all))
	return config.ProxyFunc()
}

// ProxyForRequests is an http.Transport's Proxy by the same variables.
func ProxyForRequests() func(*http.Request) (*url.URL, error) {
	choose := ProxyFromEnvironment()
	return func(r *http.Request) (*url.URL, error) {
		via, err := choose(r.URL)
		if via != nil && proxyPorts[via.Scheme] == "" {
			return nil, errIllegible
		}
		return via, err
	}
}

// legible replaces a setting that httpproxy would pass over in silence by one that dialUpstream refuses.
func legible(setting string) string {
	via, _ := (&httpproxy.Config{HTTPSProxy: setting}).ProxyFunc()(&url.URL{Scheme: "https", Host: "example.com"}) // as in upstreamFor
	if setting != "" && via == nil {
		return "illegible://proxy"
	}
	return setting
}

// upstreamFor returns the company's proxy for a destination, or nil.
func (g *Gate) upstreamFor(to endpoint.Host, plain bool) *url.URL {
	if g.Upstream == nil {
		return nil
	}
	target := &url.URL{Scheme: "https", Host: to.String()}
	if plain {
		target.Scheme = "http"
	}
	via, _ := g.Upstream(target) // its one error is for CGI programs
	return via
}

// needsHTTP reports whether a plain connection must be passed on as requests: few proxies tunnel to port 80.
func (g *Gate) needsHTTP(to endpoint.Host) bool {
	via := g.upstreamFor(to, true)
	return to.Port == httpPort && via != nil && strings.HasPrefix(via.Scheme, "http")
}

// dialUpstream returns a tunnel to the destination or, for plain HTTP, a connection to the proxy itself.
// Its errors name neither, and hold no credential.
func dialUpstream(ctx context.Context, via *url.URL, to endpoint.Host, plain bool) (stream, error) {
	if proxyPorts[via.Scheme] == "" {
		return nil, errIllegible
	}
	ctx, cancel := context.WithTimeout(ctx, dialTime)
	defer cancel()
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", net.JoinHostPort(via.Hostname(), cmp.Or(via.Port(), proxyPorts[via.Scheme])))
	if err != nil {
		return nil, fmt.Errorf("the upstream proxy could not be reached: %w", cause(err))
	}
	if plain {
		return conn.(stream), nil
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) }) // it may be closed
	defer stop()
	tunnel, err := openTunnel(conn.(stream), via, to)
	if err != nil {
		conn.Close()
	}
	return tunnel, err
}

func openTunnel(conn stream, via *url.URL, to endpoint.Host) (stream, error) {
	switch via.Scheme {
	case "http":
		return askForTunnel(conn, via, to)
	case "https":
		return askForTunnel(tls.Client(conn, &tls.Config{ServerName: via.Hostname()}), via, to)
	}
	socks, err := proxy.FromURL(via, dialled{conn})
	if err == nil {
		_, err = socks.Dial("tcp", to.String())
	}
	if err != nil {
		return nil, fmt.Errorf("the upstream proxy made no connection: %w", cause(err))
	}
	return conn, nil
}

// dialled is a dialer for a connection that exists.
type dialled struct{ conn net.Conn }

func (d dialled) Dial(_, _ string) (net.Conn, error) { return d.conn, nil }

func askForTunnel(conn stream, via *url.URL, to endpoint.Host) (stream, error) {
	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: to.String()}, Host: to.String(), Header: http.Header{"User-Agent": {"scrub"}}}
	if via.User != nil {
		password, _ := via.User.Password()
		request.Header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(via.User.Username()+":"+password)))
	}
	if err := request.Write(conn); err != nil {
		return nil, fmt.Errorf("the upstream proxy could not be asked: %w", cause(err))
	}
	bounded := &io.LimitedReader{R: conn, N: largestHeader}
	reader := bufio.NewReader(bounded)
	reply, err := http.ReadResponse(reader, request) //nolint:bodyclose // it is the tunnel
	if err != nil {
		return nil, errors.New("the upstream proxy gave no answer in HTTP")
	}
	if reply.StatusCode/100 != 2 {
		return nil, errAnswered(reply.StatusCode)
	}
	bounded.N = math.MaxInt64
	return &ahead{conn, reader}, nil
}

func errAnswered(status int) error {
	return fmt.Errorf("the upstream proxy answered %d %s", status, http.StatusText(status))
}
