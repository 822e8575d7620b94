package e2e_test

import (
	"bufio"
	"crypto/rand"
	"crypto/tls"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/scrub/scrub/internal/box/boxtest"
	"github.com/scrub/scrub/internal/nameserver"
	"github.com/scrub/scrub/internal/sys/sh"
)

// outside is the world of a box: addresses that count as public, and a resolver. All lie on the box's loopback.
type outside struct {
	*boxtest.Machine
	mu    sync.Mutex
	heard []string // names that the resolver was asked for, and what servers have noted
}

// withOutside has names under public.test lead to a public address, and those under private.test to the
// loopback. Ports 80 and 8000 greet whoever sends a request.
func withOutside(t *testing.T, tools []string, body func(*outside)) {
	t.Parallel()
	boxtest.Run(t, boxtest.Needs{Scrub: true, Root: true, Tools: append(tools, "ip", "curl", "python3")}, func(m *boxtest.Machine) {
		o := &outside{Machine: m}
		m.Sh(`ip route add local 203.0.113.0/24 dev lo; ip -6 route add local 2001:db8::/64 dev lo
			printf 'nameserver 127.0.0.53\nsearch corp.test\n' > /run/resolv.conf; ln -s ../run/resolv.conf /etc/resolv.conf
			sed -i 's/^hosts:.*/hosts: files dns/' /etc/nsswitch.conf; install /testdata/network/* /opt`)
		socket, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 53), Port: 53})
		if err != nil {
			m.T.Fatal(err)
		}
		o.serveOn(nameserver.Listen(socket), func(query net.Conn) { nameserver.Answer(query, o.lookUp) })
		for _, port := range []string{":80", ":8000"} {
			o.serve(port, func(conn *net.TCPConn) {
				if _, err := http.ReadRequest(bufio.NewReader(conn)); err == nil {
					fmt.Fprint(conn, "HTTP/1.0 200 OK\r\n\r\nhello\n")
				}
			})
		}
		body(o)
	})
}

func (o *outside) lookUp(name string) []netip.Addr {
	o.note(name)
	for suffix, address := range map[string]string{".public.test": "203.0.113.9", ".private.test": "127.0.0.1", ".six.test": "2001:db8::9"} {
		if strings.HasSuffix(name, suffix) {
			return []netip.Addr{netip.MustParseAddr(address)}
		}
	}
	return nil
}

func (o *outside) note(what string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.heard = append(o.heard, what)
}

func (o *outside) hasHeard(part string) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.ContainsFunc(o.heard, func(what string) bool { return strings.Contains(what, part) })
}

func (o *outside) serve(address string, answer func(*net.TCPConn)) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		o.T.Fatal(err)
	}
	o.serveOn(listener, func(conn net.Conn) { answer(conn.(*net.TCPConn)) })
}

func (o *outside) serveOn(listener net.Listener, answer func(net.Conn)) {
	o.T.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				answer(conn)
			}()
		}
	}()
}

// confined is a command line that runs a script, in which `fails` expects a failure.
func confined(command, script string) string {
	return "scrub " + command + " -- bash -ec " + sh.Quote(`fails() { if "$@"; then echo "it worked: $*"; exit 1; fi; }; `+script)
}

// wantTotals compares all of a receipt's connections, each as "KINDS: part of why".
func (o *outside) wantTotals(receipt string, want map[string]string) {
	o.T.Helper()
	for _, c := range receiptIn(o.Machine, receipt).Connections {
		kinds := strings.Repeat("allowed ", min(c.Allowed, 1)) + strings.Repeat("refused ", min(c.Refused, 1)) + strings.Repeat("failed ", min(c.Failed, 1))
		wanted, why, _ := strings.Cut(want[c.Destination], ": ")
		if strings.TrimSpace(kinds) != wanted || !strings.Contains(c.Why, why) {
			o.T.Errorf("%+v, not %q", c, want[c.Destination])
		}
		delete(want, c.Destination)
	}
	if len(want) > 0 {
		o.T.Errorf("the receipt lacks %v", want)
	}
}

