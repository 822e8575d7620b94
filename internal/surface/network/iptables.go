package network

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
	"os"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/surface"
	"github.com/scrub/scrub/internal/sys/proc"
)

// legacyFamily says how to read the older firewall; see linux/netfilter_ipv4/ip_tables.h.
type legacyFamily struct {
	name          string
	domain, level int
	offsets       int // where in an entry its target_offset and next_offset are
	header        int // an entry's size up to its matches; the counters come last in it
}

// iptables lists the tables of the older firewall that hold a rule or a policy.
func (s Surface) iptables(context.Context) ([]surface.Item, error) {
	all := chains{}
	for _, family := range []legacyFamily{{"ip", unix.AF_INET, unix.SOL_IP, 88, 112}, {"ip6", unix.AF_INET6, unix.SOL_IPV6, 140, 168}} {
		tables, err := proc.ReadFile("/proc/net/" + family.name + "_tables_names")
		if errors.Is(err, os.ErrPermission) { // in a user namespace, even to its root
			tables = []byte("filter nat mangle raw security")
		} else if err != nil && !proc.Vanished(err) {
			return nil, err
		}
		for table := range strings.FieldsSeq(string(tables)) {
			entries, hooks, err := family.read(table)
			if err != nil && !proc.Vanished(err) {
				return nil, fmt.Errorf("table %s: %w", table, err)
			}
			// Merely asking for a table makes an empty one: a policy for each hook, and an end.
			if rules, accepting := family.rules(entries, s.engines); len(rules) > 0 && (len(rules) != hooks+1 || accepting != hooks) {
				all["legacy "+family.name+" "+table] = rules
			}
		}
	}
	return s.items(all), nil
}

func (f legacyFamily) read(table string) (entries []byte, hooks int, err error) {
	const getInfo, getEntries, nameSize, infoSize, entriesAt = 64, 65, 32, 84, 40
	fd, err := unix.Socket(f.domain, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, 0, err
	}
	defer unix.Close(fd)
	ask := func(option uintptr, buffer []byte) error {
		copy(buffer[:nameSize-1], table)
		size := uint32(len(buffer))
		_, _, errno := unix.Syscall6(unix.SYS_GETSOCKOPT, uintptr(fd), uintptr(f.level), option, uintptr(unsafe.Pointer(&buffer[0])), uintptr(unsafe.Pointer(&size)), 0)
		if errno != 0 {
			return errno
		}
		return nil
	}
	info := make([]byte, infoSize)
	if err := ask(getInfo, info); err != nil {
		return nil, 0, err
	}
	size := info[infoSize-4:]
	buffer := make([]byte, entriesAt+binary.NativeEndian.Uint32(size))
	copy(buffer[nameSize:], size)
	if err := ask(getEntries, buffer); err != nil {
		return nil, 0, err
	}
	return buffer[entriesAt:], bits.OnesCount32(binary.NativeEndian.Uint32(info[nameSize:])), nil
}

// rules returns each entry without its counters and jump offsets, leaving out
// the chains that skip names. It also counts the entries that accept.
func (f legacyFamily) rules(entries []byte, skip func(chain string) bool) (rules []string, accepting int) {
	const targetHeader, accept = 32, -2
	var chain string
	for order := binary.NativeEndian; len(entries) >= f.header; {
		at, size := int(order.Uint16(entries[f.offsets:])), int(order.Uint16(entries[f.offsets+2:]))
		if at < f.header || at+targetHeader > size || size > len(entries) {
			return append(rules, string(entries[f.header:])), accepting // an unknown layout is compared whole
		}
		entry, data := entries[:size], entries[at+targetHeader:size]
		clear(entry[f.offsets+4 : f.header])
		var verdict int32
		if len(data) >= 4 {
			verdict = int32(order.Uint32(data))
		}
		switch target := cString(entry[at+2 : at+targetHeader]); {
		case target == "ERROR": // it heads a chain, and holds its name
			chain = cString(data)
		case target == "" && verdict >= 0:
			clear(data)
		case target == "" && verdict == accept:
			accepting++
		}
		if !skip(chain) {
			rules = append(rules, string(entry))
		}
		entries = entries[size:]
	}
	return rules, accepting
}
