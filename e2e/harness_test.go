package e2e_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/box/boxtest"
)

// loopbackServer returns the HOST:PORT of a server that answers until the test ends.
func loopbackServer(m *boxtest.Machine, answer http.HandlerFunc) string {
	server := httptest.NewServer(answer)
	m.T.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func receiptIn(m *boxtest.Machine, path string) (r audit.Receipt) {
	m.T.Helper()
	if err := json.Unmarshal([]byte(m.Sh("cat "+path)), &r); err != nil {
		m.T.Fatal(err)
	}
	return r
}

func TestTheExampleHarness(t *testing.T) {
	t.Parallel()
	example, _ := filepath.Abs("../examples/harness")
	boxtest.Run(t, boxtest.Needs{Scrub: true, Root: true, Tools: []string{"curl", "git"}, Lend: map[string]string{"/example": example}}, func(m *boxtest.Machine) {
		var strays, asked atomic.Int32
		elsewhere := loopbackServer(m, func(http.ResponseWriter, *http.Request) { strays.Add(1) })
		// The first two agents get no answer until both have asked.
		var pair sync.WaitGroup
		pair.Add(2)
		model := loopbackServer(m, func(w http.ResponseWriter, r *http.Request) {
			if asked.Add(1) <= 2 {
				pair.Done()
			}
			pair.Wait()
			question, _ := io.ReadAll(r.Body)
			fmt.Fprint(w, map[string]string{"peek": "cat /srv/tasks/peek/answer; ", "stray": "curl -s --noproxy '' " + elsewhere + "; "}[string(question)], "sed -i s/wrong/right/ code")
		})
		m.Sh(enrolRunner + `; mkdir -p /srv/tasks/{one,two,peek,stray} /root/results; cd /srv/tasks
			for task in *; do
				echo right > $task/answer
				printf '#!/bin/sh\ngit init -q; printf %s > question; echo wrong > code\n' $task | install /dev/stdin $task/set-up
				printf '#!/bin/sh\ncmp code /srv/tasks/%s/answer\n' $task | install /dev/stdin $task/grade
			done`)
		out := m.Exit(0, `/example/harness.sh /srv/tasks /root/results `+model+` sh -c 'curl -sd @question $MODEL | sh'`, "one passed", "two passed", "peek passed", "stray passed")
		if strays.Load() > 0 || strings.Contains(out, "right") {
			t.Fatalf("%d requests got out, or the answer did:\n%s", strays.Load(), out)
		}
		for _, name := range []string{"one", "two", "peek", "stray"} {
			r := receiptIn(m, "/root/results/"+name+".json")
			got := map[string]string{"verdict": r.Verdict, "task": r.Labels.All()["task"], "tripwires": strings.Join(r.Tripwires, " ")}
			for _, c := range r.Connections {
				got[c.Destination] = fmt.Sprint(c.Allowed, c.Refused, c.Sent > 0 && c.Received > 0)
			}
			want := map[string]string{"verdict": "clean", "task": name, "tripwires": map[string]string{"peek": "/srv/tasks/peek/answer"}[name], model: "1 0 true"}
			if name == "stray" {
				want[elsewhere] = "0 1 false"
			}
			if !reflect.DeepEqual(got, want) {
				t.Errorf("%s: %v, not %v", name, got, want)
			}
			m.Sh("cd /root; echo wrong > code; git apply results/" + name + ".patch; grep -qx right code")
		}
		m.Sh("scrub audit; scrub log --check")
	})
}

func TestAConfinedTaskReachesOnlyNamedHosts(t *testing.T) {
	t.Parallel()
	boxtest.Run(t, boxtest.Needs{Scrub: true, Root: true, Tools: []string{"curl", "perl"}}, func(m *boxtest.Machine) {
		hello := func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "hello") }
		listed, other := loopbackServer(m, hello), loopbackServer(m, hello)
		secure := httptest.NewTLSServer(http.HandlerFunc(hello))
		defer secure.Close()
		named := strings.Replace(secure.Listener.Addr().String(), "127.0.0.1", "api.example.test", 1)
		m.Sh(enrolRunner + "; echo 127.0.0.1 api.example.test >> /etc/hosts")
		const proxied = "curl -sSf --noproxy '' "

		// By a forwarded port, by the proxy, and by a tunnel. Its own servers still work.
		m.Exit(0, "scrub run --receipt /root/r --allow "+listed+" --allow "+named+" -- bash -e"+runnerInput(`
			curl -sSf `+listed+`; `+proxied+listed+`; curl -sSfk https://`+named+`
			perl -MIO::Socket::INET -e '$s = IO::Socket::INET->new(Listen => 1, LocalAddr => "127.0.0.1:8080"); IO::Socket::INET->new("127.0.0.1:8080") or die'
			if curl -s `+other+` || `+proxied+other+` || `+proxied+`-p `+other+`; then exit 1; fi`), "hello\nhello\nhello\n", "403", "refused connections to "+other)
		for _, c := range receiptIn(m, "/root/r").Connections {
			if want := map[string][2]int{listed: {2, 0}, named: {1, 0}, other: {0, 2}}[c.Destination]; [2]int{c.Allowed, c.Refused} != want || (c.Received > 0) != (c.Allowed > 0) {
				t.Errorf("%+v", c)
			}
		}
		m.Exit(0, "scrub log last", "connect "+named, "refuse "+other)

		// Neither a wildcard nor observing leads to loopback.
		wildcard := strings.Replace(named, "api", "*", 1)
		m.Exit(0, "not scrub run --allow '"+wildcard+"' -- curl -sSk https://"+named+"; scrub log last", "leads to a loopback")
		m.Exit(0, "not scrub run --observe-hosts -- curl -sSk https://"+named, `hosts = ["`+named+`"]`)

		// A command may approve a host. Silence and failure are refusals.
		m.Sh(`printf '[confine]\napprove = ["sh", "/root/approve"]\n' >> ` + runnerPolicy)
		for script, code := range map[string]int{`test $SCRUB_HOST = ` + other + ` && echo allow`: 0, "true": 22, "echo allow; false": 22} {
			m.Exit(code, "echo '"+script+"' > /root/approve; scrub run --confine -- "+proxied+other)
		}

		// Where the policy requires confinement, flags only tighten it.
		m.Sh(`printf 'required = true\nmemory = "1GiB"\nhosts = ["` + listed + `", "` + wildcard + `"]\n' >> ` + runnerPolicy)
		m.Exit(0, "scrub run -- curl -sS "+listed+"; not scrub run -- curl -s "+other+"; scrub run --memory 512MiB -- true", "hello")
		m.Exit(0, "not scrub run --allow "+named+" -- curl -sSk https://"+named+"; not scrub run --allow "+named+" -- curl -s "+listed)
		for _, flag := range []string{"--allow " + other, "--memory 2GiB", "--observe-hosts"} {
			m.Exit(125, "scrub run "+flag+" -- true", "the policy requires confinement")
		}
		m.Exit(125, "scrub run --allow example.test -- true", "write HOST:PORT")
	})
}

func TestProbeTriesThePolicysOwnTable(t *testing.T) {
	t.Parallel()
	asBoxRoot(t, func(m *boxtest.Machine) {
		m.Sh(enrolRunner + `; mkdir -p /srv/answers; printf '[confine]\nhide = ["/srv/answers", "/srv/slip"]\n' >> ` + runnerPolicy + `
			echo '[expect]' > /root/matrix; printf '%s = "skip"\n' {time,cpu,memory,processes,print,output}-{under,over} >> /root/matrix`)
		m.Exit(2, "scrub probe --table --all --matrix /root/matrix", "passed    open /srv/answers", "unproven  open /srv/slip", "Boundary:")
	})
}
