package surface

import (
	"testing"

	"github.com/scrub/scrub/internal/box/boxtest"
)

func TestRootsNetworkChangesAreReportedNotRepaired(t *testing.T) {
	inBox(t, boxtest.Needs{Root: true, Tools: []string{"ip", "nft", "umount"}}, func(r rig) {
		// The box's own network namespace is all that these sysctls reach.
		r.Sh(`umount /proc/sys; ip route add 198.51.100.0/24 dev lo
			nft 'add table inet t; add chain inet t out { type filter hook output priority 0; }; add rule inet t out counter'`)
		r.set(setting{User: "root"})
		r.record()
		r.Sh("! " + listening + "; nft list ruleset | grep 'packets [1-9]'")
		r.clean()

		r.Sh(`ip route del 198.51.100.0/24; ip route add 192.0.2.0/24 dev lo table 7; ip rule add from 192.0.2.1 table 7
			ip addr add 203.0.113.1/32 dev lo; ip link add a type veth peer b; ip netns add left
			nft add rule inet t out tcp dport 9 drop; echo 1 > /proc/sys/net/ipv4/ip_nonlocal_bind`)
		r.Exit(1, "surfaces undo", "network route 198.51.100.0/24 dev lo", "network route 192.0.2.0/24 dev lo table 7", "from 192.0.2.1",
			"network address 203.0.113.1/32 dev lo", "network link a [veth", "network network namespace left",
			"network firewall inet t out", "network sysctl net/ipv4/ip_nonlocal_bind", "reported, not repaired")
		r.Sh("ip link show a")

		r.set(setting{})
		r.record()
		r.Sh("ip link del a")
		r.clean() // a task without root cannot have done it
	})
}