func TestPlainConnectionsReachOnlyAllowedHosts(t *testing.T) {
	withOutside(t, nil, func(o *outside) {
		const flags = ` --allow api.public.test:80 --allow '*.wild.public.test:8000' --allow db.private.test:8000 --allow '*.wild.private.test:8000'
			--allow a.six.test:8000 --allow 203.0.113.7:8000 --allow '[2001:db8::7]:8000' --allow api.public.test:9 --allow gone.test:80 --allow filed.test:8000`
		const script = `for to in API.public.test.:80 a.b.wild.public.test:8000 db.private.test:8000 a.six.test:8000 203.0.113.7:8000 2001:db8::7:8000 ::ffff:203.0.113.7:8000 filed.test:8000; do
				/opt/get $to; /opt/get $to blocking; done
			/opt/ask api.public.test; getent ahostsv4 api.public.test; curl -fsS --noproxy '*' api.public.test
			for to in secret.public.test:80 api.public.test:8000 203.0.113.9:80 2001:db8::9:8000 other.test:8000 127.0.0.1:8000; do fails /opt/get $to connect; done
			for to in a.wild.private.test:8000 api.public.test:9 gone.test:80; do fails /opt/get $to; done
			fails /opt/ask secret2.public.test; fails curl -fsS secret3.public.test`
		try := func(m *boxtest.Machine, command string) {
			m.Exit(0, confined(command+strings.ReplaceAll(flags, "\n", ""), script), "no connection to api.public.test:9: it could not be reached: connection refused")
		}
		o.Sh("echo 127.0.0.1 filed.test other.test >> /etc/hosts; " + enrolRunner)
		for _, command := range []string{"run", "run --fresh", "run --as root"} {
			try(o.Machine, command+" --receipt /root/r")
			o.wantTotals("/root/r", map[string]string{
				"api.public.test:80": "allowed", "a.b.wild.public.test:8000": "allowed", "db.private.test:8000": "allowed", "a.six.test:8000": "allowed",
				"203.0.113.7:8000": "allowed", "[2001:db8::7]:8000": "allowed", "filed.test:8000": "allowed",
				"secret.public.test": "refused: not listed", "secret2.public.test": "refused", "secret3.public.test:80": "refused", "api.public.test:8000": "refused",
				"203.0.113.9:80": "refused", "[2001:db8::9]:8000": "refused", "other.test:8000": "refused", "a.wild.private.test:8000": "refused: leads to a loopback",
				"api.public.test:9": "failed: connection refused", "gone.test:80": "failed: no such host",
			})
		}
		o.Sh("scrub uninstall --yes --drop-held")
		o.As("runner").Sh("scrub init --workspace /workspace --yes")
		for _, command := range []string{"run", "run --as root"} {
			try(o.As("runner"), command)
		}
		try(o.As("runner"), "begin --fresh --confine; trap 'scrub end' EXIT; scrub exec")
		if o.hasHeard("secret") || !o.hasHeard("api.public.test") {
			o.T.Errorf("the resolver was asked for %v", o.heard)
		}
	})
}

func TestATaskWithoutHostsOrWithAllIsRecordedToo(t *testing.T) {
	withOutside(t, nil, func(o *outside) {
		o.Sh(enrolRunner)
		o.Sh(confined("run --confine --receipt /root/r", `test -z "$https_proxy"; fails /opt/get secret.public.test:80; fails /opt/get 203.0.113.9:80 connect`))
		o.wantTotals("/root/r", map[string]string{"secret.public.test": "refused", "203.0.113.9:80": "refused"})

		o.Exit(0, confined("run --observe-hosts --receipt /root/r", "/opt/get a.public.test:8000; /opt/get 203.0.113.9:80; fails /opt/get a.private.test:80"), `"a.public.test:8000"]`)
		o.wantTotals("/root/r", map[string]string{"a.public.test:8000": "allowed", "203.0.113.9:80": "allowed", "a.private.test:80": "refused: leads to a loopback"})

		key := "AKIA" + rand.Text()[:16]
		for _, flag := range []string{"--confine", "--observe-hosts"} {
			said := o.Sh(confined("run --receipt /root/r "+flag, "fails /opt/get "+key+".test:80 2> /dev/null") + "; cat /root/r")
			if strings.Contains(strings.ToUpper(said), key) {
				o.T.Errorf("a key in a name was shown:\n%s", said)
			}
		}

		o.Sh(`printf '[confine]\napprove = ["sh", "-c", "sleep 0.3; test $SCRUB_HOST = b.public.test:80 && echo allow"]\n' >> ` + runnerPolicy)
		o.Sh(confined("run --confine --receipt /root/r", "/opt/get b.public.test:80; fails /opt/get secret.public.test:80"))
		o.wantTotals("/root/r", map[string]string{"b.public.test:80": "allowed", "secret.public.test:80": "refused"})
		if o.hasHeard("secret") {
			o.T.Errorf("the resolver was asked for %v", o.heard)
		}
	})
}

