package network

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/scrub/scrub/internal/surface"
)

// chains holds the policy and rules of each chain, by its name.
type chains map[string][]string

func (s Surface) items(all chains) (items []surface.Item) {
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if !s.engines(name) {
			items = append(items, surface.Item{Name: "firewall " + name, Value: s.Digest(slices.DeleteFunc(all[name], s.engines)...), Needed: true})
		}
	}
	return items
}

// nftables asks the kernel itself: nft(8) may be missing, or the task's.
func (s Surface) nftables(context.Context) ([]surface.Item, error) {
	all := chains{}
	err := dumpNetfilter(unix.NFT_MSG_GETCHAIN, func(family string, chain map[uint16][]byte) {
		name := family + " " + cString(chain[unix.NFTA_CHAIN_TABLE]) + " " + cString(chain[unix.NFTA_CHAIN_NAME])
		all[name] = []string{string(chain[unix.NFTA_CHAIN_HOOK]), string(chain[unix.NFTA_CHAIN_POLICY])}
	})
	if errors.Is(err, unix.EPROTONOSUPPORT) || errors.Is(err, unix.EINVAL) || errors.Is(err, unix.EOPNOTSUPP) {
		return nil, nil // a kernel without nftables
	}
	err = errors.Join(err, dumpNetfilter(unix.NFT_MSG_GETRULE, func(family string, rule map[uint16][]byte) {
		name := family + " " + cString(rule[unix.NFTA_RULE_TABLE]) + " " + cString(rule[unix.NFTA_RULE_CHAIN])
		all[name] = append(all[name], steadyExpressions(rule[unix.NFTA_RULE_EXPRESSIONS]))
	}))
	return s.items(all), err
}

// steadyExpressions returns a rule without the values that traffic changes.
func steadyExpressions(list []byte) string {
	var rule strings.Builder
	elements, _ := nl.ParseRouteAttr(list) // the kernel's own bytes
	for _, element := range elements {
		expression := attributes(element.Value)
		name := cString(expression[unix.NFTA_EXPR_NAME])
		rule.WriteString(name)
		if name != "counter" && name != "quota" && name != "last" {
			rule.Write(expression[unix.NFTA_EXPR_DATA])
		}
	}
	return rule.String()
}

func dumpNetfilter(message int, each func(family string, attributes map[uint16][]byte)) error {
	request := nl.NewNetlinkRequest(unix.NFNL_SUBSYS_NFTABLES<<8|message, unix.NLM_F_DUMP)
	request.AddData(&nl.Nfgenmsg{})
	replies, err := request.Execute(unix.NETLINK_NETFILTER, 0)
	families := map[byte]string{
		unix.NFPROTO_INET: "inet", unix.NFPROTO_IPV4: "ip", unix.NFPROTO_IPV6: "ip6",
		unix.NFPROTO_ARP: "arp", unix.NFPROTO_BRIDGE: "bridge", unix.NFPROTO_NETDEV: "netdev",
	}
	for _, reply := range replies {
		if len(reply) >= nl.SizeofNfgenmsg {
			each(families[reply[0]], attributes(reply[nl.SizeofNfgenmsg:]))
		}
	}
	return err
}

func attributes(data []byte) map[uint16][]byte {
	byType := map[uint16][]byte{}
	parsed, _ := nl.ParseRouteAttr(data) // the kernel's own bytes
	for _, attribute := range parsed {
		byType[attribute.Attr.Type&nl.NLA_TYPE_MASK] = attribute.Value
	}
	return byType
}

func cString(data []byte) string { return unix.ByteSliceToString(data) }
