// Package network is the surface of the kernel's network state, the firewall and the sysctls.
package network

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"sync"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/fault"
	"github.com/scrub/scrub/internal/surface"
	"github.com/scrub/scrub/internal/surface/ask"
	"github.com/scrub/scrub/internal/surface/process"
	"github.com/scrub/scrub/internal/sys/proc"
)

// Surface is the surface of listeners, and of the settings that only root can change.
type Surface struct {
	*surface.Scope
	roster *process.Roster
}

// Name implements surface.Surface.
func (Surface) Name() string { return "network" }

// List implements surface.Surface.
func (s Surface) List(ctx context.Context) (surface.Listing, error) {
	staying, err := s.roster.Staying(ctx)
	if err != nil {
		return surface.Listing{}, err
	}
	var listing surface.Listing
	for _, p := range staying {
		listeners, peers := p.Sockets()
		for _, address := range listeners {
			listing.Survivors = append(listing.Survivors, surface.Note{Name: "listener " + address, Why: "held by " + p.Label() + ", which is spared"})
		}
		for _, address := range surface.Abridged(peers) {
			listing.Survivors = append(listing.Survivors, surface.Note{Name: "connection " + address, Why: "held by " + p.Label() + ", which is spared"})
		}
	}
	changeable := (s.User.UID == 0 || s.Privileged) && attainable(unix.CAP_NET_ADMIN)
	switch {
	case len(s.Baseline["network"]) > 0 || changeable && s.Recording():
		s.listSettings(ctx, &listing)
	case changeable && len(s.Baseline) > 0:
		listing.Gaps = append(listing.Gaps, surface.Note{Name: "network settings", Why: "the task can now become root, and they were not recorded; run `scrub baseline update`"})
	}
	return listing, nil
}

// Undo implements surface.Surface. It puts back only sysctls, because a wrong repair of a link,
// a route or the firewall could cut the machine off.
func (s Surface) Undo(_ context.Context, change surface.Change) error {
	isSysctl := strings.HasPrefix(change.Item().ID, sysctlPrefix)
	if isSysctl && s.putsBack(change.Was) {
		return s.restoreSysctl(change.Was)
	}
	cure := "change it back or replace the machine; if it is meant, " + s.Acceptance()
	if !s.SameBoot {
		cure = "if this boot set it, run `scrub baseline boot` before the boot's first task"
	}
	if isSysctl {
		return fault.New(cure, "it is reported, not repaired")
	}
	return fault.New(cure, "network settings are reported, not repaired")
}

func (s Surface) listSettings(ctx context.Context, listing *surface.Listing) {
	for _, part := range []struct {
		prefix, name string
		list         func(context.Context) ([]surface.Item, error)
	}{
		{"ip ", "links and routes", s.routing},
		{"netns ", "named network namespaces", s.namespaces},
		{"nft ", "nftables rules", s.nftables},
		{"iptables ", "legacy iptables rules", s.iptables},
		{sysctlPrefix, "sysctls", s.sysctls},
	} {
		items, err := part.list(ctx)
		if err != nil {
			listing.Gaps = append(listing.Gaps, surface.Note{Name: part.name, Why: "cannot be read: " + err.Error()})
			listing.Items = append(listing.Items, s.RecordedAs("network", part.prefix)...)
			continue
		}
		seen := map[string]bool{}
		for _, item := range items {
			item.ID = part.prefix + strconv.Quote(item.Name)
			if !seen[item.ID] {
				seen[item.ID], listing.Items = true, append(listing.Items, item)
			}
		}
	}
}

// attainable reports whether root, started from here, would have a capability.
func attainable(capability uintptr) bool {
	held, err := unix.PrctlRetInt(unix.PR_CAPBSET_READ, capability, 0, 0, 0)
	return err != nil || held == 1
}

var engineNames = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`veth[0-9a-f]|br-[0-9a-f]{12}|docker0|podman[0-9]|DOCKER|CNI-|(?i:netavark)`)
})

// engines reports whether a link or rule is one that the policy's container
// daemon makes. Those come and go with objects on the container surface.
func (s Surface) engines(text string) bool {
	return s.Policy != nil && s.Policy.Containers.Socket != "" && engineNames().MatchString(text)
}

// routing lists links, addresses, routes and rules, without what DHCP, router
// advertisements and the kernel keep changing.
func (s Surface) routing(context.Context) (items []surface.Item, err error) {
	links, errLinks := netlink.LinkList()
	addresses, errAddresses := netlink.AddrList(nil, netlink.FAMILY_ALL)
	routes, errRoutes := netlink.RouteListFiltered(netlink.FAMILY_ALL, &netlink.Route{}, netlink.RT_FILTER_TABLE)
	policies, errPolicies := netlink.RuleList(netlink.FAMILY_ALL)
	if ask.Denied(errPolicies) { // a kernel with one routing table
		errPolicies = nil
	}
	add := func(value, format string, args ...any) {
		if name := fmt.Sprintf(format, args...); !s.engines(name) {
			items = append(items, surface.Item{Name: name, Value: value, Detail: value, Needed: true})
		}
	}
	devices := map[int]string{0: "none"}
	for _, link := range links {
		l := link.Attrs()
		devices[l.Index] = l.Name
		add(fmt.Sprintf("%s, mtu %d, up %t", link.Type(), l.MTU, l.RawFlags&unix.IFF_UP != 0), "link %s", l.Name)
	}
	for _, a := range addresses {
		if a.Flags&unix.IFA_F_PERMANENT != 0 && (a.IP.To4() != nil || !a.IP.IsLinkLocalUnicast()) {
			add("", "address %s dev %s", a.IPNet, devices[a.LinkIndex])
		}
	}
	for _, r := range routes {
		switch r.Protocol {
		case unix.RTPROT_KERNEL, unix.RTPROT_REDIRECT, unix.RTPROT_RA, unix.RTPROT_DHCP:
			continue
		}
		var hops string
		if r.Gw != nil {
			hops = " via " + r.Gw.String()
		}
		for _, hop := range r.MultiPath {
			hops += " via " + hop.Gw.String()
		}
		add(fmt.Sprint("type ", r.Type), "route %s%s dev %s table %d metric %d", r.Dst, hops, devices[r.LinkIndex], r.Table, r.Priority)
	}
	for _, r := range policies {
		if r.Protocol != unix.RTPROT_KERNEL {
			add(fmt.Sprintf("mark %d, in %q, out %q", r.Mark, r.IifName, r.OifName), "%s family %d", strings.TrimSpace(r.String()), r.Family)
		}
	}
	return items, errors.Join(errLinks, errAddresses, errRoutes, errPolicies)
}

func (s Surface) namespaces(context.Context) (items []surface.Item, err error) {
	all, err := ask.Names("/run/netns")
	if proc.Vanished(err) {
		return nil, nil
	}
	for _, name := range all {
		if s.Policy == nil || s.Policy.Containers.Socket == "" || !strings.HasPrefix(name, "netns-") && !strings.HasPrefix(name, "cni-") {
			items = append(items, surface.Item{Name: "network namespace " + name, Needed: true})
		}
	}
	return items, err
}

// New returns the surface. Those of one listing share a roster.
func New(shared *process.Roster) Surface { return Surface{shared.Scope, shared} }