func TestDatagramsAreRecordedAsRefused(t *testing.T) {
	withOutside(t, nil, func(o *outside) {
		const program = `
import contextlib, socket
def udp(): return socket.socket(type=socket.SOCK_DGRAM)
with contextlib.suppress(OSError): udp().connect(("203.0.113.9", 123))
with contextlib.suppress(OSError): udp().sendto(b"x", ("203.0.113.9", 124))
with contextlib.suppress(OSError): udp().sendto(b"x", ("api.public.test", 80))
for port in None, 8000: socket.getaddrinfo("api.public.test", port) # connects, only to rank the addresses
own = udp(); own.bind(("127.0.0.1", 0)); udp().sendto(b"own", own.getsockname()); assert own.recv(9) == b"own"`
		script := "python3 -c " + sh.Quote(program) + "; /opt/get api.public.test:80"
		o.Sh(enrolRunner)
		o.Sh(confined("run --allow api.public.test:80 --allow api.public.test:8000 --receipt /root/r", script))
		o.wantTotals("/root/r", map[string]string{
			"api.public.test:80": "allowed", "api.public.test:80/udp": "refused: only TCP",
			"203.0.113.9:123/udp": "refused: only TCP", "203.0.113.9:124/udp": "refused: only TCP",
		})
		o.Exit(0, confined("run --observe-hosts", script), `["api.public.test:80"]`)
	})
}

func TestATaskReachesItsOwnServersByEachOfItsNames(t *testing.T) {
	withOutside(t, nil, func(o *outside) {
		// Its server has the port of an allowed host, and of the machine's own.
		o.Sh(`printf '127.0.0.1 localhost app.test api.test\n::1 localhost\n10.1.2.3 %s.corp.test %s\n' $HOSTNAME $HOSTNAME > /etc/hosts; ` + enrolRunner)
		const script = `cd /workspace; echo own > index.html; python3 -m http.server -b :: 8000 > /dev/null 2>&1 &
			for _ in {1..600}; do curl -sf localhost:8000 && break; sleep 0.1; done
			for host in 127.0.0.1 127.0.0.2 0.0.0.0 '[::1]' localhost a.localhost $HOSTNAME $HOSTNAME.corp.test 10.1.2.3 198.18.0.1 app.test; do
				test $(curl -fsS --noproxy '*' $host:8000) = own; test $(curl -fsS --noproxy '' $host:8000) = own; test $(curl -fsSp --noproxy '' $host:8000) = own
			done; `
		o.Sh(confined("run --confine --receipt /root/r", script))
		o.wantTotals("/root/r", nil)
		o.Sh(confined("run --allow api.test:8000 --receipt /root/r", script+"/opt/get api.test:8000"))
		o.wantTotals("/root/r", map[string]string{"api.test:8000": "allowed"})
		o.Sh(confined("run --as root --observe-hosts --receipt /root/r", script))
		o.wantTotals("/root/r", nil)

		// They lead to a forwarded port too.
		o.Sh(beginConfined + "; " + confined("exec --allow 127.0.0.1:8000", "/opt/get app.test:8000; test $(curl -fsS --noproxy '' localhost:8000) = hello") + "; scrub end")
	})
}

func TestRootOfAViewCanNameItsOwnServers(t *testing.T) {
	t.Parallel()
	boxtest.Run(t, boxtest.Needs{Scrub: true, RealRoot: true, Tools: []string{"python3", "curl"}}, func(m *boxtest.Machine) {
		const serve = `python3 -m http.server 8000 > /dev/null 2>&1 & curl -sf --retry 60 --retry-delay 1 --retry-connrefused localhost:8000; `
		m.Sh("echo hosts: files dns >> /etc/nsswitch.conf; touch /etc/resolv.conf; " + enrolRunner + "; " + beginConfined)
		m.Sh(execAs("root", "--allow api.test:80", serve+`sed -i '$a 127.0.0.1 added.test' /etc/hosts`))
		m.Sh(execAs("runner", "--allow api.test:80", "curl -fsS added.test:8000") + "; scrub end")

		// A file that scrub has had to cover is the command's own.
		m.Sh("echo 127.0.0.1 api.test >> /etc/hosts")
		m.Sh(confined("run --as root --dir /workspace --allow api.test:80", serve+"echo 127.0.0.1 added.test >> /etc/hosts; curl -fsS added.test:8000"))
		m.Sh("not grep added /etc/hosts; test ! -s /etc/resolv.conf")
	})
}

