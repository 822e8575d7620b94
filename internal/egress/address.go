package egress

import (
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// special are the ranges, beyond those that netip knows, that lead into a private
// network, to a cloud's metadata, or to an IPv4 address in disguise.
var special = sync.OnceValue(func() (prefixes []netip.Prefix) {
	for _, text := range []string{
		"0.0.0.0/8", "100.64.0.0/10", "168.63.129.16/32", "192.0.0.0/24", "198.18.0.0/15", "240.0.0.0/4",
		"::/96", "64:ff9b::/96", "64:ff9b:1::/48", "2001::/32", "2002::/16", "fec0::/10",
	} {
		prefixes = append(prefixes, netip.MustParsePrefix(text))
	}
	return prefixes
})

// public reports whether an address is out on the internet: not this machine's, loopback,
// private or link-local.
func public(address netip.Addr) bool {
	address = address.Unmap().WithZone("")
	own, err := net.InterfaceAddrs()
	if err != nil {
		return false
	}
	isOwn := slices.ContainsFunc(own, func(a net.Addr) bool {
		prefix, err := netip.ParsePrefix(a.String())
		return err == nil && prefix.Addr() == address
	})
	isSpecial := slices.ContainsFunc(special(), func(p netip.Prefix) bool { return p.Contains(address) })
	return address.IsGlobalUnicast() && !address.IsPrivate() && !isOwn && !isSpecial
}

// disguised reports whether a proxy could take a name for a host of its own network, or for an address,
// as it could "intranet" or "0x7f.1".
func disguised(name string) bool {
	dot := strings.LastIndexByte(name, '.')
	last := name[dot+1:]
	return dot < 0 || '0' <= last[0] && last[0] <= '9' || isLocalhost(name)
}

// privateEndings are the last labels that the public DNS does not have, and that private networks use.
var privateEndings = strings.Fields("internal intranet local localdomain lan corp home private arpa svc consul")

// spelledAddress matches an IPv4 address within a name, to which services such as nip.io resolve that name.
var spelledAddress = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`\b\d{1,3}(?:\.\d{1,3}){3}\b|\b\d{1,3}(?:-\d{1,3}){3}\b`)
})

// seemsPrivate judges a name that cannot be resolved by its spelling.
func seemsPrivate(name string) bool {
	ending := name[strings.LastIndexByte(name, '.')+1:]
	return slices.Contains(privateEndings, ending) || slices.ContainsFunc(spelledAddress().FindAllString(name, -1), func(text string) bool {
		address, err := netip.ParseAddr(strings.ReplaceAll(text, "-", "."))
		return err == nil && !public(address)
	})
}

// local returns the loopback address that a host's name spells, if it does.
func local(name string) (netip.Addr, bool) {
	if name == "localhost" {
		name = "127.0.0.1"
	}
	address, err := netip.ParseAddr(name)
	return address, err == nil && address.IsLoopback()
}
