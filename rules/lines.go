package rules

import (
	"bytes"
	"strings"

	"github.com/pelletier/go-toml/v2/unstable"
)

// lineOf returns the line of a key such as "keep.2.why" in a valid document.
// For a key that is absent it is the line of the enclosing table, or 0.
func lineOf(text []byte, key string) int {
	offsets := locate(text)
	for {
		if offset, ok := offsets[key]; ok {
			return 1 + bytes.Count(text[:offset], []byte("\n"))
		}
		dot := strings.LastIndexByte(key, '.')
		if dot < 0 {
			return 0
		}
		key = key[:dot]
	}
}

// offsets maps each key and list item to where it first appears.
type offsets map[string]uint32

// deepestKey bounds the work on a document with absurdly nested keys.
const deepestKey = 8

func locate(text []byte) offsets {
	found, entries, table := offsets{}, map[string]int{}, ""
	var parser unstable.Parser
	parser.Reset(text)
	for parser.NextExpression() {
		switch node := parser.Expression(); node.Kind {
		case unstable.Table:
			table, _ = found.key("", node)
		case unstable.ArrayTable:
			list, offset := found.key("", node)
			table = item(list, entries[list])
			entries[list]++
			found[table] = offset
		case unstable.KeyValue:
			found.value(table, node)
		}
	}
	return found
}

// key records the parts of a node's dotted key, and returns the whole.
func (o offsets) key(at string, node *unstable.Node) (whole string, offset uint32) {
	for parts, n := node.Key(), 0; n < deepestKey && parts.Next(); n++ {
		at, offset = below(at, string(parts.Node().Data)), parts.Node().Raw.Offset
		if _, seen := o[at]; !seen {
			o[at] = offset
		}
	}
	return at, offset
}

func (o offsets) value(at string, node *unstable.Node) {
	if strings.Count(at, ".") > deepestKey {
		return
	}
	if _, seen := o[at]; !seen && at != "" && node.Raw.Length > 0 {
		o[at] = node.Raw.Offset
	}
	switch node.Kind {
	case unstable.KeyValue:
		key, _ := o.key(at, node)
		o.value(key, node.Value())
	case unstable.InlineTable:
		for pairs := node.Children(); pairs.Next(); {
			o.value(at, pairs.Node())
		}
	case unstable.Array:
		for items, i := node.Children(), 0; items.Next(); i++ {
			o.value(item(at, i), items.Node())
		}
	}
}