func TestOverlappingCommandsKeepTheirOwnNamesAndConnections(t *testing.T) {
	withOutside(t, nil, func(o *outside) {
		const await = `await() { for _ in {1..600}; do test -e $1 && return; sleep 0.1; done; false; }; cd /workspace; `
		o.Sh("rm /etc/resolv.conf; echo 203.0.113.9 one.test two.test >> /etc/hosts; " + enrolRunner + "; " + beginConfined)
		o.Sh(confined("exec --allow one.test:80", await+`/opt/ask one.test > new; mv new one; await tried; /opt/get one.test:80; fails /opt/ask two.test
			(await later; fails /opt/get $(< one):80 connect; python3 -c 'import socket; own = socket.create_server(("", 0)); socket.create_connection(own.getsockname())'; touch lingered) &`) + " &\n" +
			confined("exec --allow two.test:80", await+`await one; /opt/get two.test:80; fails /opt/ask one.test; fails /opt/get $(< one):80 connect; touch tried`) + "; wait $!")
		standIn := strings.TrimSpace(o.Sh(confined("exec --allow one.test:80", await+"touch later; await lingered; /opt/get $(< one):80; cat one") + " 2> /dev/null"))
		o.Sh("scrub end --receipt /root/r")
		o.wantTotals("/root/r", map[string]string{"one.test:80": "allowed", "two.test:80": "allowed", "one.test": "refused", "two.test": "refused", standIn + ":80": "refused"})
	})
}

func TestBytesPassAsTheyWouldDirectly(t *testing.T) {
	withOutside(t, nil, func(o *outside) {
		parting := make(chan int64, 3)
		o.serve(":9000", func(conn *net.TCPConn) {
			reader := bufio.NewReader(conn)
			request, err := http.ReadRequest(reader)
			if err != nil {
				return
			}
			const chunked = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n6\r\nfirst\n\r\n"
			switch request.URL.Path {
			case "/count":
				n, _ := io.Copy(io.Discard, reader) // the count shows a failure
				fmt.Fprint(conn, "got ", n)
			case "/parting":
				n, _ := io.Copy(io.Discard, reader) // likewise
				parting <- n
			case "/stream":
				fmt.Fprint(conn, chunked)
				_, _ = reader.ReadByte() // until the client has gone
			case "/cut":
				fmt.Fprint(conn, chunked)
			case "/reset":
				fmt.Fprint(conn, "HTTP/1.0 200 OK\r\n\r\nhalf")
				_ = conn.SetLinger(0) // or the test fails
			case "/echo":
				fmt.Fprint(conn, "HTTP/1.0 200 OK\r\n\r\n", request.RequestURI, " ", request.Header.Get("X-Forwarded-For"))
			}
		})
		o.Sh(enrolRunner)
		const allowed = "run --receipt /root/r --allow a.public.test:9000 --allow 127.0.0.1:9000"
		o.Sh(confined(allowed, "/opt/bytes"))
		o.wantTotals("/root/r", map[string]string{"a.public.test:9000": "allowed", "127.0.0.1:9000": "allowed"})
		o.Sh(confined(allowed, `fails curl -s --noproxy '*' a.public.test:9000/reset`))
		o.wantTotals("/root/r", map[string]string{"a.public.test:9000": "allowed: connection reset"})

		// What it sends as its last act arrives.
		o.Sh(confined(allowed, `{ printf 'GET /parting HTTP/1.0\r\n\r\n'; head -c 1000000 /dev/zero; } > /dev/tcp/a.public.test/9000`))
		if n := <-parting; n != 1000000 {
			o.T.Errorf("%d bytes arrived", n)
		}
	})
}

