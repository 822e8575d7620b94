package egress

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"testing"

	"github.com/scrub/scrub/internal/endpoint"
	"github.com/scrub/scrub/internal/intercept"
)

func hosts(t *testing.T, texts ...string) (all []endpoint.Host) {
	for _, text := range texts {
		h, err := endpoint.Parse(text)
		if err != nil {
			t.Fatal(err)
		}
		all = append(all, h)
	}
	return all
}

// resolving returns a gate on which every name leads to these addresses. Nothing is dialled.
func resolving(r Rules, asked *int, addresses ...string) *Gate {
	r.Resolve = func(context.Context, string) (all []netip.Addr, _ error) {
		*asked++
		for _, address := range addresses {
			all = append(all, netip.MustParseAddr(address))
		}
		return all, nil
	}
	return New(r)
}

func TestOnlyAnExactNameLeadsToAPrivateAddress(t *testing.T) {
	to, yes := hosts(t, "a.example.com:443")[0], func(context.Context, string) bool { return true }
	for _, address := range []string{
		"127.0.0.1", "127.9.9.9", "0.0.0.0", "10.1.2.3", "172.16.0.1", "192.168.1.1", "169.254.169.254", "100.100.100.200", "168.63.129.16", "224.0.0.1",
		"::1", "::", "fe80::1", "fd00:ec2::254", "::ffff:127.0.0.1", "::127.0.0.1", "64:ff9b::a00:1", "2002:7f00:1::",
	} {
		for name, r := range map[string]Rules{"wildcard": {Hosts: hosts(t, "*.example.com:443")}, "observing": {Observe: true}, "approved": {Approve: yes}} {
			if _, err := resolving(r, new(int), "203.0.113.9", address).decide(t.Context(), to, false); !errors.Is(err, errPrivate) {
				t.Errorf("%s, %s: %v", name, address, err)
			}
			if got, err := resolving(r, new(int), "203.0.113.9").decide(t.Context(), to, false); err != nil || len(got) != 1 {
				t.Errorf("%s, a public address: %v", name, err)
			}
		}
		if _, err := resolving(Rules{Hosts: []endpoint.Host{to}}, new(int), address).decide(t.Context(), to, false); err != nil {
			t.Errorf("by its exact name, %s: %v", address, err)
		}
	}
}

func TestAnUnlistedNameIsNeverLookedUp(t *testing.T) {
	var asked int
	g := resolving(Rules{Hosts: hosts(t, "*.example.com:443", "api.example.org:443")}, &asked, "203.0.113.9")
	for _, to := range hosts(t, "example.com:443", "badexample.com:443", "a.example.com:80", "a.example.com.evil.test:443", "x.api.example.org:443", "203.0.113.9:443") {
		if _, err := g.decide(t.Context(), to, false); !errors.Is(err, errUnlisted) || asked > 0 {
			t.Errorf("%s: %v, after %d look-ups", to, err, asked)
		}
	}
	for _, to := range hosts(t, "A.B.Example.COM.:443", "api.example.org:443") {
		if _, err := g.decide(t.Context(), to, false); err != nil {
			t.Errorf("%s: %v", to, err)
		}
	}
}

func TestWhatNamesNoHostIsRefused(t *testing.T) {
	for _, text := range []string{"", "example.com", ":443", "*:443", "a.*.com:443", "a..b:443", "example.com:0", "example.com:65536", "https://example.com:443", "[fe80::1%eth0]:443", "a b:1"} {
		if h, err := endpoint.Parse(text); err == nil {
			t.Errorf("%q was read as %v", text, h)
		}
	}
}

func TestAnUpstreamProxyIsNoWayToAPrivateAddress(t *testing.T) {
	for _, to := range hosts(t,
		"10.1.2.3:80", "[::1]:80", "localhost:80", "a.localhost:80", "intranet:80", "2130706433:80", "0x7f.0x1:80", "10.1:80",
		"db.corp.internal:80", "printer.local:80", "nas.home.arpa:80", "10.1.2.3.example.com:80", "app-192-168-0-1.example.com:80",
	) {
		if _, err := resolving(Rules{Observe: true}, new(int)).decide(t.Context(), to, true); !errors.Is(err, errPrivate) {
			t.Errorf("%s: %v", to, err)
		}
	}
	var asked int
	exact := hosts(t, "intranet:80")
	if _, err := resolving(Rules{Hosts: exact}, &asked).decide(t.Context(), exact[0], true); err != nil || asked > 0 {
		t.Errorf("by its exact name: %v, after %d look-ups", err, asked)
	}
}

func TestAProxyJudgesANameOnlyIfTheMachineCannotSeeItsDomain(t *testing.T) {
	for _, c := range []struct {
		name, domain string // and the address that the machine has for example.com
		passes       bool
	}{
		{"a.b.example.com:443", "203.0.113.9", false},
		{"a.b.example.com:443", "10.1.2.3", true},
		{"a.b.example.com:443", "", true},
		{"node-203-0-113-9.example.com:443", "", true},
	} {
		g := New(Rules{Hosts: hosts(t, "*.example.com:443"), Resolve: func(_ context.Context, name string) ([]netip.Addr, error) {
			if name == "example.com" && c.domain != "" {
				return []netip.Addr{netip.MustParseAddr(c.domain)}, nil
			}
			return nil, &net.DNSError{IsNotFound: true}
		}})
		_, err := g.decide(t.Context(), hosts(t, c.name)[0], true)
		if (err == nil) != c.passes || err != nil && !refused(err) {
			t.Errorf("%+v: %v", c, err)
		}
	}
}

func TestEachNameHasAStandInOfItsOwnUntilThereAreTooMany(t *testing.T) {
	n := &names{standIns: map[netip.Addr]string{}}
	for i := range mostNames {
		name := fmt.Sprint(i, ".example.com")
		got := n.standIn(name)
		if len(got) != 1 || n.of(got[0]) != name || intercept.Own(got[0]) || !intercept.StandIns.Contains(got[0]) {
			t.Fatalf("%s has %v", name, got)
		}
	}
	if n.standIn("more.example.com") != nil || n.standIn("7.example.com") == nil {
		t.Error("a new name got one, or an old name none")
	}
}
