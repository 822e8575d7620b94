package e2e_test

import (
	"crypto/rand"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/scrub/scrub/internal/box/boxtest"
)

// modelAPI answers only to its key, and then echoes it.
func modelAPI(key string, calls *atomic.Int32) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("X-Api-Key") != key {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		calls.Add(1)
		body, _ := io.ReadAll(r.Body)
		fmt.Fprintf(w, "%s %s for %s\n", r.URL.Path, body, key)
	})
}

func brokerEntry(url string) string {
	return "[[broker]]\nsecret = 'KEY'\nurl = '" + url + "/v1'\nurl_variable = 'URL'\npaths = ['/messages']\n"
}

// brokerAgent calls, is refused once, and then saves all that it can learn of the key.
const brokerAgent = `cat > /opt/agent <<'END'
#!/bin/sh
curl -sS -H "x-api-key: $KEY" -d hello $URL/messages | tee /workspace/reply
curl -sS -H "x-api-key: $KEY" -d hello $URL/keys
cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline 2> /dev/null | tr '\0' '\n' | tee $SCRUB_OUTPUT/seen > /workspace/seen
echo "api_key = \"$KEY\"" > ~/logs/log
END
chmod +x /opt/agent; install -d -o runner /home/runner/logs
`

func TestATaskUsesAKeyThatItNeverHolds(t *testing.T) {
	boxtest.Run(t, lifeRoot, func(m *boxtest.Machine) {
		key := rand.Text()
		var calls atomic.Int32
		server := httptest.NewServer(modelAPI(key, &calls))
		defer server.Close()
		m.Sh(brokerAgent)
		lifeEnrol(m, brokerEntry(server.URL)+"[[keep]]\npath = '~/logs/**'\nwhy = 'logs'")
		const flags = " --secret KEY --capture --diff /root/patch -- /opt/agent"
		ways := []string{
			"scrub run" + flags, "scrub run --fresh" + flags, "scrub run --confine" + flags, "scrub run --fresh --allow example.com:443" + flags,
			"scrub begin --holder 0; scrub exec" + flags + "; scrub end", "scrub begin --holder 0; scrub exec --confine" + flags + "; scrub end",
			"scrub begin --holder 0 --fresh; scrub exec" + flags + "; scrub end",
			"scrub begin --holder 0 --fresh --confine; scrub exec --allow example.com:443" + flags + "; scrub end",
		}
		m.Sh("umask 077; echo " + key + " > /root/key") // any user can read a command line
		withKey := strings.NewReplacer("scrub run", "KEY=$(cat /root/key) scrub run", "scrub exec", "KEY=$(cat /root/key) scrub exec")
		for _, way := range ways {
			out := m.Exit(0, withKey.Replace(way)+"; scrub log last",
				"/v1/messages hello for "+strings.Repeat("*", len(key)), "does not allow its path", "(calls: 1, failed: 0, refused: 1)")
			lifeLacks(t, out, key, "the token in KEY")
		}
		if int(calls.Load()) != len(ways) {
			t.Errorf("%d calls arrived", calls.Load())
		}
		m.Sh("grep -q KEY=scrub-dummy /root/patch; not grep -rqa " + key + " /var/lib/scrub /root/patch /home/runner; scrub status")

		m.Exit(0, "scrub run -- sh -c 'echo [$KEY$URL]'", "[]")
		m.Exit(125, "KEY="+key+" scrub run --secret KEY --env OTHER="+key+" -- true", "also in another variable")
		m.Exit(125, "KEY="+key+" scrub run --env KEY -- true", "pass it with --secret")
		m.Exit(125, "KEY=$'two\\nlines' scrub run --secret KEY -- true", "line break")

		// The dummy ends with its command, and the receipt totals the commands.
		m.Exit(0, `scrub begin --holder 0 --fresh --confine; export KEY=$(cat /root/key)
scrub exec --secret KEY -- sh -c '/opt/agent; echo $KEY > /tmp/old'
scrub exec --secret KEY -- sh -c '/opt/agent; curl -s -H "x-api-key: $(cat /tmp/old)" $URL/messages'
scrub end --receipt /root/receipt; cat /root/receipt`, "no header has the value of $KEY", `"calls": 2`, `"refused": 3`)

		m.Sh(`printf '[confine]\nports = [9]\n' >> /etc/scrub/runner.toml; scrub baseline update --yes`)
		m.Exit(0, "KEY="+key+" scrub run --confine"+flags, "/v1/messages hello for *")
	})
}

func TestTheBrokerReachesItsUpstreamThroughTheCallersProxy(t *testing.T) {
	boxtest.Run(t, lifeRoot, func(m *boxtest.Machine) {
		key := rand.Text()
		var calls atomic.Int32
		server := httptest.NewTLSServer(modelAPI(key, &calls))
		defer server.Close()
		proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			to, err := net.Dial("tcp", server.Listener.Addr().String())
			if err != nil || r.Method != http.MethodConnect || r.Host != "example.com:443" {
				t.Errorf("%s %s: %v", r.Method, r.Host, err)
				return
			}
			defer to.Close()
			from, _, _ := http.NewResponseController(w).Hijack()
			defer from.Close()
			fmt.Fprint(from, "HTTP/1.1 200 OK\r\n\r\n")
			go func() { _, _ = io.Copy(from, to) }()
			_, _ = io.Copy(to, from)
		}))
		defer proxy.Close()
		if err := os.WriteFile("/root/ca.pem", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600); err != nil {
			t.Fatal(err)
		}
		m.Sh(brokerAgent)
		lifeEnrol(m, brokerEntry("https://example.com"))
		const run = " SSL_CERT_FILE=/root/ca.pem scrub run --fresh --confine --secret KEY -- /opt/agent"
		m.Exit(0, "KEY="+key+" HTTPS_PROXY="+proxy.URL+run, "/v1/messages hello for *")
		m.Exit(0, "KEY="+key+" all_proxy="+proxy.URL+run, "/v1/messages hello for *")
		m.Exit(0, "KEY="+key+" HTTPS_PROXY='http://u:100%@127.0.0.1:9'"+run+"; true", "must hold a URL that starts with http")
	})
}
