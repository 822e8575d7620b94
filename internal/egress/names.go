package egress

import (
	"encoding/binary"
	"hash/fnv"
	"maps"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/scrub/scrub/internal/endpoint"
	"github.com/scrub/scrub/internal/intercept"
	"github.com/scrub/scrub/internal/nameserver"
)

// mostNames is a quarter of the stand-ins, so a free one is soon found.
const mostNames = 1 << 15

var loopbacks = []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}

// names gives a task a stand-in for each name that it may use. A connection to that then says which name is
// meant. The real address is looked up only then, and the task never learns it.
type names struct {
	hostname string
	machine  map[string][]netip.Addr // its hosts file
	own      []netip.Addr            // the host name's there, beyond the loopback

	mu       sync.Mutex
	standIns map[netip.Addr]string
}

func readNames() *names {
	hostname, _ := os.Hostname()                 // without one, the task has only localhost
	text, _ := os.ReadFile(nameserver.HostsFile) // likewise
	n := &names{hostname: strings.ToLower(hostname), machine: nameserver.Hosts(string(text)), standIns: map[netip.Addr]string{}}
	n.own = slices.DeleteFunc(slices.Clone(n.machine[n.hostname]), intercept.Own)
	return n
}

func isLocalhost(name string) bool {
	first, rest, _ := strings.Cut(name, ".")
	stock := strings.TrimRight(first, "46") == "localhost" && (rest == "" || strings.TrimRight(rest, "46") == "localdomain")
	return stock || strings.HasSuffix(name, ".localhost")
}

func (n *names) leadsHome(a netip.Addr) bool { return intercept.Own(a) || slices.Contains(n.own, a) }

// isHost reports whether a name is the machine's, which the task has too.
func (n *names) isHost(name string) bool {
	qualified := strings.HasPrefix(name, n.hostname+".") && slices.ContainsFunc(n.machine[name], n.leadsHome)
	return name == n.hostname || qualified
}

// inside returns where on the task's network a name or an address may lead.
func (n *names) inside(name string) (hosts []string) {
	if address, err := netip.ParseAddr(name); err == nil {
		if n.leadsHome(address) {
			return []string{name}
		}
		return nil
	}
	addresses := slices.DeleteFunc(slices.Clone(n.machine[name]), func(a netip.Addr) bool { return !n.leadsHome(a) })
	if isLocalhost(name) || name == n.hostname {
		addresses = append(addresses, loopbacks...)
	}
	if len(addresses) > 0 { // a server may have bound the name
		addresses = append(addresses, n.standIn(name)...)
	}
	hosts = []string{name}
	for _, a := range addresses {
		hosts = append(hosts, a.String())
	}
	return hosts
}

// standIn goes by the name's hash, so the commands of a task agree on it. It returns none if there are too many.
func (n *names) standIn(name string) []netip.Addr {
	hash := fnv.New32a()
	hash.Write([]byte(name))
	first, size := binary.BigEndian.Uint32(intercept.StandIns.Masked().Addr().AsSlice()), uint32(1)<<(32-intercept.StandIns.Bits())
	n.mu.Lock()
	defer n.mu.Unlock()
	for i := hash.Sum32(); ; i++ {
		address, _ := netip.AddrFromSlice(binary.BigEndian.AppendUint32(nil, first+i%size))
		holder, taken := n.standIns[address]
		switch last := byte(i); {
		case holder == name:
			return []netip.Addr{address}
		case taken, last <= 1, last == 255: // the task's own, and those that look like no host's
		case len(n.standIns) >= mostNames:
			return nil
		default:
			n.standIns[address] = name
			return []netip.Addr{address}
		}
	}
}

// of returns the name that an address stands in for, or else the address.
func (n *names) of(address netip.Addr) string {
	n.mu.Lock()
	defer n.mu.Unlock()
	if name, known := n.standIns[address]; known {
		return name
	}
	return address.String()
}

// Own returns the addresses that the task's loopback needs, for the host name to lead there.
func (g *Gate) Own() []netip.Addr { return g.names.own }

// Foreign returns, in order, the names in the machine's hosts file that the task must ask the gate for.
func (g *Gate) Foreign() []string {
	if !g.open() {
		return nil
	}
	return slices.DeleteFunc(slices.Sorted(maps.Keys(g.names.machine)), func(name string) bool {
		stock := isLocalhost(name) || strings.HasPrefix(name, "ip6-") || g.names.isHost(name)
		return stock && !g.listsName(name)
	})
}

func (g *Gate) listsName(name string) bool {
	return name != "localhost" && slices.ContainsFunc(g.Hosts, func(h endpoint.Host) bool { return h.Covers(endpoint.Host{Name: name, Port: h.Port}) })
}

// lookup answers the task by itself, so no look-up leaves the machine.
func (g *Gate) lookup(written string) []netip.Addr {
	name := strings.ToLower(written)
	to, err := endpoint.Parse(name + ":1")
	listed, why := g.listsName(name), errUnlisted
	switch {
	case err != nil || to.Wildcard():
	case !listed && isLocalhost(name):
		return loopbacks
	case !listed && name == g.names.hostname:
		return loopbacks[:1]
	case listed, g.Observe, g.Approve != nil, slices.ContainsFunc(g.names.machine[name], g.names.leadsHome):
		if address := g.names.standIn(spelling(written, name)); address != nil {
			return address
		}
		why = errTooManyNames
	}
	g.note(spelling(written, name), why)
	return nil
}
