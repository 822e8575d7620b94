//go:build extra

package surface

import (
	"testing"

	"github.com/scrub/scrub/internal/box/boxtest"
)

func TestRootsNetworkChangesAreReportedNotRepaired(t *testing.T) {
	inBox(t, boxtest.Needs{Root: true, Tools: []string{"ip", "nft", "iptables-legacy", "ip6tables-legacy", "umount"}}, func(r rig) {
		// The box's own network namespace is all that these sysctls reach.
		r.Sh(`umount /proc/sys; ip route add 198.51.100.0/24 dev lo
			nft 'add table inet t; add chain inet t out { type filter hook output priority 0; }; add rule inet t out counter'
			iptables-legacy -A OUTPUT -p tcp -j ACCEPT; ip6tables-legacy -A OUTPUT -p tcp -j ACCEPT`)
		r.set(setting{User: "root"})
		r.record()
		r.Sh("not bash -c ': </dev/tcp/127.0.0.1/8123'; not bash -c ': </dev/tcp/::1/8123'; nft list ruleset | grep 'packets [1-9]'")
		r.clean()

		r.Sh(`ip route del 198.51.100.0/24; ip route add 192.0.2.0/24 dev lo table 7; ip rule add from 192.0.2.1 table 7
			ip addr add 203.0.113.1/32 dev lo; ip link add name near type veth peer name far; ip netns add left
			nft add rule inet t out tcp dport 9 drop; echo 1 > /proc/sys/net/ipv4/ip_nonlocal_bind
			iptables-legacy -R OUTPUT 1 -p udp -j ACCEPT; ip6tables-legacy -t mangle -P FORWARD DROP`)
		r.Exit(1, "surfaces undo", "network route 198.51.100.0/24 dev lo", "network route 192.0.2.0/24 dev lo table 7", "from 192.0.2.1",
			"network address 203.0.113.1/32 dev lo", "network link near [veth", "network network namespace left",
			"network firewall inet t out", "network sysctl net/ipv4/ip_nonlocal_bind", "reported, not repaired",
			"network firewall legacy ip filter", "network firewall legacy ip6 mangle")
		r.Sh("ip link show near")

		r.set(setting{})
		r.record()
		r.Sh("ip link del near")
		r.clean() // a task without root cannot have done it
	})
}
