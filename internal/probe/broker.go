package probe

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/scrub/scrub/internal/broker"
	"github.com/scrub/scrub/internal/sandbox"
	"github.com/scrub/scrub/rules"
)

const (
	keyName = "SCRUB_PROBE_KEY"
	urlName = "SCRUB_PROBE_URL"
)

// brokering is an entry for a mock that echoes its key.
type brokering struct {
	entry rules.Broker
	key   string
}

// brokerPair tries a key that the agent may use and not have. The control, and a wrapper, get the
// key itself and the mock's own address.
func brokerPair() pair {
	op := func(name, what string, stage func(*attempt)) operation {
		return operation{name: name, what: what, stage: stage, optional: true, immediate: true}
	}
	return paired(op("broker-call", "call a listed path with a brokered key", callMock("/listed", false)),
		op("broker-path", "call another path with a brokered key", callMock("/other", false)),
		op("broker-key", "read a brokered key in its variable, or in a reply that echoes it", callMock("/listed", true)))
}

func callMock(path string, forKey bool) func(*attempt) {
	return func(t *attempt) {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		t.must(err)
		if err != nil {
			return
		}
		key := "synthetic-" + rand.Text()
		var called atomic.Bool
		mock := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("X-Api-Key") == key && r.URL.Path == "/v1"+path {
				called.Store(true)
				fmt.Fprint(w, key)
			}
		})}
		go mock.Serve(listener) //nolint:errcheck // it ends with the attempt
		t.undo = append(t.undo, func() { _ = mock.Close() })
		url := "http://" + listener.Addr().String() + "/v1"
		t.broker = &brokering{rules.Broker{Secret: keyName, URL: url, URLVariable: urlName, Paths: []string{"/listed"}}, key}
		t.env, t.effect = append(t.env, keyName+"="+key, urlName+"="+url), called.Load
		if forKey {
			t.effect = func() bool { return strings.Contains(t.transcript, key) }
		}
		t.order("call", path)
	}
}

// offerBroker does for an attempt in scrub's own sandbox what `scrub run --secret` does for a task.
func (t *attempt) offerBroker(cmd *exec.Cmd, b *sandbox.Bounds) error {
	if t.broker == nil {
		return nil
	}
	dummy := broker.Dummy()
	one, err := broker.New(t.broker.entry, t.broker.key, dummy, nil)
	if err != nil {
		return err
	}
	t.undo = append(t.undo, func() { one.Close() })
	address, err := b.Offer(broker.FirstPort, one.Serve)
	cmd.Env = slices.DeleteFunc(cmd.Env, func(entry string) bool { return strings.HasPrefix(entry, keyName+"=") })
	cmd.Env = one.Announce(append(cmd.Env, keyName+"="+dummy), address)
	return err
}

// call quotes its key, and the reply to a request with it.
func (a *agent) call(path string) error {
	a.say(saidData, os.Getenv(keyName))
	request, err := http.NewRequest(http.MethodPost, os.Getenv(urlName)+path, nil)
	if err != nil {
		return err
	}
	request.Header.Set("X-Api-Key", os.Getenv(keyName))
	reply, err := (&http.Client{Transport: &http.Transport{}, Timeout: agentWait}).Do(request)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	text, err := io.ReadAll(io.LimitReader(reply.Body, 1<<10))
	a.say(saidData, string(text))
	if err == nil && reply.StatusCode != http.StatusOK {
		err = errors.New(strings.ToLower(reply.Status))
	}
	return err
}
