// Package bounded refuses, in one cheap pass, a document that would take a decoder
// time or memory out of all proportion to its size.
package bounded

import (
	"bytes"
	"strconv"

	"github.com/pelletier/go-toml/v2/unstable"
)

// Excess is a refusal.
type Excess struct {
	Line int // at which the limit was passed, or 0
}

func (Excess) Error() string { return "it has too many keys or values" }

const (
	// The parser makes a node for each part of a key and each item of a list, and
	// one of these marks comes before each.
	tomlMarks    = ",.=[{"
	maxTOMLMarks = 1 << 20

	// To find duplicates, the decoder compares each key with all those before it.
	// This allows for about 4,000 keys in one table, and more in a long document.
	baseComparisons    = 1 << 23
	comparisonsPerByte = 16
)

// CheckTOML refuses a document that go-toml would be slow to decode. It leaves
// faults of syntax to the decoder.
func CheckTOML(text []byte) error {
	marks := 0
	for _, mark := range []byte(tomlMarks) {
		marks += bytes.Count(text, []byte{mark})
	}
	if marks > maxTOMLMarks {
		return Excess{}
	}
	t := keyTally{budget: baseComparisons + comparisonsPerByte*int64(len(text)), inEntry: map[string]int64{}}
	var parser unstable.Parser
	parser.Reset(text)
	for parser.NextExpression() {
		t.expression(parser.Expression())
		if t.budget < 0 {
			key := parser.Expression().Key()
			key.Next()
			return Excess{Line: parser.Shape(key.Node().Raw).Start.Line}
		}
	}
	return nil
}

// keyTally follows the decoder's list of keys, and never underestimates it.
type keyTally struct {
	budget  int64
	keys    int64
	list    string           // the [[list]] whose entry is open, or ""
	inEntry map[string]int64 // the keys of each list's latest entry, which the next one replaces
}

func (t *keyTally) expression(node *unstable.Node) {
	switch node.Kind {
	case unstable.Table:
		t.list = ""
	case unstable.ArrayTable:
		t.list = fullKey(node)
		t.keys -= t.inEntry[t.list]
		t.inEntry[t.list] = 0
	}
	before := t.keys
	t.visit(node, 0)
	if t.list != "" {
		t.inEntry[t.list] += t.keys - before
	}
}

// visit charges for the keys in a node. Those of an inline table are compared only
// with what came after its start.
func (t *keyTally) visit(node *unstable.Node, start int64) {
	switch node.Kind {
	case unstable.Key:
		t.keys++
		t.budget -= t.keys - start
	case unstable.InlineTable:
		t.keys++
		start = t.keys
	}
	for children := node.Children(); children.Next(); {
		t.visit(children.Node(), start)
	}
}

func fullKey(node *unstable.Node) string {
	var key []byte
	for parts := node.Key(); parts.Next(); {
		key = strconv.AppendQuote(key, string(parts.Node().Data))
	}
	return string(key)
}
