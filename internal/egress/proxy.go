package egress

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"strings"
	"sync"
	"time"
)

const largestHeader = 64 << 10

// serveHTTP is the proxy for one client, until that has gone. With a destination, the client takes it for that server.
func (g *Gate) serveHTTP(client stream, destination string) {
	only := &oneClient{stream: client, closed: make(chan struct{})}
	stop := context.AfterFunc(g.ctx, func() { _ = only.Close() }) // a socket holds nothing back
	defer stop()
	server := &http.Server{ErrorLog: log.New(io.Discard, "", 0), ReadHeaderTimeout: time.Minute, MaxHeaderBytes: largestHeader}
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.Method == http.MethodConnect:
			g.tunnel(w, cmp.Or(destination, r.RequestURI))
		case destination != "":
			g.passRequest(w, r, destination, server.ErrorLog)
		case r.URL.Host == "":
			http.Error(w, "this is scrub's proxy; ask it for a whole URL", http.StatusBadRequest)
		case r.URL.Scheme != "http":
			g.note(r.URL.Host, errNoTLS)
			complain(w, worded(r.URL.Host, errNoTLS))
		default:
			g.passRequest(w, r, net.JoinHostPort(r.URL.Hostname(), cmp.Or(r.URL.Port(), "80")), server.ErrorLog)
		}
	})
	_ = server.Serve(only) // it ends with the client
}

func complain(w http.ResponseWriter, err error) {
	status := http.StatusBadGateway
	if refused(err) {
		status = http.StatusForbidden
	}
	w.Header().Set("Connection", "close")
	http.Error(w, err.Error(), status)
}

func (g *Gate) tunnel(w http.ResponseWriter, destination string) {
	sent := g.sending()
	defer sent()
	server, err := g.dial(destination, false)
	if err != nil {
		complain(w, err)
		return
	}
	client, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		reset(server)
		return
	}
	_, _ = io.WriteString(client, "HTTP/1.1 200 Connection established\r\n\r\n") // the relay notices
	early := io.LimitReader(buffered, int64(buffered.Reader.Buffered()))
	relay(&ahead{client.(stream), io.MultiReader(early, client)}, server, sent)
}

// passRequest gives each request a connection of its own, so each is judged. A reply that is broken or
// missing breaks the client's connection too.
func (g *Gate) passRequest(w http.ResponseWriter, r *http.Request, destination string, quiet *log.Logger) {
	server, err := g.dial(destination, true)
	if err != nil {
		complain(w, err)
		return
	}
	defer io.Closer(server).Close()
	passer := &httputil.ReverseProxy{
		FlushInterval: -1, ErrorLog: quiet,
		Rewrite: func(p *httputil.ProxyRequest) { keepRequest(p, destination) },
		Transport: &http.Transport{
			DisableKeepAlives: true, DisableCompression: true, Proxy: http.ProxyURL(server.via),
			DialContext: func(context.Context, string, string) (net.Conn, error) { return server, nil },
		},
		ModifyResponse: func(reply *http.Response) error {
			if server.via != nil && reply.StatusCode == http.StatusProxyAuthRequired {
				server.explain(errAnswered(reply.StatusCode))
			}
			for _, name := range []string{"Date", "Content-Type"} {
				if reply.Header[name] == nil {
					w.Header()[name] = nil // or the server would make one up
				}
			}
			return nil
		},
		ErrorHandler: func(http.ResponseWriter, *http.Request, error) {
			server.explain(errors.New("no reply came in HTTP"))
			panic(http.ErrAbortHandler)
		},
	}
	_ = http.NewResponseController(w).EnableFullDuplex() // HTTP/1 has it
	// The request's own context would end at the client's half-close.
	ctx, cancel := context.WithCancel(context.WithoutCancel(r.Context()))
	defer cancel()
	passer.ServeHTTP(w, r.WithContext(ctx))
}

// keepRequest puts back what a reverse proxy takes out. An upstream proxy goes by Host, so that must name
// what was judged.
func keepRequest(p *httputil.ProxyRequest, destination string) {
	p.Out.URL.Scheme, p.Out.URL.Host, p.Out.URL.RawQuery = "http", destination, p.In.URL.RawQuery
	p.Out.URL.Opaque = ""
	if p.In.Host != destination {
		p.Out.Host = strings.TrimSuffix(destination, ":80")
	}
	for _, name := range []string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"} {
		if values := p.In.Header[name]; values != nil {
			p.Out.Header[name] = values
		}
	}
}

// oneClient is a connection, and a listener that yields only that. Closing either ends both.
type oneClient struct {
	stream
	accepted bool
	closed   chan struct{}
	once     sync.Once
}

func (c *oneClient) Accept() (net.Conn, error) {
	if !c.accepted {
		c.accepted = true
		return c, nil
	}
	<-c.closed
	return nil, net.ErrClosed
}

func (c *oneClient) Close() error {
	defer c.once.Do(func() { close(c.closed) })
	return c.stream.Close()
}

func (c *oneClient) Addr() net.Addr    { return c.LocalAddr() }
func (c *oneClient) NetConn() net.Conn { return c.stream }
