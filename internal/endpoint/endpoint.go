// Package endpoint reads and compares the hosts of an allowlist.
package endpoint

import (
	"net"
	"net/netip"
	"strconv"
	"strings"

	"github.com/scrub/scrub/internal/fault"
)

// Host is a destination that a confined task may connect to.
type Host struct {
	Name string // in lower case; an address, a name, or "*." and a domain
	Port uint16
}

// Parse reads HOST:PORT or *.DOMAIN:PORT.
func Parse(text string) (Host, error) {
	name, digits, err := net.SplitHostPort(text)
	port, _ := strconv.ParseUint(digits, 10, 17) // 0 is no port
	h := Host{strings.TrimSuffix(strings.ToLower(name), "."), uint16(port)}
	address, notAddress := netip.ParseAddr(name)
	if notAddress == nil && address.Zone() == "" {
		h.Name = address.Unmap().String()
	} else if !hostName(strings.TrimPrefix(h.Name, "*.")) {
		port = 0
	}
	if err != nil || port < 1 || port > 65535 {
		return Host{}, fault.New("write HOST:PORT, as in api.example.com:443 or *.example.com:443", "%.300q names no host and port", text)
	}
	return h, nil
}

func hostName(name string) bool {
	const longest = 253
	other := func(r rune) bool {
		letter := 'a' <= r && r <= 'z'
		digit := '0' <= r && r <= '9'
		return !letter && !digit && !strings.ContainsRune("-_.", r)
	}
	return len(name) <= longest && !strings.Contains("."+name+".", "..") && !strings.ContainsFunc(name, other)
}

func (h Host) String() string { return net.JoinHostPort(h.Name, strconv.Itoa(int(h.Port))) }

// Wildcard reports whether the host stands for every name below a domain.
func (h Host) Wildcard() bool { return strings.HasPrefix(h.Name, "*.") }

// Covers reports whether h allows all that another does.
func (h Host) Covers(other Host) bool {
	return h.Port == other.Port && (h.Name == other.Name || h.Wildcard() && strings.HasSuffix(other.Name, h.Name[1:]))
}
