// Package broker lets a task use a key that it never holds. The task sends a dummy to a loopback
// address, and the broker passes its requests to one upstream with the key in the dummy's place.
package broker

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/http/httpguts"
	"golang.org/x/net/netutil"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/rules"
)

// FirstPort is that of the policy's first entry, on a loopback of the task's own. It lies above the
// ports that the kernel hands out.
const FirstPort = 61200

const mostConnections = 512 // at once

// Dummy returns a new value for a task to hold. Its words keep scanners from taking it for a key.
func Dummy() string { return "scrub-dummy-example-" + strings.ToLower(rand.Text()) }

// CheckKey refuses the value of a variable that no header could carry.
func CheckKey(name, key string) error {
	if key = strings.TrimSpace(key); key == "" || !httpguts.ValidHeaderFieldValue(key) {
		return fault.New("set it to the key alone", "%s has a [[broker]] entry, but its value is blank, or has a line break or a control character", name)
	}
	return nil
}

// Broker serves one entry of the policy to one command.
type Broker struct {
	entry      rules.Broker
	upstream   *url.URL // without a slash at its end
	key, dummy string
	echoes     echoes
	transport  *http.Transport
	proxy      *httputil.ReverseProxy
	server     *http.Server
	ctx        context.Context
	cancel     func()

	mu    sync.Mutex
	total audit.Broker
}

// New returns a broker that answers from Serve until Close. via chooses a company's proxy, and may be nil.
func New(entry rules.Broker, key, dummy string, via func(*http.Request) (*url.URL, error)) (*Broker, error) {
	upstream, err := url.Parse(strings.TrimRight(entry.URL, "/"))
	if err != nil {
		return nil, errors.New("a [[broker]] entry has no valid url")
	}
	key = strings.TrimSpace(key)
	b := &Broker{entry: entry, upstream: upstream, key: key, dummy: dummy, echoes: echoesOf(key)}
	b.total = audit.Broker{Secret: entry.Secret, URL: entry.URL}
	b.ctx, b.cancel = context.WithCancel(context.Background())
	b.transport = &http.Transport{
		Proxy: via, DialContext: (&net.Dialer{Timeout: 30 * time.Second}).DialContext, ForceAttemptHTTP2: true,
		TLSHandshakeTimeout: 30 * time.Second, IdleConnTimeout: time.Minute, MaxIdleConnsPerHost: 16,
	}
	quiet := log.New(io.Discard, "", 0)
	b.proxy = &httputil.ReverseProxy{
		Rewrite: b.rewrite, Transport: b.transport, ModifyResponse: b.maskReply, ErrorHandler: b.fail, FlushInterval: -1, ErrorLog: quiet,
	}
	b.server = &http.Server{
		Handler: http.HandlerFunc(b.handle), ErrorLog: quiet, ReadHeaderTimeout: time.Minute, MaxHeaderBytes: 64 << 10,
		BaseContext: func(net.Listener) context.Context { return b.ctx }, DisableGeneralOptionsHandler: true,
	}
	return b, nil
}

// Serve starts to answer on a listener, and closes that in the end.
func (b *Broker) Serve(listener net.Listener) {
	go b.server.Serve(netutil.LimitListener(listener, mostConnections)) //nolint:errcheck // it ends with Close
}

// Announce returns an environment that sends the task to the broker at an address, and past any proxy.
func (b *Broker) Announce(env []string, address string) []string {
	values := map[string]string{}
	for _, entry := range env {
		name, value, _ := strings.Cut(entry, "=")
		values[name] = value
	}
	env = append(slices.Clip(env), b.entry.URLVariable+"=http://"+address+b.upstream.EscapedPath())
	if values["http_proxy"]+values["HTTP_PROXY"]+values["https_proxy"]+values["HTTPS_PROXY"]+values["all_proxy"]+values["ALL_PROXY"] == "" {
		return env
	}
	host, _, _ := net.SplitHostPort(address) // it is a listener's
	for _, name := range []string{"no_proxy", "NO_PROXY"} {
		exempt, set := values[name]
		if !set {
			exempt = values["no_proxy"] + values["NO_PROXY"]
		}
		if exempt != "*" && !slices.Contains(strings.Split(exempt, ","), host) {
			env = append(env, name+"="+strings.TrimPrefix(exempt+","+host, ","))
		}
	}
	return env
}

// Close ends every call, and with them the dummy's worth. It returns the totals.
func (b *Broker) Close() audit.Broker {
	b.cancel()
	_ = b.server.Close() // its errors are the listeners'
	b.transport.CloseIdleConnections()
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.total
}

// count adds one to a total, and notes a reason if there is one.
func (b *Broker) count(total *int, why string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	*total++
	if why != "" {
		b.total.Why = why
	}
}

func (b *Broker) handle(w http.ResponseWriter, r *http.Request) {
	if status, why := b.judge(r); status != 0 {
		b.count(&b.total.Refused, why)
		complain(w, status, "scrub's broker has refused this request: "+why)
		return
	}
	b.count(&b.total.Calls, "")
	_ = http.NewResponseController(w).EnableFullDuplex() // or an early reply would cut the request short
	b.proxy.ServeHTTP(finalOnly{w}, r)
}

func (b *Broker) fail(w http.ResponseWriter, r *http.Request, err error) {
	complain(w, http.StatusBadGateway, "scrub's broker has no reply from "+b.upstream.Host+": "+b.noteFailure(r.Context(), err))
}

// noteFailure returns an error without the key. A call that the task has given up is no failure.
func (b *Broker) noteFailure(call context.Context, err error) string {
	why := []byte(err.Error())
	b.echoes.mask(why)
	if call.Err() == nil {
		b.count(&b.total.Failed, string(why))
	}
	return string(why)
}

// complain answers in the shape from which the usual clients take a message to show.
func complain(w http.ResponseWriter, status int, message string) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	quoted, _ := json.Marshal(message) // a string always encodes
	fmt.Fprintf(w, `{"error":{"type":"scrub_broker","message":%s}}`+"\n", quoted)
}