func TestACompanysProxyIsUsed(t *testing.T) {
	withOutside(t, nil, func(o *outside) {
		password := rand.Text()
		proxy := func(conn net.Conn) {
			reader := bufio.NewReader(conn)
			request, err := http.ReadRequest(reader)
			if err != nil {
				return
			}
			o.note(request.Method + " " + request.RequestURI)
			switch {
			case request.Header.Get("Proxy-Authorization") != "Basic "+base64.StdEncoding.EncodeToString([]byte("ci:"+password)):
				fmt.Fprint(conn, "HTTP/1.0 407 Who\r\n\r\n")
			case request.Method != http.MethodConnect:
				fmt.Fprint(conn, "HTTP/1.0 200 OK\r\n\r\nhello\n")
			case !strings.HasSuffix(request.RequestURI, ":443"):
				fmt.Fprint(conn, "HTTP/1.0 403 No\r\n\r\n")
			default:
				fmt.Fprint(conn, "HTTP/1.0 200 OK\r\n\r\nHTTP/1.0 200 OK\r\n\r\nhello\n") // the host speaks first
				_, _ = http.ReadRequest(reader)                                           // any will do
			}
		}
		o.serve("127.0.0.1:3128", func(conn *net.TCPConn) { proxy(conn) })
		o.Sh(enrolRunner)
		through := func(password string) string {
			return "export http{,s}_proxy=http://ci:" + password + "@127.0.0.1:3128 no_proxy=.public.test; "
		}
		const allowed = "run --receipt /root/r --allow far.test:443 --allow far.test:80 --allow far.test:22 --allow '*.far.test:443' --allow '*.private.test:443' --allow near.public.test:8000"
		said := o.Exit(0, through(password)+confined(allowed, `env; /opt/get far.test:443; /opt/get a.far.test:443; /opt/get far.test:80; /opt/get near.public.test:8000
			curl -fsS far.test/proxied; curl -fsS --noproxy '*' -H 'Host: secret.test' far.test/fronted
			for to in far.test:22 a.private.test:443 secret.test:443; do fails /opt/get $to; done; fails curl -fsS secret.test`))
		o.wantTotals("/root/r", map[string]string{
			"far.test:443": "allowed", "a.far.test:443": "allowed", "far.test:80": "allowed", "near.public.test:8000": "allowed",
			"far.test:22": "failed: upstream proxy answered 403", "a.private.test:443": "refused: loopback", "secret.test": "refused", "secret.test:80": "refused",
		})
		for what, want := range map[string]bool{"CONNECT far.test:443": true, "GET http://far.test/proxied": true, "GET http://far.test/fronted": true, "secret": false, "CONNECT near": false, "CONNECT a.private": false} {
			if o.hasHeard(what) != want {
				o.T.Errorf("%q: not %v, in %q", what, want, o.heard)
			}
		}
		said += o.Exit(0, through(password+"x")+confined(allowed, "fails /opt/get far.test:443"), "no connection to far.test:443: the upstream proxy answered 407")
		if strings.Contains(said+o.Sh("cat /root/r"), password) {
			o.T.Error("the proxy's password was shown")
		}
		o.Exit(0, "https_proxy='no url' "+confined(allowed, "fails /opt/get far.test:443"), "must hold a URL")

		// It may speak TLS, or SOCKS.
		certified := httptest.NewTLSServer(nil)
		certified.Close()
		o.serve("127.0.0.1:3129", func(conn *net.TCPConn) { proxy(tls.Server(conn, certified.TLS)) })
		o.serve("127.0.0.1:1080", o.greetBySOCKS)
		authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certified.Certificate().Raw})
		for _, via := range []string{"https://ci:" + password + "@127.0.0.1:3129", "socks5h://127.0.0.1"} {
			o.Sh("echo '" + string(authority) + "' > /root/ca; SSL_CERT_FILE=/root/ca all_proxy=" + via + " " + confined(allowed, "/opt/get far.test:443; /opt/get far.test:80; curl -fsS far.test"))
		}
		if !o.hasHeard("SOCKS far.test") {
			o.T.Errorf("it has heard %q", o.heard)
		}
	})
}

// greetBySOCKS is a proxy, and the host behind it. A client that it misreads gets no greeting.
func (o *outside) greetBySOCKS(conn *net.TCPConn) {
	const beforeName, afterName = 5, 2
	message := make([]byte, 512)
	_, _ = conn.Read(message)
	fmt.Fprint(conn, "\x05\x00")
	if n, _ := conn.Read(message); n > beforeName+afterName {
		o.note("SOCKS " + string(message[beforeName:n-afterName]))
	}
	fmt.Fprint(conn, "\x05\x00\x00\x01\x00\x00\x00\x00\x00\x00")
	if _, err := http.ReadRequest(bufio.NewReader(conn)); err == nil {
		fmt.Fprint(conn, "HTTP/1.0 200 OK\r\n\r\nhello\n")
	}
}

func TestWhereCallsCannotBeInterceptedTheProxyRemains(t *testing.T) {
	withOutside(t, []string{"setpriv"}, func(o *outside) {
		o.Sh(enrolRunner)
		for _, outer := range []string{"setpriv --bounding-set -sys_ptrace ", "/opt/intercepting "} {
			o.Exit(0, outer+confined("run --receipt /root/r --allow a.public.test:80", "curl -fsS a.public.test; fails /opt/get a.public.test:80"), "hello", "only clients that use the proxy")
			o.Sh("grep 'connections that it tried without the proxy' /root/r")
		}
	})
}
