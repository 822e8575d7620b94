package nameserver

import (
	"net/netip"
	"slices"
	"strings"
)

// The files that programs look names up by.
const (
	HostsFile    = "/etc/hosts"
	ResolverFile = "/etc/resolv.conf"
	SwitchFile   = "/etc/nsswitch.conf"
)

// ResolverText has no search list, so each name is asked for as it was written.
const ResolverText = "nameserver 127.0.0.1\nsearch .\n"

func fields(line string) []string {
	line, _, _ = strings.Cut(line, "#")
	return strings.Fields(line)
}

func canonical(name string) string { return strings.TrimSuffix(strings.ToLower(name), ".") }

// Hosts returns the addresses of each name in a hosts file.
func Hosts(text string) map[string][]netip.Addr {
	all := map[string][]netip.Addr{}
	for line := range strings.Lines(text) {
		words := fields(line)
		if len(words) < 2 {
			continue
		}
		address, err := netip.ParseAddr(words[0])
		if err != nil {
			continue
		}
		for _, name := range words[1:] {
			all[canonical(name)] = append(all[canonical(name)], address.Unmap().WithZone(""))
		}
	}
	return all
}

// HostsWithout returns a hosts file without some names, which are in order. Other lines stay as they are.
func HostsWithout(text string, names []string) string {
	var kept strings.Builder
	for line := range strings.Lines(text) {
		words := fields(line)
		left := slices.DeleteFunc(slices.Clone(words), func(word string) bool {
			_, found := slices.BinarySearch(names, canonical(word))
			return found
		})
		switch {
		case len(left) == len(words):
			kept.WriteString(line)
		case len(left) > 1:
			kept.WriteString(strings.Join(left, " ") + "\n")
		}
	}
	return kept.String()
}

// SwitchWithDNS returns an nsswitch.conf by which hosts are looked up in DNS. One that does so stays as it is.
func SwitchWithDNS(text string) string {
	var all strings.Builder
	for line := range strings.Lines(text) {
		database, sources, _ := strings.Cut(line, ":")
		if strings.TrimSpace(database) == "hosts" && !slices.Contains(fields(sources), "dns") {
			line = "hosts: files dns\n"
		}
		all.WriteString(line)
	}
	return all.String()
}
