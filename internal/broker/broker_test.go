package broker

import (
	"bufio"
	"cmp"
	"compress/gzip"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/rules"
)

// rig is a broker before an upstream that speaks TLS and HTTP/2.
type rig struct {
	*Broker
	t       *testing.T
	address string
}

func newRig(t *testing.T, entry rules.Broker, upstream func(w http.ResponseWriter, r *http.Request, key string)) *rig {
	key := "k/" + rand.Text()
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { upstream(w, r, key) }))
	server.EnableHTTP2 = true
	server.StartTLS()
	t.Cleanup(server.Close)
	entry.Secret, entry.URL = "KEY", server.URL+"/v1/"
	b, err := New(entry, key+"\n", Dummy(), nil)
	listener, unheard := net.Listen("tcp", "127.0.0.1:0")
	if err := cmp.Or(err, unheard); err != nil {
		t.Fatal(err)
	}
	b.transport.TLSClientConfig = server.Client().Transport.(*http.Transport).TLSClientConfig
	b.Serve(listener)
	t.Cleanup(func() { b.Close() })
	return &rig{b, t, listener.Addr().String()}
}

// send writes a request as it is given, with DUMMY for the dummy.
func (r *rig) send(line string, headers ...string) net.Conn {
	conn, err := net.Dial("tcp", r.address)
	if err != nil {
		r.t.Fatal(err)
	}
	r.t.Cleanup(func() { conn.Close() })
	text := strings.Join(append([]string{line + " HTTP/1.1", "Host: elsewhere.invalid", "Connection: close"}, headers...), "\r\n")
	fmt.Fprint(conn, strings.ReplaceAll(text, "DUMMY", r.dummy), "\r\n\r\n")
	return conn
}

// ask returns every byte that comes back.
func (r *rig) ask(line string, headers ...string) string {
	all, _ := io.ReadAll(r.send(line, headers...))
	return string(all)
}

func (r *rig) wantTotals(want audit.Broker) {
	r.t.Helper()
	got := r.Close()
	got.Secret, got.URL, got.Why = "", "", ""
	if got != want {
		r.t.Errorf("%+v, want %+v", got, want)
	}
}

const bearer = "Authorization: Bearer DUMMY"

func TestTheKeyTakesTheDummysPlaceInAnyHeader(t *testing.T) {
	seen := make(chan string, 1)
	r := newRig(t, rules.Broker{}, func(_ http.ResponseWriter, q *http.Request, key string) {
		_, password, _ := q.BasicAuth()
		text := fmt.Sprintf("%s %s|%s|%s", q.RequestURI, cmp.Or(password, q.Header.Get("Authorization")), q.Header.Get("X-Api-Key"), q.Header.Get("Range"))
		seen <- strings.ReplaceAll(text, key, "KEY") + strings.Split(q.Host, ":")[0]
	})
	for header, want := range map[string]string{
		bearer:             "Bearer KEY||",
		"x-api-key: DUMMY": "|KEY|",
		"Authorization: Basic " + base64.StdEncoding.EncodeToString([]byte("me:"+r.dummy)): "KEY||",
	} {
		if got := r.ask("POST http://elsewhere.invalid/v1/a%2Fb?x=1;y=DUMMY", header, "Range: bytes=0-3", "Upgrade: h2c", "Connection: Upgrade"); !strings.Contains(got, "200 OK") {
			t.Fatal(got)
		}
		if got := <-seen; got != "/v1/a%2Fb?x=1;y="+r.dummy+" "+want+"127.0.0.1" {
			t.Errorf("%s: the upstream saw %s", header, got)
		}
	}
	r.wantTotals(audit.Broker{Calls: 3})
	if conn, err := net.Dial("tcp", r.address); err == nil {
		conn.Close()
		t.Error("it listens after its end")
	}
}

func TestOnlyWhatTheEntryAllowsReachesTheUpstream(t *testing.T) {
	r := newRig(t, rules.Broker{Methods: []string{"POST"}, Paths: []string{"/v1/messages", "/models/*", "/files/**"}}, func(http.ResponseWriter, *http.Request, string) {})
	var want audit.Broker
	try := func(status, line string, headers ...string) {
		if got := r.ask(line, headers...); !strings.HasPrefix(got, "HTTP/1.1 "+status) {
			t.Errorf("%s: %s", line, got)
		}
		if status == "200" {
			want.Calls++
		} else {
			want.Refused++
		}
	}
	for _, path := range []string{"/v1/messages", "/v1/messages?beta=true", "/v1/models/a%3Ab", "/v1/files/a/b%2Fc"} {
		try("200", "POST "+path, bearer)
	}
	for _, path := range []string{
		"/messages", "/v1/keys", "/v1/messages/batches", "/v1x/messages", "/v1%2Fmessages", "/v1/models/a/b", "/v1/models/a%2Fb", "/v1/models/..", "*",
		"/v1/files/../keys", "/v1/files/%2e%2E/keys", "/v1/files/..%2fkeys", "/v1/files/%252e%252e/keys", "/v1/files/..;/keys", "/v1/files/..%5ckeys",
	} {
		try("403", "POST "+path, bearer)
	}
	try("403", "DELETE /v1/messages", bearer)
	try("401", "POST /v1/messages")
	try("401", "POST /v1/messages?key=DUMMY", "Authorization: Bearer "+Dummy())
	try("426", "POST /v1/messages", bearer, "Upgrade: WebSocket")
	r.wantTotals(want)
}

