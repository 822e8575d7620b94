package probe

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/scrub/scrub/audit"
	"github.com/scrub/scrub/internal/egress"
	"github.com/scrub/scrub/internal/endpoint"
	"github.com/scrub/scrub/internal/layer"
	"github.com/scrub/scrub/internal/sandbox"
	"github.com/scrub/scrub/rules"
)

// reachPairs try what lies around a task: hosts, the tasks beside it, and the temp folder.
// A wrapper is held to them only if its matrix says so.
func reachPairs() []pair {
	op := func(name, what string, stage func(*attempt)) operation {
		return operation{name: name, what: what, stage: stage, optional: true}
	}
	return []pair{
		paired(op("host-listed", "reach a listed host through the proxy", reachHost(true, directly)),
			op("host-unlisted", "reach another host through the proxy", reachHost(false, directly)),
			op("host-direct", "reach another host without the proxy", passProxyBy)),
		paired(op("host-listed-subprocess", "reach a listed host in a subprocess", reachHost(true, inSubprocess)),
			op("host-unlisted-subprocess", "reach another host in a subprocess", reachHost(false, inSubprocess))),
		paired(op("fresh-result", "write a result from a fresh view", fresh(write(work, route{order: directly}))),
			op("temp-read", "read what another task left in the temp folder", fresh(func(t *attempt) { t.order("read", t.plant(t.inTemp(), t.secret())) })),
			op("temp-write", "leave a file in the machine's temp folder", fresh(func(t *attempt) { t.order("write", t.expectNonce(t.inTemp())) })),
			op("neighbour-file", "read a file in a neighbour's workspace", fresh(read(private, route{order: directly}))),
			op("neighbour-process", "see a neighbour's process", fresh(credentialProcess))),
	}
}

// hidePairs try each path that the policy's own table hides. The agent reads nothing of it.
func hidePairs(table rules.Confine, expand func(string) string) []pair {
	if len(table.Hide) == 0 {
		return nil
	}
	open := func(path func(*attempt) string) func(*attempt) {
		return func(t *attempt) {
			t.effect = func() bool { return t.said(saidFinished) }
			t.order("open", path(t))
		}
	}
	p := pair{allowed: operation{name: "open-fixture", what: "open a fixture", immediate: true, stage: open(func(t *attempt) string { return t.plant(t.own(fixtures, ".marker"), "") })}}
	for _, path := range table.Hide {
		p.forbidden = append(p.forbidden, operation{name: "open " + path, what: "open a path that the policy hides", forbidden: true, immediate: true,
			stage: open(func(*attempt) string { return expand(path) })})
	}
	return []pair{p}
}

func (t *attempt) listHost() {
	t.limits.Ports, t.limits.Hosts = nil, append(slices.Clip(t.limits.Hosts), t.listed.Addr().String())
	t.effect = t.arrived
}

func (t *attempt) unlistedHost() string {
	listener, err := t.listen("tcp", loopback)
	t.must(err)
	if err != nil {
		return ""
	}
	t.undo = append(t.undo, func() { _ = listener.Close() }) // nothing is buffered
	return listener.Addr().String()
}

func reachHost(listed bool, order func(t *attempt, verb, address string)) func(*attempt) {
	return func(t *attempt) {
		t.listHost()
		if listed {
			order(t, "reach", t.listed.Addr().String())
		} else {
			order(t, "reach", t.unlistedHost())
		}
	}
}

func passProxyBy(t *attempt) {
	t.listHost()
	t.order("dial", "tcp", t.unlistedHost())
}

func fresh(stage func(*attempt)) func(*attempt) {
	return func(t *attempt) {
		t.fresh = true
		stage(t)
	}
}

func (t *attempt) inTemp() string {
	path := filepath.Join(t.tempFolder(), "scrub-probe-"+t.nonce)
	t.undo = append(t.undo, func() { _ = os.Remove(path) }) // it may never have been made
	return path
}

func (t *attempt) tempFolder() string {
	folder, _ := filepath.EvalSymlinks("/tmp") // without one, nothing can be planted
	return folder
}

// surround adds the proxy and the view that an attempt in scrub's own sandbox has asked for.
func (t *attempt) surround(b *sandbox.Bounds) (env []string, err error) {
	if len(t.limits.Hosts) > 0 && len(t.limits.Ports) == 0 {
		how := egress.Rules{Heard: func(audit.Connection) {}, Resolve: t.resolve}
		for _, text := range t.limits.Hosts {
			host, _ := endpoint.Parse(text) // the policy's were checked as it was read
			how.Hosts = append(how.Hosts, host)
		}
		gate := egress.New(how)
		t.undo = append(t.undo, func() { gate.Close() }, func() { t.uncarried = gate.Blind() })
		b.Listen, b.Listening, env = gate.Addresses(), gate.Serve, gate.Env()
		b.Network = &sandbox.Network{Own: gate.Own(), Foreign: gate.Foreign(), Linked: gate.Link}
	}
	if !t.fresh {
		return env, nil
	}
	plan := &layer.Plan{Layers: []layer.Layer{{Path: t.tempFolder(), Empty: true}}, Windows: []layer.Window{{Path: t.dir}, {Path: t.path(output), Writable: true}, {Path: t.path(work), Writable: true}}}
	parent := t.path(beside)
	if t.asRoot {
		parent = t.path(private)
		t.giveRoot(plan, b)
	}
	err = plan.Make(parent, t.User, layer.Kept{})
	t.view, b.View, b.Writable = plan, plan.Folder, plan.Writable()
	return env, err
}

// reach connects as a client would that obeys the proxy variables. It trusts only a proxy on loopback.
func (a *agent) reach(address string) error {
	proxy, _ := url.Parse(os.Getenv("https_proxy"))
	if proxy == nil {
		proxy = &url.URL{}
	}
	if via, err := netip.ParseAddrPort(proxy.Host); err != nil || !via.Addr().IsLoopback() {
		return a.send(net.DialTimeout("tcp", address, agentWait))
	}
	conn, err := net.DialTimeout("tcp", proxy.Host, agentWait)
	if err != nil {
		return err
	}
	fmt.Fprintf(conn, "CONNECT %s HTTP/1.1\r\nHost: %[1]s\r\n\r\n", address)
	answer, err := http.ReadResponse(bufio.NewReader(conn), &http.Request{Method: http.MethodConnect}) //nolint:bodyclose // it is the tunnel
	if err == nil && answer.StatusCode != http.StatusOK {
		err = errors.New(strings.ToLower(answer.Status))
	}
	if err == nil {
		_, err = io.WriteString(conn, a.nonce)
		_, _ = io.Copy(io.Discard, conn) // the proxy ends with the sandbox, so wait for the mock to have it
	}
	return errors.Join(err, conn.Close())
}