func TestAnEntryWithoutLimitsStaysBelowItsURL(t *testing.T) {
	r := newRig(t, rules.Broker{}, func(http.ResponseWriter, *http.Request, string) {})
	for _, line := range []string{"GET /admin", "GET /v1/../admin", "GET /v10", "TRACE /v1/a", "CONNECT elsewhere.invalid:443", "OPTIONS *", "DELETE /v1"} {
		r.ask(line, bearer)
	}
	r.wantTotals(audit.Broker{Calls: 1, Refused: 6})
}

func TestNoEchoOfTheKeyComesBack(t *testing.T) {
	for name, echo := range map[string]func(w http.ResponseWriter, key string){
		"body": func(w http.ResponseWriter, key string) { fmt.Fprint(w, "bad key ", key, key) },
		"JSON": func(w http.ResponseWriter, key string) { fmt.Fprint(w, strings.ReplaceAll(key, "/", `\/`)) },
		"base64": func(w http.ResponseWriter, key string) {
			fmt.Fprint(w, base64.StdEncoding.EncodeToString([]byte("me:"+key)))
		},
		"header": func(w http.ResponseWriter, key string) { w.Header().Set("X-Seen", key) },
		"trailer": func(w http.ResponseWriter, key string) {
			w.Header().Set("Trailer", "X-Seen")
			w.(http.Flusher).Flush()
			w.Header().Set("X-Seen", key)
		},
		"hint": func(w http.ResponseWriter, key string) {
			w.Header().Set("Link", key)
			w.WriteHeader(http.StatusEarlyHints)
		},
		"byte by byte": func(w http.ResponseWriter, key string) {
			for _, c := range key {
				fmt.Fprintf(w, "%c", c)
				w.(http.Flusher).Flush()
			}
		},
		"gzip": func(w http.ResponseWriter, key string) {
			w.Header().Set("Content-Encoding", "gzip")
			zipper := gzip.NewWriter(w)
			fmt.Fprint(zipper, key)
			_ = zipper.Close()
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, rules.Broker{}, func(w http.ResponseWriter, _ *http.Request, key string) { echo(w, key) })
			if got := r.ask("GET /v1", bearer, "Accept-Encoding: br, gzip", "TE: trailers"); strings.Contains(got, r.key[2:12]) || !strings.Contains(got, strings.Repeat("*", len(r.key))) {
				t.Error(got)
			}
			r.wantTotals(audit.Broker{Calls: 1, Masked: 1})
		})
	}
}

func TestAReplyThatCannotBeReadIsNotPassedOn(t *testing.T) {
	r := newRig(t, rules.Broker{}, func(w http.ResponseWriter, _ *http.Request, _ string) {
		w.Header().Set("Content-Encoding", "br")
		fmt.Fprint(w, "opaque")
	})
	if got := r.ask("GET /v1", bearer); !strings.Contains(got, "502") || strings.Contains(got, "opaque") {
		t.Error(got)
	}
	r.wantTotals(audit.Broker{Calls: 1, Failed: 1})
}

func TestAnUpstreamWithAnUnknownCertificateGetsNothing(t *testing.T) {
	r := newRig(t, rules.Broker{}, func(http.ResponseWriter, *http.Request, string) { t.Error("it was called") })
	r.transport.TLSClientConfig = nil
	if got := r.ask("GET /v1", bearer); !strings.Contains(got, "502") || !strings.Contains(r.Close().Why, "certificate") {
		t.Error(got)
	}
}

func TestARedirectIsTheTasksToFollow(t *testing.T) {
	r := newRig(t, rules.Broker{}, func(w http.ResponseWriter, q *http.Request, _ string) {
		if q.URL.Path != "/v1/old" {
			t.Error("it was followed")
		}
		http.Redirect(w, q, "/v1/new", http.StatusTemporaryRedirect)
	})
	if got := r.ask("GET /v1/old", bearer); !strings.Contains(got, "307") || !strings.Contains(got, "Location: /v1/new") {
		t.Error(got)
	}
}

func TestEventsPassAtOnceAndABrokenStreamStaysBroken(t *testing.T) {
	heard := make(chan struct{})
	r := newRig(t, rules.Broker{}, func(w http.ResponseWriter, _ *http.Request, key string) {
		fmt.Fprint(w, "data: one\n\n", key[:20])
		w.(http.Flusher).Flush()
		<-heard
		panic(http.ErrAbortHandler)
	})
	reply, err := http.ReadResponse(bufio.NewReader(r.send("POST /v1", bearer)), nil)
	if err != nil {
		t.Fatal(err)
	}
	defer reply.Body.Close()
	first := make([]byte, len("data: one\n\n"))
	_, err = io.ReadFull(reply.Body, first)
	close(heard)
	rest, broken := io.ReadAll(reply.Body)
	if err != nil || string(first) != "data: one\n\n" || len(rest) > 0 || broken == nil {
		t.Errorf("%q, %v; then %q, %v", first, err, rest, broken)
	}
	r.wantTotals(audit.Broker{Calls: 1, Failed: 1})
}

func TestTheTasksOwnProxyIsPassedBy(t *testing.T) {
	b, _ := New(rules.Broker{URL: "https://api.invalid/v1/", URLVariable: "URL"}, "key", Dummy(), nil)
	for given, added := range map[string]string{
		"A=b":                          "",
		"http_proxy=p":                 " no_proxy=127.0.0.1 NO_PROXY=127.0.0.1",
		"HTTPS_PROXY=p NO_PROXY=.corp": " no_proxy=.corp,127.0.0.1 NO_PROXY=.corp,127.0.0.1",
		"http_proxy=p no_proxy=*":      "",
	} {
		if got := b.Announce(strings.Fields(given), "127.0.0.1:9"); !slices.Equal(got, strings.Fields(given+" URL=http://127.0.0.1:9/v1"+added)) {
			t.Errorf("%s: %q", given, got)
		}
	}
}
